"""A site's connection: Flower's node client, used for messages alone.

A stock SuperNode fetches the run's app bundle and executes it. This one has no such call.
"""

import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
from flwr.app import Message, RecordDict
from flwr.common.constant import HEARTBEAT_MIN_INTERVAL
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto import fleet_pb2, heartbeat_pb2, message_pb2, node_pb2
from flwr.supercore.error import ApiErrorCode, FlowerError
from flwr.supercore.interceptors import RuntimeVersionHttpInterceptor
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from fedga_secure.errors import NetworkError
from fedga_secure.keys.identity import Identity
from fedga_secure.network import parcels
from fedga_secure.protocol.envelope import Packet


class Unreachable(NetworkError):
    """Worth another try: the server may not have started yet, or be restarting."""


class Node:
    def __init__(self, client: FleetHttpClient, node_id: int, spool: Path) -> None:
        self._client, self._node, self._spool = client, node_pb2.Node(node_id=node_id), spool

    def receive(self, limit: int) -> tuple[Message, Packet] | None:
        response = self._client.PullMessages(fleet_pb2.PullMessagesRequest(node=self._node))
        if not response.messages_list:
            return None
        message = message_from_proto(response.messages_list[0])

        def fetch(object_id: str) -> bytes:
            request = message_pb2.PullObjectRequest(
                node=self._node, run_id=message.metadata.run_id, object_id=object_id
            )
            return self._client.PullObject(request).object_content

        return message, parcels.unpack(response.message_object_trees[0], fetch, limit, self._spool)

    def reply(self, request: Message, packet: Packet) -> bool:
        """False if the server no longer wants it."""
        packer = parcels.Packer()
        tree = packer.pack(packet)
        message = message_to_proto(Message(RecordDict(), reply_to=request))
        message.metadata.message_id = tree.object_id
        response = self._client.PushMessages(
            fleet_pb2.PushMessagesRequest(
                node=self._node, messages_list=[message], message_object_trees=[tree]
            )
        )
        pushes = (
            message_pb2.PushObjectRequest(
                node=self._node,
                run_id=request.metadata.run_id,
                session_id=response.session_id,
                object_id=object_id,
                object_content=parcels.as_object(packer.pieces[object_id]),
            )
            for object_id in dict.fromkeys(response.objects_to_push)
        )
        return bool(response.objects_to_push) and all(
            self._client.PushObject(p).stored for p in pushes
        )

    def keep_alive(self, stop: threading.Event) -> None:
        request = heartbeat_pb2.SendNodeHeartbeatRequest(
            node=self._node, heartbeat_interval=HEARTBEAT_MIN_INTERVAL
        )
        while not stop.wait(HEARTBEAT_MIN_INTERVAL / 3):
            with suppress(httpx.HTTPError, RuntimeError):  # the main thread finds out by itself
                self._client.SendNodeHeartbeat(request)


@contextmanager
def connect(address: str, trusted: Path | None, identity: Identity, spool: Path) -> Iterator[Node]:
    try:
        tls = ssl.create_default_context(cafile=trusted)
    except OSError as error:
        raise NetworkError(f"cannot read the server's certificate {trusted}: {error}") from None
    tls.minimum_version = ssl.TLSVersion.TLSv1_3
    interceptors = (
        RuntimeVersionHttpInterceptor(component_name="SuperNode"),
        NodeAuthHttpInterceptor(identity.key, identity.public.key),
    )
    activation = fleet_pb2.ActivateNodeRequest(
        public_key=public_key_to_bytes(identity.public.key),
        heartbeat_interval=HEARTBEAT_MIN_INTERVAL,
    )
    stop, node_id = threading.Event(), None
    with FleetHttpClient(
        f"https://{address}", interceptors=interceptors, verify=tls, timeout=120
    ) as client:
        try:
            node_id = client.ActivateNode(activation).node_id
            node = Node(client, node_id, spool)
            threading.Thread(target=node.keep_alive, args=(stop,), daemon=True).start()
            yield node
        except httpx.HTTPError as error:
            connected, node_id = node_id is not None, None
            raise _explain(error, address, connected) from None
        finally:
            stop.set()
            if node_id is not None:
                with suppress(httpx.HTTPError):
                    client.DeactivateNode(fleet_pb2.DeactivateNodeRequest(node_id=node_id))


def _explain(error: httpx.HTTPError, address: str, connected: bool) -> NetworkError:
    if connected:
        return Unreachable(f"lost the connection to {address}")
    if isinstance(error, httpx.HTTPStatusError):
        refusal, status = FlowerError.from_json(error.response.text), error.response.status_code
        if refusal and refusal.code == ApiErrorCode.FLEET_NODE_ACTIVATION_FAILED:
            return NetworkError(
                f"{address} refused this identity: it is revoked, or not in its roster"
            )
        if status == httpx.codes.UNAUTHORIZED:
            return NetworkError(f"{address} refused the login; is this machine's clock right?")
        kind = Unreachable if error.response.is_server_error else NetworkError
        return kind(f"{address} answered {status}; is it the address of a `fedga serve`?")
    cause: BaseException | None = error
    while cause and not isinstance(cause, OSError):
        cause = cause.__cause__ or cause.__context__
    if isinstance(cause, ssl.SSLCertVerificationError):
        return NetworkError(f"the TLS certificate of {address} is refused: {cause.verify_message}")
    if isinstance(cause, socket.gaierror):
        return Unreachable(f"the address {address} is unknown: {cause.strerror}")
    return Unreachable(f"no server answers at the address {address}: {error}")
