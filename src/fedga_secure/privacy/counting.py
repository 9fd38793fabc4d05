"""Noisy counts as a tally, and reading their sums."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from fedga_secure.analyses.tallies import Sums, Tally
from fedga_secure.arrays import Floats
from fedga_secure.disclosure import mechanism

_BITS = 39


def tally(histograms: Sequence[mechanism.Histogram], people: int, noise: float) -> Tally:
    """`people` is the public head count, which travels with the noise's variance."""
    counts = mechanism.noisy_counts(histograms, noise) if histograms else np.empty(0)
    variance = noise**2 * len(histograms)
    numbers = np.clip([people, math.ceil(variance), *counts], 1 - 2**_BITS, 2**_BITS - 1)
    return Tally(numbers.astype(np.int64).tolist(), _BITS)


class Counts(NamedTuple):
    """Over all sites."""

    people: int
    noise: float  # its standard deviation in each cell
    cells: Floats

    @classmethod
    def of(cls, sums: Sums) -> Self:
        return cls(sums[0], math.sqrt(max(1, sums[1])), np.array(sums[2:], np.float64))
