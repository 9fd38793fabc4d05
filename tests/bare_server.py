"""A server that speaks hexadecimal lines over its standard streams."""

import json
import sys

from fedga_secure.parties.agreement import Agreement
from fedga_secure.parties.identity import Identity, PublicIdentity
from fedga_secure.parties.roster import Roster
from fedga_secure.protocol.envelope import Packet
from fedga_secure.protocol.server.run import Server
from fedga_secure.runtime.coordinator import Coordinator
from fedga_secure.settings.run import Settings
from fedga_secure.storage import Blob


class Lines:
    def exchange(self, inbox):
        for name, question in inbox.asked.items():
            packet = question.packet
            print(
                name, packet.head.hex(), *(bytes(b).hex() or "-" for b in packet.blobs), flush=True
            )
            head, *blobs = map(bytes.fromhex, input().split())
            yield name, Packet(head, tuple(map(Blob, blobs)))


identity = Identity("server", bytes.fromhex(sys.argv[1]))
members = {name: PublicIdentity(text) for name, text in json.loads(sys.argv[2]).items()}
server = Server(identity, Agreement(Settings(rounds=3), Roster(identity.public, members)))
Coordinator(server).run(Lines())
assert (
    not {"torch", "tenseal", "fedga_secure.crypto.secret_key", "fedga_secure.crypto.lockbox"}
    & sys.modules.keys()
)
