"""The integer arithmetic that evolution asks for and a scheme carries out.

Uploads are first added up in groups. Each child is then an integer combination of those sums and of
sums kept from the round before. The receiver divides by the child's total weight, so its real
weights add up to exactly 1, and every scheme uses the very same ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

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
        """Return the same child, from sums that are only these shares of a whole model."""
        if (shares == 1).all():
            return self
        weights = np.rint(self.weights / shares).astype(np.int64)
        averages = quantise(self.averages / shares, AVERAGE_BUDGET)
        return replace(self, weights=weights, averages=averages, shares=shares)

    def cut(self, genes: range) -> "Blend":
        """Return the part that concerns these genes. Past the weight genes, any row will do."""

        def part(rows: NDArray[Any]) -> NDArray[Any]:
            return rows if len(rows) == 1 else rows.take(genes, axis=0, mode="clip")

        return replace(self, weights=part(self.weights), noise=part(self.noise))


@dataclass(frozen=True)
class Recipe:
    """Which models the server adds up, and which children it makes of the sums."""

    groups: Sequence[Sequence[int]]  # the pool: for each sum, the models that go into it
    children: Sequence[Blend]


# For a tally, which fills the range and so has no room to be multiplied.
TIMES_ONE = Blend(np.ones((1, 1), np.int64), np.ones(1, np.int64))


def max_noise(max_weight: float) -> float:
    """Return the largest mutation for which the budget leaves room."""
    return min(0.1, max_weight / 64)


def check_rows(rows: Floats) -> None:
    """Refuse rows of weights unless each is finite, sums to 1 and cannot overflow."""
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
    """Return integer weights in the rows' proportions, as fine as the budget allows."""
    room = budget - rows.shape[-1] / 2  # rounding adds at most a half to each
    return np.array(np.rint(rows * (room / np.abs(rows).sum(-1, keepdims=True))), np.int64)


def averaging(shares: Floats) -> Blend:
    """Return the child that is this weighted mean, with neither momentum nor mutation."""
    return Blend(quantise(shares[None], BUDGET), quantise(shares.clip(0), AVERAGE_BUDGET))
