"""Counting people over all sites, exactly or with noise.

An analysis that only counts is the same code with and without differential privacy. It is given a
`Counting`, and reads from the answer how much noise there is to allow for.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from fedga_secure.analyses.sums import Analysis, Deferred
from fedga_secure.arrays import Floats, Indices, Integers

_MOST = 2**37  # a noisy count is cut off here, to fit a tally


class Histogram(NamedTuple):
    """One site's people, sorted into cells. Under noise, each entry must be another person."""

    size: int
    cells: Indices  # for each entry, its cell, or -1 for none
    weights: Floats | float = 1.0  # what each entry adds; under noise, cut to between 0 and 1


class Counts(NamedTuple):
    """Histograms summed over all sites."""

    cells: list[Floats]  # for each histogram
    noise: float  # the standard deviation in each cell; 0 if the counts are exact


class Counting(Protocol):
    """A way to count."""

    @property
    def is_exact(self) -> bool: ...

    def count(self, histograms: Sequence[Histogram], share: float = 1.0) -> Analysis[Counts]:
        """One stage. Noise is paid for with this `share` of the analysis's privacy allowance."""


class ExactCounting:
    """Without noise. The analysis must then keep to the rule for small counts."""

    is_exact = True

    def count(self, histograms: Sequence[Histogram], share: float = 1.0) -> Analysis[Counts]:
        sums = yield [_exact(histogram) for histogram in histograms]
        return Counts([each.astype(np.float64) for each in sums], noise=0.0)


@dataclass(frozen=True)
class NoisyCounting:
    """With Gaussian noise, which is paid for and drawn only if the counts are really sent."""

    spend: Callable[[float], float]  # charges a share of the allowance, and gives the noise bought
    is_exact = False

    def count(self, histograms: Sequence[Histogram], share: float = 1.0) -> Analysis[Counts]:
        sizes = [histogram.size for histogram in histograms]
        (sums,) = yield [Deferred(1 + sum(sizes), lambda: self._noisy(histograms, share))]
        variance, cells = sums[0], sums[1:].astype(np.float64)
        return Counts(np.split(cells, np.cumsum(sizes)[:-1]), math.sqrt(max(1, variance)))

    def _noisy(self, histograms: Sequence[Histogram], share: float) -> Integers:
        """The noise's variance, which sites may differ in, and then the counts."""
        from fedga_secure.disclosure import mechanism  # needs the privacy extra

        noise = self.spend(share)
        variance = math.ceil(noise**2 * len(histograms))
        numbers = [variance, *mechanism.noisy_counts(histograms, noise)]
        return np.clip(numbers, -_MOST, _MOST).astype(np.int64)


def _exact(histogram: Histogram) -> Floats | Indices:
    size, cells, weights = histogram
    is_counted = cells >= 0
    if isinstance(weights, np.ndarray):
        return np.bincount(cells[is_counted], weights[is_counted], size).astype(np.float64)
    counts = np.bincount(cells[is_counted], minlength=size)
    return counts if weights == 1 else counts.astype(np.float64) * weights
