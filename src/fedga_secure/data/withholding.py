"""The rule for small counts, applied to the rows that a site is about to train on.

It changes the rows and not the gradients, so it holds for any model and any optimiser: what the
model never sees cannot show in a hidden layer, or in a difference between weights.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedga_secure.arrays import Floats, Indices
from fedga_secure.data.rows import Rows
from fedga_secure.disclosure.coarsening import (
    are_enough,
    coarse_codes,
    coarse_numbers,
    is_shared,
    neighbours,
)


def without_rare_values(
    rows: Rows, min_people: int, random: np.random.Generator, *, has_classes: bool
) -> Rows | None:
    """Return the rows such that each value of each column is shared by `min_people` people.

    The rows must have the model's codes, and NaN for whatever it reads as missing. The result is
    None if they have too few people to train on at all.
    """
    people = rows.persons
    is_usual = np.ones(len(rows), bool)
    if has_classes:
        is_usual = is_shared(rows.y, people, min_people)[rows.y]
    if not are_enough(is_usual, people, min_people):
        return None

    usual = rows.take(np.flatnonzero(is_usual))
    numbers, codes = usual.numbers, usual.codes.copy()
    people_shown = usual.persons
    if numbers.ndim == 2:  # an image has no columns
        numbers = numbers.astype(np.float64)
        for column in numbers.T:
            column[:] = coarse_numbers(column, people_shown, min_people)
    for column in codes.T:
        column[:] = coarse_codes(column, people_shown, min_people)
    rows = replace(
        rows,
        numbers=_with_stand_ins(numbers, is_usual, random),
        codes=_with_stand_ins(codes, is_usual, random),
    )

    if has_classes:
        return rows
    if rows.events is None:
        return replace(rows, y=_shared_means(rows.y, people, min_people))
    # Cox's gradient is made of the rows with an event.
    return replace(rows, events=rows.events & are_enough(rows.events, people, min_people))


def _with_stand_ins(
    usual: NDArray[Any], is_usual: NDArray[np.bool_], random: np.random.Generator
) -> NDArray[Any]:
    """Fill the rows of rare classes, each cell from another of the usual rows.

    A rare class's weights would be its people's own values. Leaving those people out would make
    the class look rarer than it is, so they keep their class and get values that are nobody's.
    """
    if is_usual.all():
        return usual
    filled = np.empty((len(is_usual), *usual.shape[1:]), usual.dtype)
    filled[is_usual] = usual
    donors = random.integers(len(usual), size=filled[~is_usual].shape)
    filled[~is_usual] = np.take_along_axis(usual, donors, axis=0)
    return filled


def _shared_means(quantities: Floats, people: Indices | None, min_people: int) -> Floats:
    """An extreme target would make most of a gradient. A mean spreads it, and keeps the total."""
    runs = neighbours(quantities, people, min_people)
    return (np.bincount(runs, quantities) / np.bincount(runs))[runs]
