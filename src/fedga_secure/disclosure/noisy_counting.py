"""Counting under differential privacy."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fedga_secure.analyses.sums import Analysis, Deferred
from fedga_secure.arrays import Integers
from fedga_secure.disclosure.counting import Counts, Histogram

_MOST = 2**37  # a noisy count is cut off here, to fit a tally


@dataclass(frozen=True)
class NoisyCounting:
    """With Gaussian noise, which is paid for and drawn only if the counts are really sent."""

    spend: Callable[[float], float]  # charges a share of the allowance, and gives the noise bought
    is_exact = False

    def count(self, histograms: Sequence[Histogram], share: float = 1.0) -> Analysis[Counts]:
        """Sum the histograms, each site having added its own noise."""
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
