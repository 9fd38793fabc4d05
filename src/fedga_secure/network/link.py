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
from fedga_secure.network.chunks import Assembler, Splitter
from fedga_secure.network.presence import AwakeClock, Presence
from fedga_secure.parties.roster import Roster
from fedga_secure.protocol.envelope import Packet

_MOST_UPLOADS = 20  # begun by a site for one request; each takes disk until the round is saved
_TIME_TO_LIVE = 1e9  # seconds: a message ends by being withdrawn


@dataclass
class Delivery:
    """One request to one site, and what has come back."""

    message_id: str
    login: int  # which of the site's logins it was meant for
    limit: int  # bytes that the reply may attach
    splitter: Splitter
    first_asked: str | None  # the site's session when this request first went out
    earlier_uploads: int
    session: str | None = None  # of the reply's upload; only its sender knows it
    assembler: Assembler | None = None
    reply: Packet | None = None
    failure: FedGAError | None = None


class Link(InMemoryLinkState):
    """The run's thread calls `send` and `withdraw`; Flower's handlers call the overrides."""

    def __init__(self, roster: Roster, spool: Path) -> None:
        super().__init__(NoOpFederationManager(), InMemoryObjectStore())
        self._spool = spool
        self._deliveries: dict[str, Delivery] = {}  # by site
        self.clock = AwakeClock()
        self.changed = threading.Event()  # a reply has come, or a site has come or gone
        self.loop: asyncio.AbstractEventLoop | None = None  # of the calls, once there is one
        self.sites: dict[str, Presence] = {}
        for name, identity in roster.participants.items():
            key = public_key_to_bytes(identity.key)
            node_id = self.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, key, 0)
            self.sites[name] = Presence(name, node_id, self.clock)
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
        """Offer a site a request, in place of any earlier one, and return its delivery.

        `limit` bounds the bytes that the reply may attach, and `before` is the last try at it.
        """
        site = self.sites[name]
        splitter = Splitter()
        tree = splitter.split(packet)
        uploads, first_asked = 0, site.session
        if before:
            uploads = before.earlier_uploads + (1 if before.session else 0)
            first_asked = before.first_asked
        delivery = Delivery(tree.object_id, site.logins, limit, splitter, first_asked, uploads)
        if uploads >= _MOST_UPLOADS:
            delivery.failure = RefusedError(f"its reply broke off {uploads} times")
        metadata = Metadata(
            run_id=self._run,
            message_id=tree.object_id,
            src_node_id=SUPERLINK_NODE_ID,
            dst_node_id=site.node_id,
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
        self.wake(site)
        return delivery

    def wake(self, site: Presence) -> None:
        """End the site's call that is waiting for a request."""
        if self.loop:
            self.loop.call_soon_threadsafe(site.has_request.set)

    def withdraw(self, name: str) -> None:
        """Take back the site's request, if it has one."""
        with self.lock:
            if delivery := self._deliveries.pop(name, None):
                self.delete_messages({delivery.message_id})
                self.object_store.delete(delivery.message_id)

    def activate_node(self, node_id: int, heartbeat_interval: float) -> bool:
        """Log a node in, even one that Flower thinks online: its `Presence` has decided."""
        self.deactivate_node(node_id)
        return super().activate_node(node_id, heartbeat_interval)

    def get_object(self, run_id: int, object_id: str) -> bytes | None:
        """Nodes can fetch what the server offers, and never each other's uploads."""
        with self.lock:
            contents = (each.splitter.content(object_id) for each in self._deliveries.values())
            return next(filter(None, contents), None)

    def start_session(self, run_id: int) -> str:
        """Flower's own would expire between two pieces. This one lasts as long as its request."""
        return secrets.token_hex(16)

    def store_message_and_object_tree(
        self, message: Message, object_tree: ObjectTree, session_id: str
    ) -> tuple[bool, list[str]]:
        """Begin to take a reply. Returns whether it is wanted, and the pieces to send."""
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
            delivery.assembler = Assembler(object_tree, delivery.limit, self._spool)
            return True, list(delivery.assembler.missing)

    def store_object(
        self, run_id: int, session_id: str, object_id: str, object_content: bytes
    ) -> bool:
        """Take the next piece of a reply. Returns whether it was wanted."""
        with self.lock:
            delivery = next((d for d in self._deliveries.values() if d.session == session_id), None)
            if not delivery or not (assembler := delivery.assembler):
                return False
            try:
                assembler.add(object_content)
                if assembler.missing:
                    return True
                delivery.reply = assembler.packet()
            except FedGAError as error:
                delivery.failure = error
            delivery.assembler = None
            self.changed.set()
            return not delivery.failure

    def _cleanup_expired_task_tokens_locked(self) -> None:
        """The run's only task is this process, which needs no heartbeat to itself."""
