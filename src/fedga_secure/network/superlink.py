"""Flower's SuperLink, run inside the server's process, with only the nodes' calls left open."""

import socket
import ssl
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import uvicorn
from flwr.proto.message_pb2 import ObjectTree
from flwr.server.superlink.linkstate.in_memory_linkstate import InMemoryLinkState
from flwr.supercore.inflatable.inflatable_object import get_object_id
from flwr.supercore.object_store.in_memory_object_store import InMemoryObjectStore
from flwr.superlink.federation import NoOpFederationManager
from flwr.superlink.main import create_app
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from fedga_secure.errors import NetworkError, StorageError
from fedga_secure.network.parcels import Packer, as_object, from_object
from fedga_secure.storage import CHUNK, Blob, BlobWriter

# Flower serves job submission, node registration and app bundles on the same port, without a login.
_OPEN_PATHS = {
    f"/v1/fleet/{call}"
    for call in (
        *("activate-node", "deactivate-node", "send-node-heartbeat"),
        *("pull-messages", "push-messages", "pull-object", "push-object"),
    )
}
_MAX_BODY = CHUNK + (1 << 20)


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int
    certificate: Path
    key: Path
    passphrase: str | None = None

    def __repr__(self) -> str:
        return f"{self.host}:{self.port}"


class Store(InMemoryObjectStore):
    """Flower's object store, with the contents on disk and a bound on what nodes may push."""

    def __init__(self, spool: Path) -> None:
        super().__init__()
        self._spool = spool
        self.failure: StorageError | None = None
        self.reset(0, 0)

    def reset(self, pieces_each: int, pieces_in_all: int) -> None:
        with self.lock_store:
            self.clear()
            self.packer, self._received = Packer(), dict[str, Blob]()
            self._pieces_each, self._pieces_left = pieces_each, pieces_in_all

    def offer(self, run_id: int, tree: ObjectTree) -> None:
        """Register a tree made by `packer`, whose contents are read only when a node asks."""
        super().preregister(run_id, tree)

    def preregister(self, run_id: int, object_tree: ObjectTree) -> list[str]:
        with self.lock_store:
            count = 1 + len(object_tree.children)
            nested = any(child.children for child in object_tree.children)
            if nested or count > min(self._pieces_each, self._pieces_left):
                return []
            self._pieces_left -= count
            return super().preregister(run_id, object_tree)

    def put(self, object_id: str, object_content: bytes) -> None:
        if object_id not in self or get_object_id(object_content) != object_id:
            raise ValueError("the object is not one that was announced")
        writer = BlobWriter(self._spool if len(object_content) > 1 << 16 else None)
        try:
            writer.write(from_object(object_content))
        except StorageError as error:
            self.failure = error
            raise
        self._received[object_id] = writer.finish()

    def get(self, object_id: str) -> bytes | None:
        """Nodes can fetch what the server offers, and never each other's uploads."""
        piece = self.packer.pieces.get(object_id)
        return as_object(piece) if piece else None

    def has_received(self, tree: ObjectTree) -> bool:
        return all(node.object_id in self._received for node in (tree, *tree.children))

    def received(self, object_id: str) -> bytes:
        return as_object(self._received[object_id])


class Link(InMemoryLinkState):
    def __init__(self, spool: Path) -> None:
        self.objects = Store(spool)
        super().__init__(NoOpFederationManager(), self.objects)
        self.connections: Counter[int] = Counter()  # how often each node has connected

    def activate_node(self, node_id: int, heartbeat_interval: float) -> bool:
        """A site that restarts need not wait for its old connection to time out."""
        self.deactivate_node(node_id)
        activated = super().activate_node(node_id, heartbeat_interval)
        self.connections[node_id] += activated
        return activated

    def reply_to(self, message_id: str) -> str | None:
        """Unlike Flower's own lookup, this finds the reply of a node that has since left."""
        return self.message_ins_id_to_message_res_id.get(message_id)

    def _cleanup_expired_task_tokens_locked(self) -> None:
        """The run's only task is this process, which needs no heartbeat to itself."""


def _gated(app: ASGIApp) -> ASGIApp:
    async def gate(scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        length = headers.get("content-length", "")
        if scope["path"] not in _OPEN_PATHS or scope["method"] != "POST":
            await Response(status_code=403)(scope, receive, send)
        elif "transfer-encoding" in headers or not length.isdecimal() or int(length) > _MAX_BODY:
            await Response(status_code=413)(scope, receive, send)
        else:
            await app(scope, receive, send)

    return gate


@contextmanager
def listening(link: Link, endpoint: Endpoint) -> Iterator[None]:
    app = create_app()
    app.state.enable_supernode_auth = True
    app.state.linkstate_factory.state_instance = link
    config = uvicorn.Config(
        _gated(app),
        ssl_certfile=str(endpoint.certificate),
        ssl_keyfile=str(endpoint.key),
        ssl_keyfile_password=endpoint.passphrase,
        interface="asgi3",
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="critical",
        timeout_keep_alive=60,
        timeout_graceful_shutdown=2,
    )
    try:
        config.load()
    except (ssl.SSLError, OSError) as error:
        raise NetworkError(
            f"cannot use the TLS certificate {endpoint.certificate} with the key {endpoint.key} "
            f"({error}); `fedga keys certificate` makes a pair"
        ) from None
    try:
        family = socket.AF_INET6 if ":" in endpoint.host else socket.AF_INET
        listener = socket.create_server((endpoint.host, endpoint.port), family=family)
    except OSError as error:
        raise NetworkError(f"cannot listen on {endpoint}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        while thread.is_alive() and not server.started:
            time.sleep(0.01)
        yield
    finally:
        server.should_exit = True
        thread.join(5)
        listener.close()
