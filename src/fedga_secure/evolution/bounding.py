"""Bounding each site's influence, and auditing the bound.

An update is an upload less the round's first candidate. Every site has the very same one, whatever
it went on to train from, so the members' updates add up to their group's exactly.

In the audit, each member says how far its update goes along its group's, and every site says how
long each group's is. All of it is measured on folds (`crypto/folds.py`), in whole units.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

UNITS = 500  # in the bound, unless encryption's error is coarser
SLACK = 4  # units that rounding and that error may cost an honest group
# A fold keeps a squared length only on average. So a site may claim twice the bound's square in
# each round, and overdraw by this much in all: an honest one does with a chance under 1e-8.
ALLOWANCE, OVERDRAFT = 2, 50


@dataclass(frozen=True)
class Bound:
    """The longest that an update may be, and the `error` below which nothing is measured."""

    length: float
    error: float

    @classmethod
    def of_group(cls, length: float, error: float, share: float) -> "Bound":
        """Return the bound for a group whose mean was scaled by `share`, unlike its error."""
        return cls(length, error / share)

    @property
    def unit(self) -> float:
        """The step in which lengths are reported."""
        return max(self.length / UNITS, self.error)

    def scale(self, length: float) -> float:
        """Return what an update is multiplied by: the less, the further it is over the bound."""
        return (self.length / length) ** 2 if length > self.length else 1.0

    def overdrawn(self, before: float, claim: float) -> float:
        """Return a site's overdraft after another claim, which is in units."""
        return max(0, before + (claim / (self.length / self.unit + SLACK)) ** 2 - ALLOWANCE)


def error(weights: int, max_weight: float) -> float:
    """Return a length that no scheme's error reaches. Anything finer would tell of the key."""
    return math.sqrt(max(1, weights)) * max_weight * 2.0**-26


def median(values: Sequence[float], weights: Sequence[float]) -> float:
    """Return the weighted median, so that a site with most of the data sets its own pace."""
    order = np.argsort(values)
    below = np.cumsum(np.take(weights, order))
    return values[int(order[np.searchsorted(below, below[-1] / 2)])]


def claims_of(
    weights: Mapping[str, int], claims: Mapping[str, int], length: float
) -> dict[str, float]:
    """Return each member's claim, or none if they do not add up to their group's length.

    Those who did not answer are taken to claim what is missing.
    """
    total = sum(weights.values())
    missing = length - sum(weights[name] * claims.get(name, 0) for name in weights) / total
    silent = sum(weight for name, weight in weights.items() if name not in claims) / total
    if not silent and abs(missing) > SLACK:
        return {}
    beyond_doubt = max(0, abs(missing) - SLACK)
    return {n: claims[n] if n in claims else beyond_doubt / silent for n in weights}


def agreed(lengths: Sequence[int], asked: int) -> int | None:
    """Return the length that most of those asked report, give or take rounding, or None."""
    if not lengths:
        return None
    middle = sorted(lengths)[len(lengths) // 2]
    agreeing = sum(abs(each - middle) <= 1 for each in lengths)
    return middle if 2 * agreeing > asked else None
