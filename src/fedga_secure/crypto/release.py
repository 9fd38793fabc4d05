"""Noise for a model that may leave the key's holders.

A CKKS ciphertext and its exact decryption give away the key (Li and Micciancio, 2021). So no exact
decryption may be ruled out by what is published: the noise has 53 bits, is added in float64, and
the result is rounded to a grid that the noise fills. Casting to the model's type can then show no
more.
"""

import math
import os

import numpy as np

from fedga_secure.arrays import Floats
from fedga_secure.crypto import streams

_GRID_BITS = 8  # the grid is at least 2^8 times finer than the noise


def sigma(max_weight: float, rounds: int) -> float:
    """Return a size above the error that these rounds leave in a weight that never trains."""
    return max(1e-6, 2e-7 * math.sqrt(rounds)) * max_weight / 64


def grid(sigma: float) -> float:
    """Return the power of two to whose multiples a value with noise of `sigma` is rounded."""
    return math.ldexp(1, math.floor(math.log2(sigma)) - _GRID_BITS)


def blurred(rows: Floats, sigma: float) -> Floats:
    """Return the rows with fresh noise of `sigma`, rounded to its grid."""
    step = grid(sigma)
    noisy = streams.normal(os.urandom(32), range(len(rows)))[:, : rows.shape[1]] * (sigma / step)
    noisy += rows * (1 / step)
    np.rint(noisy, out=noisy)
    noisy *= step
    return noisy
