"""SEAL's coefficients as numpy arrays, viewed in place.

The bindings give them only as Python lists or compressed files, and either costs more than the
arithmetic. A pybind11 object begins with the address of its C++ object, and SEAL's array is a pool
handle (two words), capacity, size and data address. That layout is tried out before it is trusted.
"""

import ctypes
import os
import struct
import sys
from functools import cache
from typing import Any

import numpy as np
import tenseal

from fedga_secure.crypto.streams import DEGREE, Words
from fedga_secure.errors import ConfigError

TENSEAL_VERSION = "0.3.18"
_SIZE_AT = 24
_layouts: dict[type, int] = {}


def unsupported(why: str) -> ConfigError:
    """Return the error for a build of TenSEAL that cannot be used."""
    return ConfigError(
        f"this build of tenseal {tenseal.__version__} cannot be used: {why}. "
        f"Install tenseal=={TENSEAL_VERSION} on 64-bit CPython"
    )


def coefficients(item: Any) -> Words:
    """Return a writable view of a plaintext or ciphertext: a row per polynomial and modulus.

    It is valid until SEAL next writes to the item.
    """
    if (offset := _layouts.get(type(item))) is None:
        offset = _layouts[type(item)] = _locate(item)
    address = ctypes.c_size_t.from_address(id(item) + object.__basicsize__).value
    size, data = (ctypes.c_size_t * 2).from_address(address + offset)
    memory: Any = (ctypes.c_uint64 * size).from_address(data)
    memory.owner = item
    return np.ndarray((size // DEGREE, DEGREE), np.uint64, memory)


def _locate(item: Any) -> int:
    """Where in such an item the array's size and address lie, confirmed through the bindings."""
    _check_build()
    array = item.dyn_array()
    (own,), (its,) = (_peek(id(each) + object.__basicsize__, 1) for each in (item, array))
    size, data = _peek(its + _SIZE_AT, 2)
    if not 0 <= its - own < 256 or size != array.size() or _peek(data, 2) != (item[0], item[1]):
        raise unsupported("its memory is laid out differently")
    return its - own + _SIZE_AT


@cache
def _check_build() -> None:
    if tenseal.__version__ != TENSEAL_VERSION:
        raise unsupported("it is another version")
    if (sys.implementation.name, sys.byteorder, sys.maxsize) != ("cpython", "little", 2**63 - 1):
        raise unsupported("this is another kind of Python")


def _peek(address: int, count: int) -> tuple[int, ...]:
    """Words at an address. The kernel copies them, so a bad address is an error and no crash."""
    outlet, inlet = os.pipe()
    try:
        os.write(inlet, (ctypes.c_uint64 * count).from_address(address))
        return struct.unpack(f"{count}Q", os.read(outlet, 8 * count))
    except (OSError, ValueError, struct.error):
        raise unsupported("its memory is laid out differently") from None
    finally:
        os.close(outlet)
        os.close(inlet)
