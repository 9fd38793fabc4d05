"""No encryption and no masks: the same arithmetic on the numbers themselves, for comparison."""

from collections.abc import Iterable
from typing import Self

import numpy as np

from fedga_secure.arrays import Floats
from fedga_secure.crypto.engine import Coding, Engine, Placement, Term
from fedga_secure.errors import FormatError
from fedga_secure.storage import Buffer


def _dtype(coding: Coding) -> np.dtype[np.floating]:
    return np.dtype("<f8" if coding.exact else "<f4")


class Plain(Engine):
    """The scheme whose ciphers are the values. `Engine` says what each method does."""

    factor_type = np.float64

    @classmethod
    def generate(cls) -> Self:
        return cls(b"", b"")

    @staticmethod
    def size(coding: Coding) -> int:
        return coding.length * _dtype(coding).itemsize

    @staticmethod
    def step(width: int) -> float:
        """float32 has no fixed grid; this is above its coarsest for values of that size."""
        return 2.0 ** (10 - 8 * width)

    def encrypt(self, rows: Floats, genes: range, placement: Placement) -> Floats:
        return rows

    def decrypt(self, ciphers: Floats, length: int, terms: Iterable[Term]) -> Floats:
        return ciphers

    def encode(self, rows: Floats) -> Floats:
        return rows

    def self_mask(self, key: bytes, genes: range, coding: Coding, sign: int) -> Floats:
        return np.zeros(1)

    def load(self, data: Buffer, coding: Coding) -> Floats:
        values = np.frombuffer(data, _dtype(coding)).reshape(-1, coding.length)
        if not -1 <= values.min() <= values.max() <= 1:
            raise FormatError("a value is not finite or out of range")
        return values.astype(np.float64)

    def dump(self, ciphers: Floats, coding: Coding) -> bytes:
        # A member can upload what is in range alone, and out of it when mixed.
        return ciphers.clip(-1, 1).astype(_dtype(coding)).tobytes()
