"""The integer arithmetic that evolution asks for and a scheme carries out.

Uploads are first added up in groups. Each child is then an integer combination of those sums and of
sums kept from the round before. The receiver divides by the child's total weight, so its real
weights add up to exactly 1, and every scheme uses the very same ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedga_secure.arrays import Floats, Integers
from fedga_secure.errors import ConfigError

MAX_GAIN = 2.8  # the most that a child's absolute real weights may add up to
# The most that its absolute integer weights may: in a run, for buffers in a run, and stand-alone.
BUDGET = 896
AVERAGE_BUDGET = 127
FINE_BUDGET = int(MAX_GAIN * 2**14)


@dataclass(frozen=True)
class Blend:
    """One child, as weights on a pool of sums."""

    weights: Integers  # (genes or 1, pool), for trainable parameters
    averages: Integers  # (pool,), never negative, for buffers
    noise: Floats = field(default_factory=lambda: np.zeros(1))  # (genes or 1,), the mutation's size
    seed: int = 0  # and its direction
    # (pool,), how much of a whole model each sum is, where groups dropped out or share a parent
    shares: Floats | float = 1.0

    @property
    def totals(self) -> Floats:
        """For each gene, what the receiver divides the weights by."""
        totals: Floats = (self.weights * self.shares).sum(1, dtype=np.float64)
        return totals

    @property
    def averages_total(self) -> float:
        """What the receiver divides the buffers by."""
        return float((self.averages * self.shares).sum())

    def on_shares(self, shares: Floats) -> "Blend":
        """The same child, from sums that are only these shares of a whole model."""
        if (shares == 1).all():
            return self
        weights = np.rint(self.weights / shares).astype(np.int64)
        averages = quantise(self.averages / shares, AVERAGE_BUDGET)
        return replace(self, weights=weights, averages=averages, shares=shares)

    def cut(self, genes: range) -> "Blend":
        """The part that concerns a run of genes. Past the weight genes, any row will do."""

        def part(rows: NDArray[Any]) -> NDArray[Any]:
            return rows if len(rows) == 1 else rows.take(genes, axis=0, mode="clip")

        return replace(self, weights=part(self.weights), noise=part(self.noise))


@dataclass(frozen=True)
class Recipe:
    groups: Sequence[Sequence[int]]  # the pool: for each sum, the models that go into it
    children: Sequence[Blend]


def max_noise(max_weight: float) -> float:
    """The largest mutation for which the budget leaves room."""
    return min(0.1, max_weight / 64)


def check_rows(rows: Floats) -> None:
    if not np.isfinite(rows).all():
        raise ConfigError("weights must be finite")
    sums, gain = rows.sum(-1), np.abs(rows).sum(-1).max()
    worst = sums.flat[np.abs(sums - 1).argmax()]
    if abs(worst - 1) > 1e-5:
        raise ConfigError(f"each row of weights must sum to 1, but one sums to {worst:.6g}")
    if gain > MAX_GAIN + 1e-5:
        raise ConfigError(
            f"a row's absolute weights sum to {gain:.3g}; above {MAX_GAIN} ciphertexts overflow"
        )


def quantise(rows: Floats, budget: int) -> Integers:
    """Integer weights in the rows' proportions, as fine as the budget allows."""
    room = budget - rows.shape[-1] / 2  # rounding adds at most a half to each
    return np.array(np.rint(rows * (room / np.abs(rows).sum(-1, keepdims=True))), np.int64)


def averaging(shares: Floats) -> Blend:
    """A child with neither momentum nor mutation."""
    return Blend(quantise(shares[None], BUDGET), quantise(shares.clip(0), AVERAGE_BUDGET))


def closest_fractions(row: Floats) -> Integers:
    """Numerators over the denominator that fits `row` best, so that 1/3 or 0.1 is exact."""
    largest = int((FINE_BUDGET - len(row) / 2) / np.abs(row).sum())
    distinct, inverse, counts = np.unique(row, return_inverse=True, return_counts=True)
    tries = min(largest // 2, 200_000 // len(distinct))
    numerators = np.rint(np.arange(largest, largest - tries, -1)[:, None] * distinct)
    errors = np.abs(numerators / (numerators @ counts)[:, None] - distinct) @ counts
    best: Integers = numerators[errors.argmin(), inverse].astype(np.int64)
    return best


def as_integers(weights: ArrayLike, uploads: int) -> Integers:
    """A user's children x uploads matrix, checked and within the fine budget."""
    try:
        rows = np.asarray(weights, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"weights must be a matrix of numbers: {error}") from None
    if rows.ndim != 2 or rows.shape[1] != uploads or not rows.size:
        raise ConfigError(
            f"weights must have one row per child and {uploads} columns, not shape {rows.shape}"
        )
    check_rows(rows)
    return np.array([closest_fractions(row) for row in rows])


def from_matrix(weights: Integers) -> Recipe:
    """Buffers follow a row's positive part."""
    # Uploads that have the same weight in every child need only be added up once.
    columns, places = np.unique(weights, axis=1, return_inverse=True)
    groups = [np.flatnonzero(places == place).tolist() for place in range(columns.shape[1])]
    return Recipe(groups, [Blend(row[None], row.clip(min=0)) for row in columns])
