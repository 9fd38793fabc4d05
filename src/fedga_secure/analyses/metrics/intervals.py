"""Ratios of sums, and 95% confidence intervals for them.

A variance comes from each person's totals (the sandwich estimator), so it allows for any likeness
among one person's rows. The model counts as fixed: an interval covers the luck of the test rows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, harmonic_mean
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from fedga_secure.analyses.metrics.predictions import People
from fedga_secure.analyses.metrics.results import Estimate
from fedga_secure.analyses.sums import Analysis

_Z = float(ndtri(0.975))
_LAST_DIGIT = 1e-6  # of a published figure


def wilson(share: float, trials: float) -> Estimate:
    pull = _Z**2 / trials
    middle = (share + pull / 2) / (1 + pull)
    half = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return Estimate(value=share, low=max(0, middle - half), high=min(1, middle + half))


def bounded(value: float, variance: float, trials: float) -> Estimate:
    """For a figure from 0 to 1: Wilson's interval, as for a share that had this variance.

    At either end no variance can be seen, and `trials` stands in for it.
    """
    value = min(1, max(0, value))
    spread = value * (1 - value)
    return wilson(value, spread / variance if spread > 1e-6 and variance > 0 else trials)


def over_classes(estimates: Sequence[Estimate]) -> Estimate:
    """The mean of each class's figure against the rest, all with Wilson's intervals.

    A mistake harms two classes' figures, so the classes count as half as many independent ones.
    """
    count = len(estimates)
    trials = count * harmonic_mean(map(_trials, estimates)) / min(2, count)
    return wilson(fmean(each.value for each in estimates), trials)


def _trials(estimate: Estimate) -> float:
    """Those behind a Wilson interval, from its farther limit."""
    limit = estimate.low if estimate.value > 0.5 else estimate.high
    spread, gap = limit * (1 - limit), abs(estimate.value - limit)
    return _Z**2 * max(_LAST_DIGIT, spread) / max(_LAST_DIGIT, gap) ** 2


@dataclass(frozen=True)
class Ratio:
    value: float
    variance: float
    total: float  # the denominator
    people: float  # as many people of equal weight would be as informative (Kish)

    def of_pairs(self) -> "Ratio":
        """Where the sums are over pairs, each counted at both its rows (Hoeffding, 1948)."""
        return replace(self, variance=4 * self.variance)

    def share(self) -> Estimate:
        """Of rows. A person's rows are never taken to say more than independent ones would."""
        independent = self.value * (1 - self.value) / self.total
        return bounded(self.value, max(self.variance, independent), self.people)

    def mean(self) -> Estimate:
        half = self._half_width()
        return Estimate(value=self.value, low=self.value - half, high=self.value + half)

    def error(self) -> Estimate:
        """Errors are positive and skewed, so the interval is symmetric in their logarithm."""
        factor = math.exp(self._half_width() / self.value) if self.value else 1
        return Estimate(value=self.value, low=self.value / factor, high=self.value * factor)

    def _half_width(self) -> float:
        freedom = max(1, self.people - 1)
        return float(stdtrit(freedom, 0.975)) * math.sqrt(self.variance * (freedom + 1) / freedom)


def ratio(people: People, above: NDArray[Any], below: NDArray[Any]) -> Analysis[Ratio | None]:
    """The sum of `above` over the sum of `below`; None if that is zero."""
    a, b = people.totals(above), people.totals(below)
    (sums,) = yield [np.array([a.sum(), b.sum(), a @ a, a @ b, b @ b])]
    numerator, total, aa, ab, bb = sums.tolist()
    if min(total, bb) <= 0:
        return None
    value = numerator / total
    return Ratio(
        value, max(0, aa - 2 * value * ab + value**2 * bb) / total**2, total, total**2 / bb
    )
