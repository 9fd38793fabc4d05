"""Paillier by python-paillier, with 63 fixed-point values packed into each ciphertext.

Masks are added to the packed plaintext, modulo n.
"""

import math
from collections.abc import Iterable
from typing import Any, Self

import gmpy2
import numpy as np
from phe import paillier

from fedga_secure.arrays import Floats
from fedga_secure.crypto import streams
from fedga_secure.crypto.engine import Ciphers, Coding, Engine, Placement, Term
from fedga_secure.errors import FormatError
from fedga_secure.storage import Buffer

KEY_BITS = 3072
CIPHER_BYTES = KEY_BITS // 4
_KEY_BYTES = KEY_BITS // 8
_BITS, _SLOTS = 48, 63  # a slot holds the whole range, so neighbours never carry
_MASK_WORDS = KEY_BITS // 64 + 2  # 128 bits more than n, so the remainder is as good as uniform


def _each(function: Any, items: Ciphers) -> Ciphers:
    result: Ciphers = np.frompyfunc(function, 1, 1)(items)
    return result


def _mask(key: bytes, genes: range, count: int) -> Ciphers:
    """For each gene, `count` integers that are uniform modulo n."""
    words = streams.words(key, genes)[:, : count * _MASK_WORDS]
    return _each(int.from_bytes, words.copy().view(f"V{8 * _MASK_WORDS}"))


class Paillier(Engine):
    """Exact, and far slower than CKKS. `Engine` says what each method does."""

    encrypting_seconds = 5e-4
    mixing_seconds = 2e-6
    factor_type = object

    def __init__(self, public: bytes, secret: bytes | None = None) -> None:
        super().__init__(public, secret)
        n = int.from_bytes(public)
        if n.bit_length() != KEY_BITS or n % 2 == 0:
            raise FormatError(f"a Paillier modulus must be odd and {KEY_BITS} bits long")
        self._public_key = paillier.PaillierPublicKey(n)
        if secret is not None:
            p = int.from_bytes(secret)
            if p.bit_length() != KEY_BITS // 2 or n % p or gmpy2.gcd(p, n // p) != 1:
                raise FormatError("a Paillier key does not match its modulus")
            self._private_key = paillier.PaillierPrivateKey(self._public_key, p, n // p)

    @classmethod
    def generate(cls) -> Self:
        public, private = paillier.generate_paillier_keypair(n_length=KEY_BITS)
        return cls(public.n.to_bytes(_KEY_BYTES), private.p.to_bytes(_KEY_BYTES // 2))

    @staticmethod
    def size(coding: Coding) -> int:
        return math.ceil(coding.length / _SLOTS) * CIPHER_BYTES

    @staticmethod
    def step(width: int) -> float:
        """Above the true grid: equal values round alike, so their errors add up in full."""
        return 2.0 ** (7 - _BITS)

    def encrypt(self, rows: Floats, genes: range, placement: Placement) -> Ciphers:
        key, packed = self._public_key, self._pack(rows)
        for mask, sign in placement.masks:
            packed += sign * _mask(mask, genes, packed.shape[1])
        return _each(lambda m: paillier.EncryptedNumber(key, key.raw_encrypt(m)), packed % key.n)

    def decrypt(self, ciphers: Ciphers, length: int, terms: Iterable[Term]) -> Floats:
        return self.unpack(ciphers, _BITS, _SLOTS)[:, :length] * 2.0 ** (1 - _BITS)

    def unpack(self, ciphers: Ciphers, bits: int, slots: int) -> Floats:
        """Decrypt, and read the plaintexts as signed slots."""
        half, shifts = 1 << bits - 1, (bits * np.arange(slots)).astype(object)
        packed = _each(lambda c: self._private_key.raw_decrypt(c.ciphertext(False)), ciphers)
        packed = (packed + (half << shifts).sum()) % self._public_key.n  # every slot is positive
        values = (packed[..., None] >> shifts & 2 * half - 1) - half
        result: Floats = values.astype(np.float64).reshape(len(ciphers), -1)
        return result

    def encode(self, rows: Floats) -> Ciphers:
        return self._encoded(self._pack(rows))

    def self_mask(self, key: bytes, genes: range, coding: Coding, sign: int) -> Ciphers:
        return self._encoded(sign * _mask(key, genes, self.size(coding) // CIPHER_BYTES))

    def _encoded(self, integers: Ciphers) -> Ciphers:
        key = self._public_key
        return _each(lambda m: paillier.EncodedNumber(key, m % key.n, 0), integers)

    def load(self, data: Buffer, coding: Coding) -> Ciphers:
        return self.read(data).reshape(-1, self.size(coding) // CIPHER_BYTES)

    def read(self, data: Buffer) -> Ciphers:
        """Return the ciphertexts in `data`, or raise a FormatError if one is out of range."""
        key = self._public_key
        numbers = _each(int.from_bytes, np.frombuffer(data, f"V{CIPHER_BYTES}"))
        if any(number >= key.nsquare or gmpy2.gcd(number, key.n) != 1 for number in numbers):
            raise FormatError("a Paillier ciphertext is out of range")
        return _each(lambda number: paillier.EncryptedNumber(key, number), numbers)

    def dump(self, ciphers: Ciphers, coding: Coding) -> bytes:
        # Sums of blinded uploads need no second blinding.
        return b"".join(c.ciphertext(False).to_bytes(CIPHER_BYTES) for c in ciphers.flat)

    @staticmethod
    def _pack(rows: Floats) -> Ciphers:
        fixed = np.rint(rows * 2.0 ** (_BITS - 1)).astype(np.int64)
        slots = np.pad(fixed, ((0, 0), (0, -rows.shape[1] % _SLOTS))).reshape(len(rows), -1, _SLOTS)
        shifts = (_BITS * np.arange(_SLOTS)).astype(object)
        packed: Ciphers = (slots.astype(object) << shifts).sum(2)
        return packed
