"""CKKS by Microsoft SEAL, tuned for one job: integer-weighted sums.

With no product of ciphertexts there is no rescaling and no evaluation key, and one 56-bit modulus
is enough: a sign, 21.5 bits for a value times its weights, and a scale of 2^33.
"""

from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
from tenseal import sealapi

from fedga_secure.errors import FormatError
from fedga_secure.recipe import Floats
from fedga_secure.schemes import seal
from fedga_secure.schemes.engine import Engine, Form
from fedga_secure.schemes.seal import DEGREE, MODULI, SEED_SIZE, Words
from fedga_secure.storage import Buffer

_WIDTHS = (7, 5, 2)  # bytes per coefficient, for each modulus
_DROPPED_BITS = 16


def _widths(wide: bool, form: Form) -> tuple[int, ...]:
    """Bytes per coefficient in each row: the first polynomial's rows, then the second's."""
    polynomial = _WIDTHS[: 1 + wide]
    if form is Form.UPLOAD:
        return polynomial  # the second polynomial travels as a seed
    return (5, 7) if _is_shortened(wide, form) else polynomial * 2


def _is_shortened(wide: bool, form: Form) -> bool:
    """The low bits of a child's first polynomial are only noise, and are not sent.

    The second polynomial must stay whole: an error there is multiplied by the secret key, and can
    be solved for the key from a published model.
    """
    return form is Form.CHILD and not wide


def _pack(rows: Words, widths: tuple[int, ...]) -> bytes:
    views = (np.ndarray(DEGREE, f"V{w}", row, 0, 8) for row, w in zip(rows, widths, strict=True))
    return b"".join([view.tobytes() for view in views])


def _unpack(data: Buffer, widths: tuple[int, ...], moduli: int) -> Words:
    rows, at = np.empty((len(widths), DEGREE), "<u8"), 0
    padded = b"".join([data, bytes(8)])  # each coefficient is read as 8 bytes, then masked
    for index, (row, width) in enumerate(zip(rows, widths, strict=True)):
        np.bitwise_and(np.ndarray(DEGREE, "<u8", padded, at, width), 256**width - 1, out=row)
        if row.max() >= MODULI[index % moduli]:
            raise FormatError("a CKKS coefficient is out of range")
        at += width * DEGREE
    return rows


@lru_cache(maxsize=1)
def _tools() -> tuple[Any, Any]:
    return sealapi.CKKSEncoder(seal.context()), sealapi.Evaluator(seal.context())


@lru_cache(maxsize=256)
def _constant(value: int, wide: bool) -> Any:
    plain = sealapi.Plaintext()
    _tools()[0].encode(float(value), seal.level(1 + wide), 1.0, plain)
    return plain


class Ckks(Engine[Any]):
    encrypting_seconds = 1.5e-7
    mixing_seconds = 4e-8
    approximate = True

    def __init__(self, max_weight: float, public: bytes, secret: bytes | None = None) -> None:
        super().__init__(max_weight, public, secret)
        if secret is not None:
            if len(secret) != sum(_WIDTHS) * DEGREE:
                raise FormatError("a CKKS key has the wrong length")
            self._key_rows = _unpack(secret, _WIDTHS, len(MODULI))
        self._encoder, self._evaluator = _tools()

    @classmethod
    def generate(cls, max_weight: float) -> Self:
        return cls(max_weight, b"", _pack(seal.new_secret_key(), _WIDTHS))

    @cached_property
    def _secret_tools(self) -> tuple[Any, Any]:
        key = seal.load_secret_key(self._key_rows)
        return sealapi.Encryptor(seal.context(), key), sealapi.Decryptor(seal.context(), key)

    @staticmethod
    def size(count: int, wide: bool, form: Form) -> int:
        return sum(_widths(wide, form)) * DEGREE + SEED_SIZE * (form is Form.UPLOAD)

    def _scale(self, wide: bool) -> float:
        return 2.0**40 if wide else 2.0**39 / self.max_weight

    def _encode(self, values: Floats, wide: bool, scale: float) -> Any:
        if len(values) % 2:
            values = np.append(values, 0.0)
        plain = sealapi.Plaintext()
        self._encoder.encode(values.view(complex).tolist(), seal.level(1 + wide), scale, plain)
        return plain

    def encrypt(self, values: Floats, wide: bool) -> bytes:
        plain = self._encode(values, wide, self._scale(wide))
        rows, seed = seal.export(self._secret_tools[0].encrypt_symmetric(plain), 1, 1 + wide)
        return _pack(rows, _widths(wide, Form.UPLOAD)) + seed

    def decrypt(self, cipher: Any, count: int, wide: bool, total: int) -> Floats:
        plain = sealapi.Plaintext()
        self._secret_tools[1].decrypt(cipher, plain)
        slots = np.fromiter(self._encoder.decode_complex(plain), complex, (count + 1) // 2)
        return slots.view(np.float64)[:count]

    def unpack(self, data: Buffer, wide: bool, form: Form) -> Words:
        rows = _unpack(data, _widths(wide, form), 1 + wide)
        if _is_shortened(wide, form):
            np.minimum(rows[0] << _DROPPED_BITS, MODULI[0] - 1, out=rows[0])
        return rows

    def load(self, data: Buffer, wide: bool, form: Form, total: int = 1) -> Any:
        rows, shortened = self.unpack(data, wide, form), _is_shortened(wide, form)
        seed = bytes(data[-SEED_SIZE:]) if form is Form.UPLOAD else None
        if seed is None and not rows[1 + wide :].any():
            raise FormatError("a CKKS ciphertext is not encrypted")
        cipher = seal.build(rows, 1 + wide, self._scale(wide) * total, ntt=not shortened, seed=seed)
        if shortened:
            self._evaluator.transform_to_ntt_inplace(cipher)
        return cipher

    def dump(self, cipher: Any, wide: bool, form: Form) -> bytes:
        if not _is_shortened(wide, form):
            return _pack(seal.export(cipher, 2, 1 + wide)[0], _widths(wide, form))
        coefficients = sealapi.Ciphertext()
        self._evaluator.transform_from_ntt(cipher, coefficients)
        rows = seal.export(coefficients, 2, 1)[0].copy()
        rows[0] += 1 << _DROPPED_BITS - 1
        rows[0] >>= _DROPPED_BITS
        return _pack(rows, _widths(wide, form))

    def add(self, ciphers: list[Any]) -> Any:
        result = sealapi.Ciphertext()
        self._evaluator.add(ciphers[0], ciphers[1], result)
        for cipher in ciphers[2:]:
            self._evaluator.add_inplace(result, cipher)
        return result

    def multiply(self, cipher: Any, factor: int, wide: bool) -> Any:
        result = sealapi.Ciphertext()
        self._evaluator.multiply_plain(cipher, _constant(factor, wide), result)
        return result

    def shift(self, cipher: Any, values: Floats, total: int) -> Any:
        result = sealapi.Ciphertext()
        self._evaluator.add_plain(cipher, self._encode(values * total, False, cipher.scale), result)
        return result
