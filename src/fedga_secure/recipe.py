"""The integer arithmetic that evolution asks for and a scheme carries out.

Uploads are first added up in groups. Each child is then an integer combination of those sums and of
sums kept from the round before. The receiver divides by the child's total weight, so its real
weights add up to exactly 1, and every scheme uses the very same ones.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedga_secure.errors import ConfigError

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

MAX_GAIN = 2.8  # the most that a child's absolute real weights may add up to
BUDGET = int(MAX_GAIN * 2**14)  # the same for its integer weights; every scheme has room for it


@dataclass(frozen=True)
class Recipe:
    """The pool that children draw on is the groups' sums, followed by the ancestors."""

    groups: list[dict[int, int]]  # for each group, upload index -> weight
    totals: Integers  # (pool,) total weight inside each sum
    weights: Integers  # (children, genes or 1, pool), for trainable parameters
    averages: Integers  # (children, pool), never negative, for buffers
    noise: Floats  # (children, genes or 1), standard deviation of the mutation
    seed: int = 0

    def __post_init__(self) -> None:
        for rows in (self.weights, self.averages):
            if (np.abs(rows) @ self.totals).max() > BUDGET or (rows @ self.totals).min() < 1:
                raise ConfigError("these weights would overflow a ciphertext")

    def cut(self, genes: range) -> "Recipe":
        """The part that concerns a run of genes. Past the weight genes, any row will do."""

        def part(rows: NDArray[Any]) -> NDArray[Any]:
            return rows if rows.shape[1] == 1 else rows.take(genes, axis=1, mode="clip")

        return replace(self, weights=part(self.weights), noise=part(self.noise))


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


def quantise(rows: Floats, totals: Integers) -> Integers:
    """Multipliers for sums of the given total weights, as fine as the budget allows."""
    room = BUDGET - totals.sum() / 2  # rounding adds at most half of each sum
    gain = np.abs(rows).sum(-1, keepdims=True)
    return np.array(np.rint(rows * (room / gain) / totals), np.int64)


def closest_fractions(row: Floats) -> Integers:
    """Numerators over the denominator that fits `row` best, so that 1/3 or 0.1 is exact."""
    largest = int((BUDGET - len(row) / 2) / np.abs(row).sum())
    distinct, inverse, counts = np.unique(row, return_inverse=True, return_counts=True)
    tries = min(largest // 2, 200_000 // len(distinct))
    numerators = np.rint(np.arange(largest, largest - tries, -1)[:, None] * distinct)
    errors = np.abs(numerators / (numerators @ counts)[:, None] - distinct) @ counts
    best: Integers = numerators[errors.argmin(), inverse].astype(np.int64)
    return best


def from_matrix(weights: ArrayLike, uploads: int) -> Recipe:
    """The recipe for a children x uploads matrix. Buffers follow its positive part."""
    try:
        rows = np.asarray(weights, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"weights must be a matrix of numbers: {error}") from None
    if rows.ndim != 2 or rows.shape[1] != uploads or not rows.size:
        raise ConfigError(
            f"weights must have one row per child and {uploads} columns, not shape {rows.shape}"
        )
    check_rows(rows)
    exact = np.array([closest_fractions(row) for row in rows])
    # Uploads that have the same weight in every child need only be added up once.
    alike: dict[tuple[int, ...], dict[int, int]] = defaultdict(dict)
    for index, column in enumerate(exact.T.tolist()):
        if any(column):
            alike[tuple(column)][index] = 1
    multipliers = np.array(list(alike)).T
    return Recipe(
        groups=list(alike.values()),
        totals=np.array([len(group) for group in alike.values()]),
        weights=multipliers[:, None, :],
        averages=multipliers.clip(min=0),
        noise=np.zeros((len(rows), 1)),
    )
