"""Paillier by python-paillier, with many fixed-point values packed into each ciphertext."""

from collections.abc import Iterable, Iterator
from typing import Any, Self

import gmpy2
import numpy as np
from phe import paillier

from fedga_secure.errors import FormatError
from fedga_secure.recipe import Floats
from fedga_secure.schemes.engine import Engine, Form
from fedga_secure.storage import Buffer

KEY_BITS = 3072
_KEY_BYTES = KEY_BITS // 8
_CIPHER_BYTES = 2 * _KEY_BYTES


def _slots(wide: bool) -> tuple[int, int]:
    """Bits per slot, and slots per ciphertext.

    A slot holds a sign, a value and the weights' whole budget, so neighbours never carry.
    """
    return (96, 31) if wide else (48, 63)


class Paillier(Engine[list[Any]]):
    encrypting_seconds = 5e-4
    mixing_seconds = 2e-6

    def __init__(self, max_weight: float, public: bytes, secret: bytes | None = None) -> None:
        super().__init__(max_weight, public, secret)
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
    def generate(cls, max_weight: float) -> Self:
        public, private = paillier.generate_paillier_keypair(n_length=KEY_BITS)
        return cls(max_weight, public.n.to_bytes(_KEY_BYTES), private.p.to_bytes(_KEY_BYTES // 2))

    @staticmethod
    def size(count: int, wide: bool, form: Form) -> int:
        return -(-count // _slots(wide)[1]) * _CIPHER_BYTES

    def _scale(self, wide: bool) -> float:
        return 2.0**40 if wide else 2.0**31 / self.max_weight

    def _encode(self, values: Floats, wide: bool) -> list[int]:
        bits, slots = _slots(wide)
        fixed = [int(value) for value in np.rint(values * self._scale(wide))]
        return [
            sum(value << bits * slot for slot, value in enumerate(fixed[at : at + slots]))
            % self._public_key.n
            for at in range(0, len(fixed), slots)
        ]

    def encrypt(self, genes: Iterator[Floats], wide: bool) -> Iterator[bytes]:
        for values in genes:
            ciphers = map(self._public_key.raw_encrypt, self._encode(values, wide))
            yield b"".join(cipher.to_bytes(_CIPHER_BYTES) for cipher in ciphers)

    def decrypt(self, records: Iterator[Buffer], wide: bool, form: Form) -> Iterator[Floats]:
        return (self._decrypt(self.unpack(record, wide, form), wide) for record in records)

    def _decrypt(self, cipher: list[Any], wide: bool) -> Floats:
        bits, slots = _slots(wide)
        half = 1 << bits - 1
        offset = sum(half << bits * slot for slot in range(slots))  # makes every slot positive
        values = []
        for number in cipher:
            packed = self._private_key.raw_decrypt(number.ciphertext(be_secure=False))
            packed = (packed + offset) % self._public_key.n
            values += [(packed >> bits * slot & 2 * half - 1) - half for slot in range(slots)]
        return np.array(values, np.float64) / self._scale(wide)

    def unpack(self, data: Buffer, wide: bool, form: Form) -> list[Any]:
        key = self._public_key
        numbers = [
            int.from_bytes(data[at : at + _CIPHER_BYTES])
            for at in range(0, len(data), _CIPHER_BYTES)
        ]
        if any(number >= key.nsquare or gmpy2.gcd(number, key.n) != 1 for number in numbers):
            raise FormatError("a Paillier ciphertext is out of range")
        return [paillier.EncryptedNumber(key, number) for number in numbers]

    def dump(self, cipher: list[Any], wide: bool, form: Form) -> bytes:
        # Sums of blinded uploads need no second blinding.
        return b"".join(n.ciphertext(be_secure=False).to_bytes(_CIPHER_BYTES) for n in cipher)

    def add(self, first: list[Any], others: Iterable[list[Any]]) -> list[Any]:
        for cipher in others:
            first = [left + right for left, right in zip(first, cipher, strict=True)]
        return first

    def multiply(self, cipher: list[Any], factor: int, wide: bool) -> list[Any]:
        return [number * factor for number in cipher]  # phe inverts for a negative factor

    def shift(self, cipher: list[Any], values: Floats) -> list[Any]:
        key = self._public_key
        offsets = self._encode(values, False)
        return [
            number + paillier.EncodedNumber(key, offset, 0)
            for number, offset in zip(cipher, offsets, strict=True)
        ]
