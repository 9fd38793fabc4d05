"""CKKS by Microsoft SEAL, tuned for one job: integer-weighted sums.

With no product of ciphertexts there is no rescaling and no evaluation key, and one 56-bit modulus
is enough: a sign, 22 bits for a value times its weights, and a scale of 2^33. Nor are slots needed,
so weights are packed straight into the polynomial's coefficients. The few wide genes take two
moduli and SEAL's slot encoder.
"""

from collections.abc import Iterable, Iterator
from functools import cache, cached_property, lru_cache
from itertools import islice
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
_MODULUS = MODULI[0]
_WIDE_SCALE = 2.0**40
_DROPPED_BITS = 24


def _widths(wide: bool, form: Form) -> tuple[int, ...]:
    """Bytes per coefficient in each row: the first polynomial's rows, then the second's."""
    polynomial = _WIDTHS[: 1 + wide]
    if form is Form.UPLOAD:
        return polynomial  # the second polynomial travels as a seed
    return (7 - _DROPPED_BITS // 8, 7) if _is_shortened(wide, form) else polynomial * 2


def _is_shortened(wide: bool, form: Form) -> bool:
    """A child's first polynomial is sent out of NTT form, without bits below float32's precision.

    The second must stay whole: an error there is multiplied by the secret key, and can be solved
    for the key from a published model.
    """
    return form is Form.CHILD and not wide


def _pack(rows: Any, widths: tuple[int, ...], tail: bytes = b"") -> bytes:
    views = (np.ndarray(DEGREE, f"V{w}", row, 0, 8) for row, w in zip(rows, widths, strict=True))
    return b"".join([*(view.tobytes() for view in views), tail])


def _unpack(data: Buffer, widths: tuple[int, ...], moduli: int, into: Words | None = None) -> Words:
    rows, at = np.empty((len(widths), DEGREE), np.uint64) if into is None else into, 0
    if len(data) == sum(widths) * DEGREE:  # each coefficient is read as 8 bytes, then masked
        data = b"".join([data, bytes(8)])
    for index, width in enumerate(widths):
        row = rows[index]
        row[:] = np.ndarray(DEGREE, "<u8", data, at, width)
        row &= 256**width - 1
        if row[row.argmax()] >= MODULI[index % moduli]:
            raise FormatError("a CKKS coefficient is out of range")
        at += width * DEGREE
    return rows


@cache
def _tools() -> tuple[Any, Any]:
    return sealapi.CKKSEncoder(seal.context()), sealapi.Evaluator(seal.context())


def _constant(value: float, wide: bool, scale: float) -> Any:
    plain = sealapi.Plaintext()
    _tools()[0].encode(float(value), seal.level(1 + wide), scale, plain)
    return plain


_factor = lru_cache(maxsize=256)(_constant)


class Ckks(Engine[Any]):
    encrypting_seconds = 1.3e-7
    mixing_seconds = 4e-8
    approximate = True

    def __init__(self, max_weight: float, public: bytes, secret: bytes | None = None) -> None:
        super().__init__(max_weight, public, secret)
        if secret is not None:
            if len(secret) != sum(_WIDTHS) * DEGREE:
                raise FormatError("a CKKS key has the wrong length")
            self._key_rows = _unpack(secret, _WIDTHS, len(MODULI))
        self._scale = 2.0**39 / max_weight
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

    def _encode(self, pair: list[Floats], wide: bool) -> list[Any]:
        """One or two genes: SEAL transforms two polynomials at a time, wanted or not."""
        padded, plains = np.zeros((len(pair), DEGREE)), []
        for row, values in zip(padded, pair, strict=True):
            row[: len(values)] = values
            plains.append(_constant(0, wide, self._scale))
        if wide:
            for slots, plain in zip(padded.view(complex).tolist(), plains, strict=True):
                self._encoder.encode(slots, seal.level(2), _WIDE_SCALE, plain)
            return plains
        fixed = np.rint(padded * self._scale).astype(np.int64)
        fixed += fixed >> 63 & _MODULUS  # negative values wrap around
        for row, plain in zip(
            seal.scratch().transform(*fixed.view(np.uint64)), plains, strict=True
        ):
            seal.coefficients(plain, 1)[0] = row
        return plains

    def encrypt(self, genes: Iterator[Floats], wide: bool) -> Iterator[bytes]:
        while pair := list(islice(genes, 2)):
            for plain in self._encode(pair, wide):
                seeded = self._secret_tools[0].encrypt_symmetric(plain)
                rows, seed = seal.seeded_parts(seeded, 1 + wide)
                yield _pack(rows, _widths(wide, Form.UPLOAD), seed)

    def decrypt(self, records: Iterator[Buffer], wide: bool, form: Form) -> Iterator[Floats]:
        while pair := [self._open(record, wide, form) for record in islice(records, 2)]:
            if wide:
                yield from (np.array(self._encoder.decode_complex(p)).view(float) for p, _ in pair)
                continue
            spectra = [seal.coefficients(plain, 1)[0] for plain, _ in pair]
            fixed = seal.scratch().transform(*spectra, inverse=True).view(np.int64)
            for row, (_, pending) in zip(fixed, pair, strict=True):
                row += pending
            fixed -= (fixed + _MODULUS // 2) // _MODULUS * _MODULUS  # the residue nearest to zero
            yield from fixed * (1 / self._scale)

    def _open(self, data: Buffer, wide: bool, form: Form) -> tuple[Any, Any]:
        """SEAL's decryption, and what is still to be added to it outside NTT form.

        Decryption is c0 + c1 * key. Adding a shortened c0 afterwards saves transforming it.
        """
        if _is_shortened(wide, form):
            cipher = seal.scratch().cipher
            rows = _unpack(data, _widths(wide, form), 1, into=seal.coefficients(cipher, 2))
            if not rows[1].any():
                raise FormatError("a CKKS ciphertext is not encrypted")
            pending, rows[0] = rows[0].view(np.int64) << _DROPPED_BITS, 0
        else:
            cipher, pending = self.load(data, wide, form), np.zeros(1, np.int64)
        plain = sealapi.Plaintext()
        self._secret_tools[1].decrypt(cipher, plain)
        return plain, pending

    def unpack(self, data: Buffer, wide: bool, form: Form) -> Words:
        return _unpack(data, _widths(wide, form), 1 + wide)

    def load(self, data: Buffer, wide: bool, form: Form) -> Any:
        seed = data[-SEED_SIZE:] if form is Form.UPLOAD else b""
        cipher = seal.scratch().ciphertext(1 + wide, _WIDE_SCALE if wide else self._scale, seed)
        _unpack(data, _widths(wide, form), 1 + wide, into=seal.coefficients(cipher, 2 + 2 * wide))
        return cipher

    def dump(self, cipher: Any, wide: bool, form: Form) -> bytes:
        rows: Any = seal.coefficients(cipher, 2 + 2 * wide)
        if _is_shortened(wide, form):
            (first,) = seal.scratch().transform(rows[0], inverse=True)
            # Rounding up from just under the modulus overflows the field, to zero: nearly the same.
            rows = (first + (1 << _DROPPED_BITS - 1)) >> _DROPPED_BITS, rows[1]
        return _pack(rows, _widths(wide, form))

    def add(self, first: Any, others: Iterable[Any]) -> Any:
        result = first
        for cipher in others:
            if result is first:
                self._evaluator.add(first, cipher, result := sealapi.Ciphertext())
            else:
                self._evaluator.add_inplace(result, cipher)
        return result

    def multiply(self, cipher: Any, factor: int, wide: bool) -> Any:
        result = sealapi.Ciphertext()
        self._evaluator.multiply_plain(cipher, _factor(factor, wide, 1.0), result)
        return result

    def shift(self, cipher: Any, values: Floats) -> Any:
        result = sealapi.Ciphertext()
        self._evaluator.add_plain(cipher, self._encode([values], False)[0], result)
        return result
