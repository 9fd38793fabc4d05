"""Reading version 1 of the encrypted model, which release 0.1 wrote.

Its genes are 4,094 values behind two public check values, and buffers have wide genes of their own.
A child's gene is preceded by its total weight.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fedga_secure.arrays import Floats
from fedga_secure.crypto import release
from fedga_secure.crypto.engine import SCHEMES, engine_class
from fedga_secure.crypto.packing import Packing
from fedga_secure.crypto.wire import CHECKSUM_SIZE, EncryptedModel, Form, Header, check_size
from fedga_secure.errors import CorruptionError, FormatError
from fedga_secure.genome.flat import Blur, Flat
from fedga_secure.genome.layout import GENE_SIZE, MAX_VALUES, Layout
from fedga_secure.recipe import FINE_BUDGET
from fedga_secure.storage import Blob, Buffer

if TYPE_CHECKING:
    from fedga_secure.migrate.keys import StoredKey

_HEADER = struct.Struct("<4sHBB16s16sQQ")
_TOTAL = struct.Struct("<I")
_PROBE = (1 + np.arange(GENE_SIZE) * 0.618034 % 1) / (2 * GENE_SIZE)


class Gene(NamedTuple):
    """One stored record."""

    values: int
    wide: bool  # it holds buffers
    total: int  # what its values are divided by
    data: Buffer


class _Plain:
    def size(self, count: int, wide: bool, form: Form) -> int:
        return count * (8 if wide else 4)

    def decrypt(self, key: StoredKey, gene: Gene, form: Form) -> Floats:
        return np.frombuffer(gene.data, "<f8" if gene.wide else "<f4").astype(np.float64)


class _Paillier:
    def size(self, count: int, wide: bool, form: Form) -> int:
        return -(-count // (31 if wide else 63)) * 768

    def decrypt(self, key: StoredKey, gene: Gene, form: Form) -> Floats:
        engine: Any = engine_class("paillier")(key.info.public, key.secret)
        bits, slots, scale = (96, 31, 2**40) if gene.wide else (48, 63, 2**31 / key.info.max_weight)
        values: Floats = engine.unpack(engine.read(gene.data)[None], bits, slots)[0] / scale
        return values


def reader(scheme: str) -> Any:
    """Return what gives the `size` of a scheme's genes, and can `decrypt` them."""
    if scheme == "ckks":
        from fedga_secure.migrate import ckks  # it loads SEAL

        return ckks
    return _Paillier() if scheme == "paillier" else _Plain()


class OldModel(EncryptedModel):
    """A model of version 1, described by a header of today's."""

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
                size = reader(header.scheme).size(count + 2, wide, header.form)
                yield count, wide, prefix + size, repeats

    def each_gene(self) -> Iterator[Gene]:
        """Yield the genes in order."""
        at = _HEADER.size
        for count, wide, size, repeats in self._runs():
            for _ in range(repeats):
                data, total = self.blob.part(at, at + size).read(), 1
                at += size
                if self.header.form is Form.CHILD:
                    (total,), data = _TOTAL.unpack_from(data), data[_TOTAL.size :]
                if not 0 < total <= FINE_BUDGET:
                    raise FormatError("a gene's total weight is out of range")
                yield Gene(count, wide, total, data)


def decrypt(key: StoredKey, model: OldModel, into: Flat, sigma: float) -> None:
    """Check each gene, and write the values `into` a model with release noise of `sigma`."""
    genes = reader(model.header.scheme)
    coarseness = max(1, key.info.max_weight / 64)

    def chunks() -> Iterator[Floats]:
        for number, gene in enumerate(model.each_gene()):
            opened = genes.decrypt(key, gene, model.header.form)[: 2 + gene.values] / gene.total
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
