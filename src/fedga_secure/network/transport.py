"""The server's exchanges, as Flower messages to the roster's nodes."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from flwr.app import Metadata, RecordDict
from flwr.app.message import make_message
from flwr.common.constant import NOOP_ACCOUNT_NAME, NOOP_FLWR_AID, SUPERLINK_NODE_ID
from flwr.supercore.constant import NOOP_FEDERATION_ID, TaskType
from flwr.supercore.primitives.asymmetric import public_key_to_bytes

from fedga_secure.errors import RefusedError
from fedga_secure.network import parcels
from fedga_secure.network.superlink import Link
from fedga_secure.protocol.envelope import MAX_HEAD, Agreement, Packet
from fedga_secure.protocol.inbox import Inbox
from fedga_secure.protocol.messages import Finish, Invite, Train, Upload

DEFAULT_DEADLINE = 3600.0
_RECONNECTING = 30.0  # seconds that sites get to come back after the server starts, and at the end


@dataclass
class _Delivery:
    message: str
    connection: int  # which of the node's connections it was meant for


class FlowerTransport:
    def __init__(
        self, agreement: Agreement, spool: Path, on_wait: Callable[[str, list[str]], object]
    ) -> None:
        self.link = link = Link(spool)
        self._settings, self._spool, self._on_wait = agreement.settings, spool, on_wait
        self._nodes = {
            name: link.create_node(
                NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, public_key_to_bytes(each.key), 0
            )
            for name, each in agreement.roster.participants.items()
        }
        # A run with no app bundle: there is no code to ship.
        self._run = link.create_run(
            None, None, None, {}, NOOP_FEDERATION_ID, None, NOOP_FLWR_AID, TaskType.SERVER_APP
        )
        task = link.get_run_info(run_ids=[self._run])[0].primary_task_id
        assert task is not None
        link.claim_task(task)
        link.activate_task(task)
        self._started = time.monotonic()

    def exchange(self, inbox: Inbox) -> Iterator[tuple[str, Packet]]:
        start, deadline = time.monotonic(), self._settings.deadline or DEFAULT_DEADLINE
        largest = max(map(inbox.payload_limit, inbox.asked), default=0)
        pieces = 1 + parcels.piece_count(MAX_HEAD) + parcels.piece_count(largest)
        self.link.objects.reset(pieces, 8 * pieces * len(inbox.asked))
        waiting, sent = dict(inbox.asked), dict[str, _Delivery]()
        try:
            while waiting and time.monotonic() - start < deadline:
                if self.link.objects.failure:
                    raise self.link.objects.failure
                online = self.link.get_nodes(self._run)
                for name in [
                    name for name in waiting if self._nodes[name] in online or name in sent
                ]:
                    connection = self.link.connections[self._nodes[name]]
                    if name not in sent or sent[name].connection != connection:
                        self._withdraw(sent.get(name))
                        sent[name] = _Delivery(self._send(name, waiting[name].packet), connection)
                    try:
                        if packet := self._collect(sent[name], inbox.payload_limit(name)):
                            del waiting[name]
                            yield name, packet
                    except RefusedError as error:
                        del waiting[name]
                        inbox.refused[name] = f"refused: {error}"
                awaited = [
                    name
                    for name in waiting
                    if self._nodes[name] in online
                    or self._is_needed(name, inbox, time.monotonic() - start)
                ]
                if not awaited:
                    break
                if time.monotonic() - start > 1:
                    self._on_wait(waiting[awaited[0]].envelope.body.kind, awaited)
                time.sleep(0.01)
        finally:
            for delivery in sent.values():
                self._withdraw(delivery)

    def _is_needed(self, name: str, inbox: Inbox, elapsed: float) -> bool:
        """Whether to wait for a site that is offline. Mostly it holds nobody up."""
        request = inbox.asked[name].envelope
        if isinstance(request.body, Invite):
            return request.round == 0  # the run starts with everyone
        if isinstance(request.body, Train) and len(inbox.replies(Upload)) < self._settings.fewest:
            return True
        if isinstance(request.body, Finish):
            return elapsed < _RECONNECTING
        yet_to_return = not self.link.connections[self._nodes[name]]
        return yet_to_return and time.monotonic() - self._started < _RECONNECTING

    def _send(self, name: str, packet: Packet) -> str:
        tree = self.link.objects.packer.pack(packet)
        self.link.objects.offer(self._run, tree)
        metadata = Metadata(
            run_id=self._run,
            message_id=tree.object_id,
            src_node_id=SUPERLINK_NODE_ID,
            dst_node_id=self._nodes[name],
            reply_to_message_id="",
            group_id="",
            created_at=time.time(),
            ttl=(self._settings.deadline or DEFAULT_DEADLINE) + 86400,
            message_type="train",
        )
        self.link.store_message_ins(make_message(metadata, RecordDict()))
        return tree.object_id

    def _collect(self, delivery: _Delivery, limit: int) -> Packet | None:
        store = self.link.objects
        with self.link.lock:
            if not (reply := self.link.reply_to(delivery.message)):
                return None
            if reply not in store:
                raise RefusedError("the payload is oversized for this model, or never arrived")
            tree = store.get_object_tree(reply)
        return (
            parcels.unpack(tree, store.received, limit, self._spool)
            if store.has_received(tree)
            else None
        )

    def _withdraw(self, delivery: _Delivery | None) -> None:
        if delivery:
            self.link.delete_messages({delivery.message})
