"""Counting people over all sites, exactly or with noise.

An analysis that only counts is the same code with and without differential privacy. It is given a
`Counting`, and reads from the answer how much noise there is to allow for.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from fedga_secure.analyses.sums import Analysis
from fedga_secure.arrays import Floats, Indices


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
        """Sum the histograms as they are."""
        sums = yield [_exact(histogram) for histogram in histograms]
        return Counts([each.astype(np.float64) for each in sums], noise=0.0)


def _exact(histogram: Histogram) -> Floats | Indices:
    size, cells, weights = histogram
    is_counted = cells >= 0
    if isinstance(weights, np.ndarray):
        return np.bincount(cells[is_counted], weights[is_counted], size).astype(np.float64)
    counts = np.bincount(cells[is_counted], minlength=size)
    return counts if weights == 1 else counts.astype(np.float64) * weights
