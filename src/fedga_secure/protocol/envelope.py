"""Signing a message, and binding it to the run, the round, its sender and the agreed settings."""

import hashlib
import json
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from pydantic import Field

from fedga_secure.errors import ConfigError, RefusedError, bullets
from fedga_secure.keys.identity import Identity, PublicIdentity
from fedga_secure.keys.roster import Roster
from fedga_secure.protocol.messages import MAX_ATTACHMENTS, Body
from fedga_secure.records import Record, parse
from fedga_secure.schemes.server_key import Digest
from fedga_secure.settings.run import MAX_PARTICIPANTS, Settings
from fedga_secure.storage import Blob

MAX_HEAD = 16 << 20
_MAGIC = b"FGAP"
_VERSION = 1
_PREFIX = struct.Struct("<4sHB")  # magic, version, length of the signature
_SIGNED_PREFIX = b"fedga message 1\n"


@dataclass(frozen=True)
class Packet:
    """All that crosses the wire: a signed head, and the encrypted models whose digests it lists."""

    head: bytes
    blobs: tuple[Blob, ...] = ()

    @property
    def size(self) -> int:
        return len(self.head) + sum(blob.size for blob in self.blobs)


@dataclass(frozen=True)
class Agreement:
    """One party's own copy of the settings and the roster."""

    settings: Settings
    roster: Roster

    def __post_init__(self) -> None:
        count, settings, mistakes = len(self.roster.participants), self.settings, []
        if count < settings.min_group_size:
            mistakes.append(
                f"{count} participants are too few: a group needs {settings.min_group_size}, or "
                "members could work out each other's uploads (lower min_group_size to accept that)"
            )
        elif count < settings.fewest:
            mistakes.append(f"quorum is {settings.quorum}, but there are {count} participants")
        if count > MAX_PARTICIPANTS:
            mistakes.append(f"{count} participants are over the limit of {MAX_PARTICIPANTS}")
        for name in set(settings.exempt) - self.roster.participants.keys():
            mistakes.append(f"exempt names {name!r}, who is not a participant")
        if mistakes:
            raise ConfigError(bullets("the run cannot start", mistakes))

    @cached_property
    def terms(self) -> dict[str, Any]:
        members = {name: identity.text for name, identity in self.roster.participants.items()}
        return self.settings.terms() | {"roster": _digest([self.roster.server.text, members])}

    @cached_property
    def digest(self) -> str:
        return _digest(self.terms)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


class Envelope(Record):
    run: Digest
    round: int = Field(ge=0, le=10**6)
    exchange: int = Field(ge=0, lt=2**63)  # rises with each request; a reply repeats it
    agreement: Digest
    sender: str = ""
    attachments: tuple[tuple[int, str], ...] = Field((), max_length=MAX_ATTACHMENTS)
    body: Body

    def answer(self, body: Body, agreement: Agreement) -> Self:
        return self.model_copy(update={"body": body, "agreement": agreement.digest})

    def sign(self, identity: Identity, blobs: Sequence[Blob] = ()) -> Packet:
        attachments = tuple((blob.size, blob.digest) for blob in blobs)
        whole = self.model_copy(update={"sender": identity.name, "attachments": attachments})
        content = whole.model_dump_json().encode()
        signature = identity.sign(_SIGNED_PREFIX + content)
        head = _PREFIX.pack(_MAGIC, _VERSION, len(signature)) + signature + content
        return Packet(head, tuple(blobs))

    def check_attachments(self, blobs: Sequence[Blob]) -> None:
        if len(blobs) != len(self.attachments):
            raise RefusedError("the message has other attachments than were signed")
        for blob, (size, digest) in zip(blobs, self.attachments, strict=True):
            if blob.size != size:
                problem = "truncated" if blob.size < size else "padded"
                raise RefusedError(f"the payload is {problem}: {blob.size} bytes, not {size}")
            if blob.digest != digest:
                raise RefusedError("the payload was altered after it was signed")


def verify(head: bytes, signer: PublicIdentity) -> Envelope:
    """Nothing is parsed until the signature holds."""
    if len(head) > MAX_HEAD:
        raise RefusedError(f"the message is oversized: its head is over {MAX_HEAD >> 20} MB")
    if len(head) < _PREFIX.size or not head.startswith(_MAGIC):
        raise RefusedError("these bytes are not a message")
    _, version, length = _PREFIX.unpack_from(head)
    if version != _VERSION:
        raise RefusedError(f"the message has format version {version}; {_VERSION} is known")
    signature, content = head[_PREFIX.size :][:length], head[_PREFIX.size + length :]
    if not signer.has_signed(_SIGNED_PREFIX + content, signature):
        raise RefusedError("the signature does not match the roster: forged or damaged")
    return parse(Envelope, content, "the message", RefusedError)
