"""The format of an encrypted model: a header, one fixed-width record per gene, and a checksum."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from pathlib import Path

import xxhash

from fedga_secure.errors import FormatError
from fedga_secure.genome.layout import GENE_SIZE, MAX_VALUES, Layout
from fedga_secure.schemes.engine import SCHEMES, Form, engine_class
from fedga_secure.settings.run import SchemeName
from fedga_secure.storage import Blob, BlobWriter, Buffer

MAGIC = b"FGAM"
VERSION = 1
CHECK_VALUES = 2  # at the start of each gene
TOTAL = struct.Struct("<I")  # a child's gene is preceded by its total weight
_HEADER = struct.Struct("<4sHBB16s16sQQ")
_CHECKSUM_SIZE = 8


@dataclass(frozen=True)
class Header:
    scheme: SchemeName
    form: Form
    fingerprint: str
    layout: Layout

    def __bytes__(self) -> bytes:
        layout = self.layout
        return _HEADER.pack(
            *(MAGIC, VERSION, SCHEMES.index(self.scheme), self.form),
            *(bytes.fromhex(self.fingerprint), bytes.fromhex(layout.digest)),
            *(layout.weights, layout.statistics),
        )

    @classmethod
    def parse(cls, data: Buffer) -> Header:
        if data[: len(MAGIC)] != MAGIC:
            raise FormatError("these bytes are not an encrypted model")
        if len(data) < _HEADER.size:
            raise FormatError("the encrypted model is truncated")
        _, version, scheme, form, key, digest, weights, statistics = _HEADER.unpack(data)
        if version != VERSION:
            raise FormatError(f"encrypted model has format version {version}; {VERSION} is known")
        if scheme >= len(SCHEMES) or form >= len(Form) or not 0 < weights + statistics < MAX_VALUES:
            raise FormatError("the encrypted model's header is damaged")
        return cls(
            SCHEMES[scheme], Form(form), key.hex(), Layout(digest.hex(), weights, statistics)
        )

    def record_size(self, count: int, wide: bool) -> int:
        size = engine_class(self.scheme).size(count + CHECK_VALUES, wide, self.form)
        return size + TOTAL.size * (self.form is Form.CHILD)

    def offset(self, position: int) -> int:
        """The byte at which the gene that starts at a flat position begins."""
        weights = min(position, self.layout.weights)
        offset = _HEADER.size
        for count, wide in ((weights, False), (position - weights, True)):
            full, rest = divmod(count, GENE_SIZE)
            offset += full * self.record_size(GENE_SIZE, wide)
            offset += self.record_size(rest, wide) if rest else 0
        return offset

    @property
    def size(self) -> int:
        return self.offset(self.layout.values) + _CHECKSUM_SIZE


def model_size(scheme: SchemeName, form: Form, layout: Layout) -> int:
    """Bytes in such a model, under any key."""
    return Header(scheme, form, "", layout).size


class EncryptedModel:
    """An upload, or the result of mixing uploads. Its size follows from its header."""

    def __init__(self, blob: Blob) -> None:
        self.blob = blob
        self.header = Header.parse(blob.part(0, _HEADER.size).read())
        if blob.size != (expected := self.header.size):
            problem = "truncated" if blob.size < expected else "padded"
            raise FormatError(
                f"the encrypted model is {problem}: {blob.size} bytes instead of {expected}"
            )

    @classmethod
    def from_bytes(cls, data: bytes) -> EncryptedModel:
        if not isinstance(data, bytes | bytearray | memoryview):
            raise FormatError(f"expected bytes, got {type(data).__name__}")
        model = cls(Blob(data := bytes(data)))
        if xxhash.xxh3_64_digest(memoryview(data)[:-_CHECKSUM_SIZE]) != data[-_CHECKSUM_SIZE:]:
            raise FormatError("the encrypted model is damaged: its checksum does not match")
        return model

    def to_bytes(self) -> bytes:
        return bytes(self.blob)

    def genes(self, numbers: range) -> Blob:
        start, stop = self.header.layout.span(numbers)
        return self.blob.part(self.header.offset(start), self.header.offset(stop))

    def __repr__(self) -> str:
        header = self.header
        return f"<EncryptedModel {header.scheme}, {header.layout.values} values>"


class ModelWriter:
    def __init__(self, header: Header, spool: Path | None) -> None:
        self._blob, self._checksum = BlobWriter(spool), xxhash.xxh3_64()
        self.write(bytes(header))

    def write(self, records: bytes) -> None:
        self._blob.write(records)
        self._checksum.update(records)

    def finish(self) -> EncryptedModel:
        self._blob.write(self._checksum.digest())
        return EncryptedModel(self._blob.finish())
