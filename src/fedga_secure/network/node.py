"""A site's connection: Flower's node client, used for messages alone.

A stock SuperNode fetches the run's app bundle and executes it. This one has no such call.
"""

import secrets
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
from flwr.app import Error, Message, RecordDict
from flwr.common.constant import HEARTBEAT_MIN_INTERVAL
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto import fleet_pb2, heartbeat_pb2, message_pb2, node_pb2
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supercore.protobuf.client import ProtobufCall, ProtobufRequestContext
from flwr.supercore.protobuf.constants import PROTOBUF_MEDIA_TYPE
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from fedga_secure.errors import NetworkError
from fedga_secure.network import greeting
from fedga_secure.network.failures import Unreachable, explain, route
from fedga_secure.network.parcels import Packer, Unpacker
from fedga_secure.parties.identity import Identity
from fedga_secure.protocol.envelope import Packet

Request = tuple[Message, message_pb2.ObjectTree]
_TIMEOUT = 120.0  # seconds without a byte


class Node:
    """One login."""

    def __init__(self, client: FleetHttpClient, node_id: int) -> None:
        self._client, self._node = client, node_pb2.Node(node_id=node_id)

    def next_request(self) -> Request | None:
        """The server holds this call for some seconds, unless it has a request."""
        response = self._client.PullMessages(fleet_pb2.PullMessagesRequest(node=self._node))
        if not response.messages_list:
            time.sleep(0.05)  # one that is closing answers at once
            return None
        return message_from_proto(response.messages_list[0]), response.message_object_trees[0]

    def fetch(self, request: Request, limit: int, spool: Path) -> Packet | None:
        """None if the server has withdrawn it."""
        message, tree = request
        unpacker = Unpacker(tree, limit, spool)
        while unpacker.missing:
            pull = message_pb2.PullObjectRequest(
                node=self._node, run_id=message.metadata.run_id, object_id=unpacker.missing[0]
            )
            if not (content := self._client.PullObject(pull).object_content):
                return None
            unpacker.add(content)
        return unpacker.packet()

    def reply(self, request: Request, packet: Packet) -> bool:
        """False if the server no longer wants it."""
        packer = Packer()
        response = self._announce(Message(RecordDict(), reply_to=request[0]), packer.pack(packet))
        pushes = (
            message_pb2.PushObjectRequest(
                node=self._node,
                run_id=request[0].metadata.run_id,
                session_id=response.session_id,
                object_id=name,
                object_content=packer.content(name) or b"",
            )
            for name in response.objects_to_push
        )
        return bool(response.objects_to_push) and all(
            self._client.PushObject(push).stored for push in pushes
        )

    def refuse(self, request: Request) -> None:
        """No reply will come, so the server need not wait for one."""
        empty = message_pb2.ObjectTree(object_id=secrets.token_hex(32))
        self._announce(Message(Error(0, "refused"), reply_to=request[0]), empty)

    def _announce(
        self, reply: Message, tree: message_pb2.ObjectTree
    ) -> fleet_pb2.PushMessagesResponse:
        message = message_to_proto(reply)
        message.metadata.message_id = tree.object_id
        return self._client.PushMessages(
            fleet_pb2.PushMessagesRequest(
                node=self._node, messages_list=[message], message_object_trees=[tree]
            )
        )

    def keep_alive(self, stop: threading.Event) -> None:
        request = heartbeat_pb2.SendNodeHeartbeatRequest(
            node=self._node, heartbeat_interval=HEARTBEAT_MIN_INTERVAL
        )
        while not stop.wait(greeting.HEARTBEAT):
            with suppress(Exception):  # the main thread finds out by itself
                self._client.SendNodeHeartbeat(request)


class Dialer:
    """One process's way to the server. Its logins share a session, and so a seat."""

    def __init__(self, address: str, trusted: Path | None, identity: Identity) -> None:
        try:
            self._tls = ssl.create_default_context(cafile=trusted)
        except OSError as error:
            raise NetworkError(f"cannot read the server's certificate {trusted}: {error}") from None
        self._tls.minimum_version = ssl.TLSVersion.TLSv1_3
        self.address, self._identity = address, identity
        self._session, self._server_version = secrets.token_hex(16), greeting.VERSION

    def intercept(self, context: ProtobufRequestContext, call_next: ProtobufCall) -> httpx.Response:
        """Flower's client passes each call through here."""
        context.request.headers[greeting.SESSION_HEADER] = self._session
        context.request.headers[greeting.VERSION_HEADER] = str(greeting.VERSION)
        response = call_next(context)
        # The stream points back at its response, and that cycle would keep both bodies in memory.
        response.stream = httpx.ByteStream(b"")
        if response.is_success and response.headers.get("content-type") != PROTOBUF_MEDIA_TYPE:
            raise NetworkError(f"{route(self.address)} answers, but it is no `fedga serve`")
        if isinstance(context.message, fleet_pb2.ActivateNodeRequest):
            self._server_version = greeting.version_in(response.headers)
        return response

    def _client(self) -> FleetHttpClient:
        signer = NodeAuthHttpInterceptor(self._identity.key, self._identity.public.key)
        try:
            return FleetHttpClient(
                f"https://{self.address}",
                interceptors=(self, signer),
                verify=self._tls,
                timeout=_TIMEOUT,
            )
        except (ImportError, ValueError, httpx.InvalidURL):
            raise NetworkError(
                f"cannot reach {route(self.address)}: that kind of proxy is not supported"
            ) from None

    @contextmanager
    def connect(self) -> Iterator[Node]:
        activation = fleet_pb2.ActivateNodeRequest(
            public_key=public_key_to_bytes(self._identity.public.key),
            heartbeat_interval=HEARTBEAT_MIN_INTERVAL,
        )
        stop, node_id, returning = threading.Event(), None, False
        with self._client() as client:
            try:
                node_id = client.ActivateNode(activation).node_id
                node = Node(client, node_id)
                if (version := self._server_version) != greeting.VERSION:
                    raise NetworkError(greeting.version_mismatch(route(self.address), version))
                threading.Thread(target=node.keep_alive, args=(stop,), daemon=True).start()
                yield node
            except httpx.HTTPError as error:
                failure = explain(error, self.address, logged_in=node_id is not None)
                returning = isinstance(failure, Unreachable)
                raise failure from None
            finally:
                stop.set()
                if node_id is not None and not returning:
                    with suppress(httpx.HTTPError, NetworkError):
                        client.DeactivateNode(fleet_pb2.DeactivateNodeRequest(node_id=node_id))
