"""A packet as a tree of Flower objects: a manifest, with the packet's bytes as its children.

No object is larger than one chunk, and they are made and consumed one at a time, so neither a
message limit nor memory bounds the model's size.
"""

import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from flwr.app.message.arraychunk import ArrayChunk
from flwr.proto.message_pb2 import ObjectTree
from flwr.supercore.inflatable.inflatable_object import get_object_id
from pydantic import Field, NonNegativeInt

from fedga_secure.errors import RefusedError
from fedga_secure.protocol.envelope import MAX_HEAD, Packet
from fedga_secure.protocol.messages import MAX_ATTACHMENTS
from fedga_secure.records import Record, parse
from fedga_secure.storage import CHUNK, Blob, BlobWriter


class Manifest(Record):
    version: Literal[1] = 1
    nonce: str  # Flower names a message by its hash, and each delivery needs its own name
    head: int = Field(ge=1, le=MAX_HEAD)
    blobs: list[NonNegativeInt] = Field(max_length=MAX_ATTACHMENTS)


def as_object(piece: Blob) -> bytes:
    return ArrayChunk(memoryview(piece.read())).deflate()


def from_object(content: bytes) -> memoryview:
    return memoryview(content)[content.find(b"\0") + 1 :]


def piece_count(size: int) -> int:
    return -(-size // CHUNK)


class Packer:
    """Remembers the pieces of what it has packed, so that a broadcast is hashed only once."""

    def __init__(self) -> None:
        self.pieces: dict[str, Blob] = {}
        self._names: dict[Blob, list[str]] = {}

    def pack(self, packet: Packet) -> ObjectTree:
        sizes = [blob.size for blob in packet.blobs]
        manifest = Manifest(nonce=secrets.token_hex(16), head=len(packet.head), blobs=sizes)
        (root,) = self._cut(Blob(manifest.model_dump_json().encode()))
        names = [name for blob in (Blob(packet.head), *packet.blobs) for name in self._cut(blob)]
        return ObjectTree(object_id=root, children=[ObjectTree(object_id=name) for name in names])

    def _cut(self, blob: Blob) -> list[str]:
        if blob not in self._names:
            pieces = [blob.part(at, at + CHUNK) for at in range(0, blob.size, CHUNK)]
            self._names[blob] = [get_object_id(as_object(piece)) for piece in pieces]
            self.pieces.update(zip(self._names[blob], pieces, strict=True))
        return self._names[blob]


def unpack(tree: ObjectTree, fetch: Callable[[str], bytes], limit: int, spool: Path) -> Packet:
    """`limit` bounds the attachments, and is checked before any of them is fetched."""
    manifest = parse(
        Manifest, bytes(from_object(fetch(tree.object_id))), "the manifest", RefusedError
    )
    if sum(manifest.blobs) > limit:
        raise RefusedError("the payload is oversized for this model")
    sizes = [manifest.head, *manifest.blobs]
    if sum(map(piece_count, sizes)) != len(tree.children):
        raise RefusedError("the payload is truncated or padded")
    names, blobs = (child.object_id for child in tree.children), []
    for size in sizes:
        writer = BlobWriter(spool if size > 1 << 16 else None)
        for at in range(0, size, CHUNK):
            if len(piece := from_object(fetch(next(names)))) != min(CHUNK, size - at):
                raise RefusedError("the payload is truncated or padded")
            writer.write(piece)
        blobs.append(writer.finish())
    return Packet(bytes(blobs[0]), tuple(blobs[1:]))
