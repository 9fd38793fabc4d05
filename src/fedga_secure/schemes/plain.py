"""No encryption: the same arithmetic on the numbers themselves, for comparison."""

from collections.abc import Iterable, Iterator
from typing import Self

import numpy as np

from fedga_secure.errors import FormatError
from fedga_secure.genome.layout import MAX_STATISTIC
from fedga_secure.recipe import BUDGET, Floats
from fedga_secure.schemes.engine import Engine, Form
from fedga_secure.storage import Buffer


def _dtype(wide: bool) -> np.dtype[np.floating]:
    return np.dtype("<f8" if wide else "<f4")


class Plain(Engine[Floats]):
    @classmethod
    def generate(cls, max_weight: float) -> Self:
        return cls(max_weight, b"", b"")

    @staticmethod
    def size(count: int, wide: bool, form: Form) -> int:
        return count * _dtype(wide).itemsize

    def encrypt(self, genes: Iterator[Floats], wide: bool) -> Iterator[bytes]:
        return (self.dump(values, wide, Form.UPLOAD) for values in genes)

    def decrypt(self, records: Iterator[Buffer], wide: bool, form: Form) -> Iterator[Floats]:
        return (self.unpack(record, wide, form) for record in records)

    def unpack(self, data: Buffer, wide: bool, form: Form) -> Floats:
        values = np.frombuffer(data, _dtype(wide))
        bound = MAX_STATISTIC if wide else self.max_weight
        if not np.abs(values).max() <= bound * (1 if form is Form.UPLOAD else 2 * BUDGET):
            raise FormatError("a value is not finite or out of range")
        return values.astype(np.float64)

    def dump(self, cipher: Floats, wide: bool, form: Form) -> bytes:
        return cipher.astype(_dtype(wide)).tobytes()

    def add(self, first: Floats, others: Iterable[Floats]) -> Floats:
        return sum(others, first)

    def multiply(self, cipher: Floats, factor: int, wide: bool) -> Floats:
        return cipher * factor

    def shift(self, cipher: Floats, values: Floats) -> Floats:
        return cipher + values
