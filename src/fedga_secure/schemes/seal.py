"""Moving coefficients into and out of Microsoft SEAL.

Of the bytes that others send, SEAL's parser sees only a seed, behind a header written here.
"""

import ctypes
import os
import struct
import tempfile
import threading
import weakref
from functools import cache
from typing import Any

import numpy as np
import tenseal
from numpy.typing import NDArray
from tenseal import sealapi

from fedga_secure.errors import ConfigError
from fedga_secure.storage import Buffer

Words = NDArray[np.uint64]

DEGREE = 4096
MODULI = (72057594037641217, 17179754497, 40961)  # 56 + 34 + 16 = 106 bits
SEED_SIZE = 64
_HEADER_SIZE = 16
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


# The bindings give coefficients only as Python lists or compressed files, and either costs more
# than the arithmetic. So they are viewed in place: a pybind11 object begins with the address of its
# C++ object, and SEAL's array is a pool handle (two words), capacity, size and data address.


def _address(wrapper: Any) -> int:
    return ctypes.c_size_t.from_address(id(wrapper) + object.__basicsize__).value


def _view(owner: Any, array: int, rows: int) -> Words:
    size, data = (ctypes.c_size_t * 2).from_address(array + 24)
    if size != rows * DEGREE:
        raise ConfigError(f"this build of tenseal {tenseal.__version__} is not supported")
    memory: Any = (ctypes.c_uint64 * size).from_address(data)
    memory.owner = owner
    return np.ndarray((rows, DEGREE), np.uint64, memory)


def coefficients(item: Any, rows: int) -> Words:
    """A writable view of a plaintext or ciphertext, with a row for each polynomial and modulus.

    It is valid until SEAL next writes to the item.
    """
    return _view(item, _address(item) + _array_offset(item.__class__), rows)


@cache
def _array_offset(kind: type) -> int:
    item = kind()
    return _address(item.dyn_array()) - _address(item)


def seeded_parts(seeded: Any, moduli: int) -> tuple[Words, bytes]:
    """The first polynomial of a seeded ciphertext, and the seed that stands for the second."""
    rows = _view(seeded, _address(seeded) + _array_offset(sealapi.Ciphertext), 2 * moduli)
    expected = b"\xff" * 8 + _framed(_BLAKE2XB + bytes(SEED_SIZE))[:-SEED_SIZE]
    stored = rows[moduli, :16].tobytes()
    if stored[:11] != expected[:11] or stored[16 : len(expected)] != expected[16:]:
        raise ConfigError(f"this build of tenseal {tenseal.__version__} is not supported")
    return rows[:moduli], stored[len(expected) :][:SEED_SIZE]


def _framed(body: bytes) -> bytes:
    return (
        struct.pack("<HBBBBHQ", 0xA15E, _HEADER_SIZE, 4, 3, 0, 0, _HEADER_SIZE + len(body)) + body
    )


def _empty_ciphertext(moduli: int, scale: float, ntt: bool, seeded: bool) -> bytes:
    """In SEAL's format; if seeded, it ends with the seed."""
    count = (1 if seeded else 2) * moduli * DEGREE
    fields = struct.pack("<4Q?QQQdQ", *level(moduli), ntt, 2, DEGREE, moduli, scale, 1)
    array = _framed(struct.pack("<Q", count) + np.ones(count, "<u8").tobytes())
    return _framed(fields + array + _framed(_BLAKE2XB + bytes(SEED_SIZE)) * seeded)


class _Scratch:
    """One thread's reusable objects. SEAL loads by path only; the file never carries a key."""

    def __init__(self) -> None:
        if hasattr(os, "memfd_create"):
            descriptor = os.memfd_create("fedga")
            self._path = f"/proc/self/fd/{descriptor}"
        else:
            descriptor, self._path = tempfile.mkstemp(prefix="fedga-")
            weakref.finalize(self, os.unlink, self._path)
        self._file = os.fdopen(descriptor, "r+b", buffering=0)
        weakref.finalize(self, self._file.close)
        self.owner = os.getpid()
        self._evaluator, self._result = sealapi.Evaluator(context()), sealapi.Ciphertext()
        self._holds: tuple[object, ...] = ()
        self._carriers = [self.ciphertext(1, 1.0, ntt=ntt) for ntt in (False, True)]
        self.cipher = self.ciphertext(1, 1.0)

    def ciphertext(self, moduli: int, scale: float, seed: Buffer = b"", *, ntt: bool = True) -> Any:
        """A ciphertext to fill in. Given a seed, SEAL expands it into the second polynomial."""
        if self._holds != (kind := (moduli, scale, ntt, bool(seed))):
            self._file.seek(0)
            self._file.write(_empty_ciphertext(*kind))
            self._holds = kind
        if seed:
            self._file.seek(-SEED_SIZE, os.SEEK_CUR)
            self._file.write(seed)
        cipher = sealapi.Ciphertext()
        cipher.load(context(), self._path)
        return cipher

    def transform(self, *polynomials: Words, inverse: bool = False) -> Words:
        """The NTT of one or two, valid until the next call. SEAL has it for ciphertexts alone."""
        carrier, evaluator = self._carriers[inverse], self._evaluator
        rows = coefficients(carrier, 2)
        rows[0] = polynomials[0]
        rows[1] = polynomials[1] if polynomials[1:] else 1  # SEAL refuses zero here
        apply = evaluator.transform_from_ntt if inverse else evaluator.transform_to_ntt
        apply(carrier, self._result)
        return coefficients(self._result, 2)[: len(polynomials)]


_local = threading.local()


def scratch() -> _Scratch:
    found: _Scratch | None = getattr(_local, "scratch", None)
    if found is None or found.owner != os.getpid():  # a fork must not share the file
        found = _local.scratch = _Scratch()
    return found


def new_secret_key() -> Words:
    key = sealapi.KeyGenerator(context()).secret_key()
    return coefficients(key.data(), len(MODULI)).copy()


def load_secret_key(rows: Words) -> Any:
    """A new key object serves as the container, so the key never touches a file."""
    key = sealapi.KeyGenerator(context()).secret_key()
    coefficients(key.data(), len(MODULI))[:] = rows
    return key
