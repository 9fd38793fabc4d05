"""Moving coefficients into and out of Microsoft SEAL.

SEAL's parser only ever sees headers written here, around coefficients that were checked first.
"""

import os
import struct
import tempfile
import threading
import weakref
from functools import cache
from typing import Any

import numpy as np
import tenseal
import zstandard
from numpy.typing import NDArray
from tenseal import sealapi

Words = NDArray[np.uint64]

DEGREE = 4096
MODULI = (72057594037641217, 17179754497, 40961)  # 56 + 34 + 16 = 106 bits
SEED_SIZE = 64
_HEADER_SIZE = 16
_COEFFICIENTS_AT = 97  # in a saved ciphertext: its fields, then an array's header and length
_BLAKE2XB = b"\x01"


@cache
def context() -> Any:
    parameters = sealapi.EncryptionParameters(sealapi.SCHEME_TYPE.CKKS)
    parameters.set_poly_modulus_degree(DEGREE)
    parameters.set_coeff_modulus([sealapi.Modulus(modulus) for modulus in MODULI])
    return sealapi.SEALContext(parameters, True, sealapi.SEC_LEVEL_TYPE.TC128)


@cache
def level(moduli: int) -> list[int]:
    """SEAL's name for the parameters that use the first so many moduli."""
    seal = context()
    return list((seal.last_parms_id, seal.first_parms_id, seal.key_parms_id)[moduli - 1]())


def _header(size: int) -> bytes:
    return struct.pack("<HBBBBHQ", 0xA15E, _HEADER_SIZE, 4, 3, 0, 0, _HEADER_SIZE + size)


def _framed(body: bytes) -> bytes:
    return _header(len(body)) + body


def _array_header(count: int) -> bytes:
    return _header(8 + 8 * count) + struct.pack("<Q", count)


class _Scratch:
    """SEAL saves and loads by path only. This file carries ciphertexts, never a key."""

    def __init__(self) -> None:
        if hasattr(os, "memfd_create"):
            descriptor = os.memfd_create("fedga")
            self.path = f"/proc/self/fd/{descriptor}"
        else:
            descriptor, self.path = tempfile.mkstemp(prefix="fedga-")
            weakref.finalize(self, os.unlink, self.path)
        self.file = os.fdopen(descriptor, "r+b", buffering=0)
        weakref.finalize(self, self.file.close)
        self.unzip = zstandard.ZstdDecompressor().decompress
        self.owner = os.getpid()


_local = threading.local()


def _scratch() -> _Scratch:
    scratch: _Scratch | None = getattr(_local, "scratch", None)
    if scratch is None or scratch.owner != os.getpid():  # a fork must not share the file
        scratch = _local.scratch = _Scratch()
    return scratch


def export(cipher: Any, polynomials: int, moduli: int) -> tuple[Words, bytes]:
    """A ciphertext's coefficients, one row per polynomial and modulus, and its seed if seeded."""
    scratch = _scratch()
    cipher.save(scratch.path)
    scratch.file.seek(_HEADER_SIZE)
    body = scratch.unzip(scratch.file.read(1 << 18))
    words = np.frombuffer(body, "<u8", polynomials * moduli * DEGREE, _COEFFICIENTS_AT)
    return words.reshape(-1, DEGREE), body[-SEED_SIZE:]


def build(rows: Words, moduli: int, scale: float, *, ntt: bool, seed: bytes | None) -> Any:
    """The inverse of `export`. Given a seed, SEAL expands it into the second polynomial."""
    fields = struct.pack("<4Q?QQQdQ", *level(moduli), ntt, 2, DEGREE, moduli, scale, 1)
    tail = _framed(_BLAKE2XB + seed) if seed else b""
    head = fields + _array_header(rows.size)
    scratch = _scratch()
    scratch.file.seek(0)
    scratch.file.write(
        b"".join([_header(len(head) + rows.nbytes + len(tail)), head, rows.data, tail])
    )
    cipher = sealapi.Ciphertext()
    cipher.load(context(), scratch.path)
    return cipher


def new_secret_key() -> Words:
    generator = sealapi.KeyGenerator(context())
    key = generator.secret_key()
    words = key.data()
    return np.array([words[i] for i in range(len(MODULI) * DEGREE)], "<u8").reshape(-1, DEGREE)


def load_secret_key(rows: Words) -> Any:
    """TenSEAL's context is the one way to load a key from memory, and so to keep it off disk."""
    parameters = struct.pack("<BQQ", 2, DEGREE, len(MODULI))  # 2 is CKKS
    parameters += b"".join(_framed(struct.pack("<Q", modulus)) for modulus in (*MODULI, 0))
    key = struct.pack("<4QQd", *level(len(MODULI)), rows.size, 1.0)
    key = _framed(key + _array_header(rows.size) + rows.tobytes())
    symmetric = b"\x20\x01"
    message = _field(1, _framed(parameters)) + _field(3, _field(1, key)) + symmetric
    return tenseal.context_from(message, n_threads=1).secret_key().data


def _field(number: int, data: bytes) -> bytes:
    """A protobuf bytes field, its length as a three-byte varint."""
    size = len(data)
    return bytes([number << 3 | 2, size & 127 | 128, size >> 7 & 127 | 128, size >> 14]) + data
