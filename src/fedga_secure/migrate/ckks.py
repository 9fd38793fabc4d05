"""Version 1's CKKS genes: whole SEAL ciphertexts in NTT form, under up to two of three moduli.

An upload's second polynomial is a seed. A child's first one is out of NTT form and shortened,
unless the gene is wide; then it uses SEAL's slot encoder.
"""

from __future__ import annotations

import struct
import tempfile
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from tenseal import sealapi

from fedga_secure.arrays import Floats
from fedga_secure.crypto import seal
from fedga_secure.crypto.ckks import MODULUS
from fedga_secure.crypto.seal_memory import coefficients
from fedga_secure.crypto.streams import DEGREE, Words
from fedga_secure.crypto.wire import Form
from fedga_secure.errors import FormatError
from fedga_secure.storage import Buffer

if TYPE_CHECKING:
    from fedga_secure.migrate.keys import StoredKey
    from fedga_secure.migrate.models import Gene

_MODULI = (MODULUS, 17179754497, 40961)
_WIDTHS = (7, 5, 2)  # bytes per coefficient, for each modulus
_SEED_SIZE = 64
_DROPPED_BITS = 24


@cache
def _context() -> Any:
    return seal.context_for(*_MODULI)


def _widths(wide: bool, form: Form) -> tuple[int, ...]:
    polynomial = _WIDTHS[:2] if wide else _WIDTHS[:1]
    if form is Form.UPLOAD:
        return polynomial
    return (4, 7) if form is Form.CHILD and not wide else polynomial * 2


def size(count: int, wide: bool, form: Form) -> int:
    """Return a gene's length in bytes."""
    return sum(_widths(wide, form)) * DEGREE + (_SEED_SIZE if form is Form.UPLOAD else 0)


def _unpack(data: Buffer, widths: tuple[int, ...]) -> Words:
    rows, at = np.zeros((len(widths), DEGREE, 8), np.uint8), 0
    for row, width in zip(rows, widths, strict=True):
        row[:, :width] = np.frombuffer(data, np.uint8, width * DEGREE, at).reshape(DEGREE, width)
        at += width * DEGREE
    words: Words = rows.view("<u8")[..., 0]
    limits = dict(zip(_WIDTHS, _MODULI, strict=True))
    if any(row.max() >= limits.get(width, 2**32) for row, width in zip(words, widths, strict=True)):
        raise FormatError("a CKKS coefficient is out of range")
    return words


def ternary(secret: bytes) -> bytes:
    """Return a version 1 secret as today's, which is its coefficients."""
    if len(secret) != sum(_WIDTHS) * DEGREE:
        raise FormatError("a CKKS key has the wrong length")
    return seal.as_ternary(_unpack(secret, _WIDTHS)[0]).tobytes()


def _framed(body: bytes) -> bytes:
    return struct.pack("<HBBBBHQ", 0xA15E, 16, 4, 3, 0, 0, 16 + len(body)) + body


def _ciphertext(gene: Gene, form: Form) -> Any:
    """SEAL's parser sees only the seed of what was stored, behind a header written here."""
    context, rows = _context(), _unpack(gene.data, _widths(gene.wide, form))
    moduli, level = (2, context.first_parms_id()) if gene.wide else (1, context.last_parms_id())
    seed = bytes(gene.data[-_SEED_SIZE:]) if form is Form.UPLOAD else bytes(_SEED_SIZE)
    fields = struct.pack("<4Q?QQQdQ", *level, True, 2, DEGREE, moduli, 2.0**40, 1)
    array = _framed(struct.pack("<Q", moduli * DEGREE) + bytes(8 * moduli * DEGREE))
    cipher = sealapi.Ciphertext()
    with tempfile.TemporaryDirectory(prefix="fedga-") as folder:  # SEAL loads by path only
        (path := Path(folder, "seed")).write_bytes(_framed(fields + array + _framed(b"\1" + seed)))
        cipher.load(context, str(path))
    if form is Form.CHILD and not gene.wide:
        rows[:1] = seal.transform((rows[:1] << _DROPPED_BITS) % MODULUS)
    coefficients(cipher)[: len(rows)] = rows
    return cipher


def decrypt(key: StoredKey, gene: Gene, form: Form) -> Floats:
    """Return a gene's values, behind its two check values."""
    secret, plain = sealapi.KeyGenerator(_context()).secret_key(), sealapi.Plaintext()
    coefficients(secret.data())[:] = _unpack(key.secret, _WIDTHS)
    sealapi.Decryptor(_context(), secret).decrypt(_ciphertext(gene, form), plain)
    if gene.wide:
        return np.array(sealapi.CKKSEncoder(_context()).decode_complex(plain)).view(np.float64)
    (fixed,) = seal.transform(coefficients(plain).copy(), inverse=True).view(np.int64)
    values: Floats = np.where(fixed > MODULUS // 2, fixed - MODULUS, fixed) / 2.0**39
    return values * key.info.max_weight
