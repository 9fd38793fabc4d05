"""Flower's link state, with requests read from disk and replies written to it."""

import asyncio
import secrets
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from flwr.app import Message, Metadata, RecordDict
from flwr.app.message import make_message
from flwr.common.constant import NOOP_ACCOUNT_NAME, NOOP_FLWR_AID, SUPERLINK_NODE_ID
from flwr.proto.message_pb2 import ObjectTree
from flwr.server.superlink.linkstate.in_memory_linkstate import InMemoryLinkState
from flwr.supercore.constant import NOOP_FEDERATION_ID, TaskType
from flwr.supercore.object_store.in_memory_object_store import InMemoryObjectStore
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.superlink.federation import NoOpFederationManager

from fedga_secure.errors import FedGAError, RefusedError
from fedga_secure.network.parcels import Packer, Unpacker
from fedga_secure.network.seats import AwakeClock, Seat
from fedga_secure.parties.roster import Roster
from fedga_secure.protocol.envelope import Packet

_MOST_UPLOADS = 20  # begun by a site for one request; each takes disk until the round is saved
_TIME_TO_LIVE = 1e9  # seconds: a message ends by being withdrawn


@dataclass
class Delivery:
    """One request to one site, and what has come back."""

    message_id: str
    login: int  # which of the seat's logins it was meant for
    limit: int  # bytes that the reply may attach
    packer: Packer
    first_asked: str | None  # the `join` that held the seat when this request first went out
    earlier_uploads: int
    session: str | None = None  # of the reply's upload; only its sender knows it
    unpacker: Unpacker | None = None
    reply: Packet | None = None
    failure: FedGAError | None = None


class Link(InMemoryLinkState):
    """The run's thread calls `send` and `withdraw`; Flower's handlers call the overrides."""

    def __init__(self, roster: Roster, spool: Path) -> None:
        super().__init__(NoOpFederationManager(), InMemoryObjectStore())
        self._spool, self._deliveries = spool, dict[str, Delivery]()  # by site
        self.clock, self.changed = AwakeClock(), threading.Event()
        self.loop: asyncio.AbstractEventLoop | None = None  # of the calls, once there is one
        self.seats: dict[str, Seat] = {}
        for name, identity in roster.participants.items():
            key = public_key_to_bytes(identity.key)
            node_id = self.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, key, 0)
            self.seats[name] = Seat(name, node_id, self.clock)
        # A run with no app bundle: there is no code to ship.
        self._run = self.create_run(
            None, None, None, {}, NOOP_FEDERATION_ID, None, NOOP_FLWR_AID, TaskType.SERVER_APP
        )
        task = self.get_run_info(run_ids=[self._run])[0].primary_task_id
        assert task is not None
        self.claim_task(task)
        self.activate_task(task)

    def send(
        self, name: str, packet: Packet, limit: int, before: Delivery | None = None
    ) -> Delivery:
        """Takes the place of the site's earlier request. `before` is the last try at this one."""
        seat, packer = self.seats[name], Packer()
        tree = packer.pack(packet)
        uploads = before.earlier_uploads + bool(before.session) if before else 0
        first_asked = before.first_asked if before else seat.session
        delivery = Delivery(tree.object_id, seat.logins, limit, packer, first_asked, uploads)
        if uploads >= _MOST_UPLOADS:
            delivery.failure = RefusedError(f"its reply broke off {uploads} times")
        metadata = Metadata(
            run_id=self._run,
            message_id=tree.object_id,
            src_node_id=SUPERLINK_NODE_ID,
            dst_node_id=seat.node_id,
            reply_to_message_id="",
            group_id="",
            created_at=time.time(),
            ttl=_TIME_TO_LIVE,
            message_type="train",
        )
        with self.lock:
            self.withdraw(name)
            self._deliveries[name] = delivery
            self.object_store.preregister(self._run, tree)
            self.store_message_ins(make_message(metadata, RecordDict()))
        self.wake(seat)
        return delivery

    def wake(self, seat: Seat) -> None:
        if self.loop:
            self.loop.call_soon_threadsafe(seat.mail.set)

    def withdraw(self, name: str) -> None:
        with self.lock:
            if delivery := self._deliveries.pop(name, None):
                self.delete_messages({delivery.message_id})
                self.object_store.delete(delivery.message_id)

    def activate_node(self, node_id: int, heartbeat_interval: float) -> bool:
        """The seat has decided already, and Flower would refuse a node that it thinks online."""
        self.deactivate_node(node_id)
        return super().activate_node(node_id, heartbeat_interval)

    def get_object(self, run_id: int, object_id: str) -> bytes | None:
        """Nodes can fetch what the server offers, and never each other's uploads."""
        with self.lock:
            contents = (each.packer.content(object_id) for each in self._deliveries.values())
            return next(filter(None, contents), None)

    def start_session(self, run_id: int) -> str:
        """Flower's own would expire between two pieces. This one lasts as long as its request."""
        return secrets.token_hex(16)

    def store_message_and_object_tree(
        self, message: Message, object_tree: ObjectTree, session_id: str
    ) -> tuple[bool, list[str]]:
        with self.lock:
            request = message.metadata.reply_to_message_id
            delivery = next((d for d in self._deliveries.values() if d.message_id == request), None)
            if not delivery or delivery.session or not self.store_message_res(message):
                return False, []
            if message.has_error():
                delivery.failure = RefusedError("the site did not accept the request")
                self.changed.set()
                return True, []
            delivery.session = session_id
            delivery.unpacker = Unpacker(object_tree, delivery.limit, self._spool)
            return True, list(delivery.unpacker.missing)

    def store_object(
        self, run_id: int, session_id: str, object_id: str, object_content: bytes
    ) -> bool:
        with self.lock:
            delivery = next((d for d in self._deliveries.values() if d.session == session_id), None)
            if not delivery or not (unpacker := delivery.unpacker):
                return False
            try:
                unpacker.add(object_content)
                if unpacker.missing:
                    return True
                delivery.reply = unpacker.packet()
            except FedGAError as error:
                delivery.failure = error
            delivery.unpacker = None
            self.changed.set()
            return not delivery.failure

    def _cleanup_expired_task_tokens_locked(self) -> None:
        """The run's only task is this process, which needs no heartbeat to itself."""
