"""A packet as a tree of Flower objects: a manifest, with the packet's bytes as its children.

No object is larger than one chunk, and they are made and consumed one at a time, so neither a
message limit nor memory bounds the model's size.
"""

import secrets
from collections import deque
from pathlib import Path
from typing import Literal

from flwr.proto.message_pb2 import ObjectTree
from flwr.supercore.inflatable.inflatable_object import get_object_id
from pydantic import Field, NonNegativeInt

from fedga_secure.errors import RefusedError
from fedga_secure.protocol.envelope import MAX_HEAD, Packet
from fedga_secure.protocol.messages import MAX_ATTACHMENTS
from fedga_secure.records import Record, parse
from fedga_secure.storage import CHUNK, Blob, BlobWriter

_SPOOL_FROM = 1 << 16  # bytes


class Manifest(Record):
    """The sizes of a packet's parts, sent before any of them."""

    version: Literal[1] = 1
    nonce: str  # Flower names a message by its hash, and each delivery needs its own name
    head: int = Field(ge=1, le=MAX_HEAD)
    blobs: list[NonNegativeInt] = Field(max_length=MAX_ATTACHMENTS)


def _as_object(piece: Blob) -> bytes:
    """What Flower's `ArrayChunk.deflate` gives, with one copy less."""
    return b"".join([b"ArrayChunk  %d\0" % piece.size, piece.read()])


def _from_object(content: bytes) -> memoryview:
    return memoryview(content)[content.find(b"\0") + 1 :]


def _pieces(blob: Blob) -> list[Blob]:
    return [blob.part(at, at + CHUNK) for at in range(0, blob.size, CHUNK)]


class Splitter:
    """Names the pieces of packets, and reads one only when it is asked for."""

    def __init__(self) -> None:
        self._pieces: dict[str, Blob] = {}

    def split(self, packet: Packet) -> ObjectTree:
        """Return the tree that names the packet's pieces."""
        sizes = [blob.size for blob in packet.blobs]
        manifest = Manifest(nonce=secrets.token_hex(16), head=len(packet.head), blobs=sizes)
        text = [Blob(manifest.model_dump_json().encode()), *_pieces(Blob(packet.head))]
        named = [(get_object_id(_as_object(piece)), piece) for piece in text]
        # The signed head has the models' digests, so their pieces are not hashed a second time.
        named += [(secrets.token_hex(32), each) for blob in packet.blobs for each in _pieces(blob)]
        self._pieces.update(named)
        root, *children = (name for name, _ in named)
        return ObjectTree(object_id=root, children=[ObjectTree(object_id=n) for n in children])

    def content(self, name: str) -> bytes | None:
        """Return a piece as a Flower object, or None if the name is unknown."""
        return _as_object(self._pieces[name]) if name in self._pieces else None


class Assembler:
    """Takes a tree's objects in order, and writes each straight to where it belongs.

    `limit` bounds the attachments, and is checked before any of them is taken.
    """

    def __init__(self, tree: ObjectTree, limit: int, spool: Path) -> None:
        self.missing = deque(node.object_id for node in (tree, *tree.children))
        self._limit, self._spool = limit, spool
        self._writers: list[BlobWriter] = []  # of the head, then of each attachment
        self._expected: deque[tuple[BlobWriter, int]] = deque()  # each piece's place and size

    def add(self, content: bytes) -> None:
        """Take the content of the first object that is missing."""
        self.missing.popleft()
        piece = _from_object(content)
        if not self._writers:
            self._plan(parse(Manifest, bytes(piece), "the manifest", RefusedError))
            return
        writer, size = self._expected.popleft()
        if len(piece) != size:
            raise RefusedError("the payload is truncated or padded")
        writer.write(piece)

    def _plan(self, manifest: Manifest) -> None:
        if sum(manifest.blobs) > self._limit:
            raise RefusedError("the payload is oversized for this model")
        for size in (manifest.head, *manifest.blobs):
            self._writers.append(writer := BlobWriter(self._spool if size > _SPOOL_FROM else None))
            self._expected += ((writer, min(CHUNK, size - at)) for at in range(0, size, CHUNK))
        if len(self._expected) != len(self.missing):
            raise RefusedError("the payload is truncated or padded")

    def packet(self) -> Packet:
        """Return the packet, once nothing is missing."""
        head, *blobs = (writer.finish() for writer in self._writers)
        return Packet(bytes(head), tuple(blobs))
