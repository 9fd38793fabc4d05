"""Version 1 of the encrypted model, and of the CKKS key.

Its genes are 4,094 values behind two public check values, and buffers have wide genes of their own.
A child's gene is preceded by its total weight.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xxhash

from fedga_secure.arrays import Floats, Integers
from fedga_secure.crypto import release
from fedga_secure.crypto.engine import SCHEMES, Ciphers, Engine
from fedga_secure.crypto.packing import Packing
from fedga_secure.crypto.wire import CHECKSUM_SIZE, MAGIC, EncryptedModel, Form, Header, check_size
from fedga_secure.errors import CorruptionError, FormatError
from fedga_secure.genome.flat import Blur, Flat
from fedga_secure.genome.layout import GENE_SIZE, MAX_VALUES, Layout
from fedga_secure.recipe import FINE_BUDGET
from fedga_secure.storage import Blob, Buffer

if TYPE_CHECKING:
    from fedga_secure.crypto.secret_key import Key

_HEADER = struct.Struct("<4sHBB16s16sQQ")
_TOTAL = struct.Struct("<I")
_PROBE = (1 + np.arange(GENE_SIZE) * 0.618034 % 1) / (2 * GENE_SIZE)


class Gene(NamedTuple):
    values: int
    wide: bool
    total: int
    data: Buffer


class _Plain:
    def size(self, count: int, wide: bool, form: Form) -> int:
        return count * (8 if wide else 4)

    def load(self, engine: Any, gene: Gene, form: Form) -> Ciphers:
        return np.frombuffer(gene.data, "<f8" if gene.wide else "<f4").astype(object)

    def dump_child(self, engine: Any, cipher: Ciphers, wide: bool) -> bytes:
        return cipher.astype("<f8" if wide else "<f4").tobytes()

    def decrypt(self, key: Key, gene: Gene, form: Form) -> Floats:
        return self.load(key.engine, gene, form).astype(np.float64)


class _Paillier:
    def size(self, count: int, wide: bool, form: Form) -> int:
        return -(-count // (31 if wide else 63)) * 768

    def load(self, engine: Any, gene: Gene, form: Form) -> Ciphers:
        ciphers: Ciphers = engine.read(gene.data)
        return ciphers

    def dump_child(self, engine: Any, cipher: Ciphers, wide: bool) -> bytes:
        return bytes(engine.dump(cipher))

    def decrypt(self, key: Key, gene: Gene, form: Form) -> Floats:
        engine: Any = key.engine
        bits, slots, scale = (96, 31, 2**40) if gene.wide else (48, 63, 2**31 / key.info.max_weight)
        values: Floats = engine.unpack(engine.read(gene.data)[None], bits, slots)[0] / scale
        return values


def _coder(scheme: str) -> Any:
    if scheme == "ckks":
        from fedga_secure.migrate import ckks

        return ckks
    return _Paillier() if scheme == "paillier" else _Plain()


def current_secret(scheme: str, secret: bytes) -> bytes:
    return bytes(_coder(scheme).ternary(secret)) if scheme == "ckks" else secret


class OldModel(EncryptedModel):
    def __init__(self, blob: Blob) -> None:
        if blob.size < _HEADER.size:
            raise FormatError("the encrypted model is truncated")
        _, _, scheme, form, key, digest, *counts = _HEADER.unpack(blob.part(0, _HEADER.size).read())
        if scheme >= len(SCHEMES) or form >= len(Form) or not 0 < sum(counts) < MAX_VALUES:
            raise FormatError("the encrypted model's header is damaged")
        packing = Packing.stand_alone(Layout(digest.hex(), *counts))
        self.blob, self.header = blob, Header(SCHEMES[scheme], Form(form), key.hex(), packing)
        records = sum(size * repeats for _, _, size, repeats in self._runs())
        check_size(blob, _HEADER.size + records + CHECKSUM_SIZE)

    def _runs(self) -> Iterator[tuple[int, bool, int, int]]:
        """Runs of like genes: values in each, whether they are wide, bytes in each, how many."""
        header = self.header
        prefix = _TOTAL.size if header.form is Form.CHILD else 0
        for values, wide in ((header.layout.weights, False), (header.layout.statistics, True)):
            full, rest = divmod(values, GENE_SIZE)
            for count, repeats in ((GENE_SIZE, full), (rest, min(rest, 1))):
                size = _coder(header.scheme).size(count + 2, wide, header.form)
                yield count, wide, prefix + size, repeats

    def each_gene(self) -> Iterator[Gene]:
        at = _HEADER.size
        for count, wide, size, repeats in self._runs():
            for _ in range(repeats):
                data, total = self.blob.part(at, at := at + size).read(), 1
                if self.header.form is Form.CHILD:
                    (total,), data = _TOTAL.unpack_from(data), data[_TOTAL.size :]
                if not 0 < total <= FINE_BUDGET:
                    raise FormatError("a gene's total weight is out of range")
                yield Gene(count, wide, total, data)


def decrypt(key: Key, model: OldModel, into: Flat, sigma: float) -> None:
    if key.material.version != 1:  # the old checks are public, so anyone could forge this
        raise FormatError("a model of format version 1 opens only with a key of that version")
    coder, coarseness = _coder(model.header.scheme), max(1, key.info.max_weight / 64)

    def chunks() -> Iterator[Floats]:
        for number, gene in enumerate(model.each_gene()):
            opened = coder.decrypt(key, gene, model.header.form)[: 2 + gene.values] / gene.total
            values, constant = opened[2:], 0.25 + number * 0.618034 % 0.5
            error = abs(opened[0] - constant) + abs(opened[1] - values @ _PROBE[: gene.values])
            if not error <= (1e-3 if gene.wide else 1e-4 * coarseness):
                raise CorruptionError(
                    "a ciphertext is damaged or was made with another key. This key is now retired"
                )
            values = release.blurred(values[None], sigma)[0] if sigma else values
            # Neither error nor noise may turn a zero into a negative variance.
            yield np.where(abs(values) < 2e-6 + 6 * sigma, 0, values) if gene.wide else values

    error = 2e-6 * coarseness + 9 * sigma
    into.write(chunks(), Blur(error, error))


def mix(
    engine: Engine, uploads: Sequence[EncryptedModel], matrix: Integers
) -> list[EncryptedModel]:
    """Children in the old format, too."""
    old = [upload for upload in uploads if isinstance(upload, OldModel)]
    if len(old) < len(uploads):
        raise FormatError(
            "uploads of format versions 1 and 2 cannot be mixed; decrypt and encrypt the old ones"
        )
    header = replace(old[0].header, form=Form.CHILD)
    coder, start = _coder(header.scheme), bytearray(bytes(header)[: _HEADER.size])
    struct.pack_into("<4sH", start, 0, MAGIC, 1)
    children = [start.copy() for _ in matrix]
    for genes in zip(*(upload.each_gene() for upload in old), strict=True):
        ciphers, wide = [coder.load(engine, gene, Form.UPLOAD) for gene in genes], genes[0].wide
        for child, row in zip(children, (matrix.clip(0) if wide else matrix).tolist(), strict=True):
            terms = [cipher * weight for cipher, weight in zip(ciphers, row, strict=True)]
            child += _TOTAL.pack(sum(row))
            child += coder.dump_child(engine, sum(terms[1:], terms[0]), wide)
    return [OldModel(Blob(bytes(child) + xxhash.xxh3_64_digest(child))) for child in children]
