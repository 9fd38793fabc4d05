"""From a user's matrix of real weights to a recipe of integer ones."""

import numpy as np
from numpy.typing import ArrayLike

from fedga_secure.arrays import Floats, Integers
from fedga_secure.errors import ConfigError
from fedga_secure.recipe import FINE_BUDGET, Blend, Recipe, check_rows


def closest_fractions(row: Floats) -> Integers:
    """Return numerators over the denominator that fits `row` best, so that 1/3 is exact."""
    largest = int((FINE_BUDGET - len(row) / 2) / np.abs(row).sum())
    distinct, inverse, counts = np.unique(row, return_inverse=True, return_counts=True)
    tries = min(largest // 2, 200_000 // len(distinct))
    numerators = np.rint(np.arange(largest, largest - tries, -1)[:, None] * distinct)
    errors = np.abs(numerators / (numerators @ counts)[:, None] - distinct) @ counts
    best: Integers = numerators[errors.argmin(), inverse].astype(np.int64)
    return best


def as_integers(weights: ArrayLike, uploads: int) -> Integers:
    """Check a user's children x uploads matrix, and return it within the fine budget."""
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
    """Return the recipe for a children x uploads matrix. Buffers follow a row's positive part."""
    # Uploads that have the same weight in every child need only be added up once.
    columns, places = np.unique(weights, axis=1, return_inverse=True)
    groups = [np.flatnonzero(places == place).tolist() for place in range(columns.shape[1])]
    return Recipe(groups, [Blend(row[None], row.clip(min=0)) for row in columns])
