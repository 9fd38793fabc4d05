"""The number of each class, and the code of each category."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh64_intdigest

from fedga_secure.data import cells
from fedga_secure.data.table import Column

UNLISTED = -1


def places(column: Column, listed: Sequence[str]) -> NDArray[np.intp]:
    """Return, for each of the column's different cells, its place in the list, or `UNLISTED`.

    A cell with a value label is found by the label, or else by the value behind it.
    """
    by_key = {cells.key(value): place for place, value in enumerate(listed)}
    by_truth = {}
    if cells.are_answers(by_key):
        by_truth = {cells.truth(key): place for key, place in by_key.items()}
        by_truth.pop(None, None)
    found = [by_key.get(key, by_truth.get(cells.truth(key), UNLISTED)) for key in column.keys]
    for place, value in column.labelled.items():
        if found[place] == UNLISTED:
            found[place] = by_key.get(cells.key(value), UNLISTED)
    return np.array(found)


def codes(column: Column, listed: Sequence[str], count: int) -> NDArray[np.int32]:
    """Return one of `count` codes for each different cell, as `Schema.codes` describes them."""
    found = places(column, listed) + 1
    first_bucket = len(listed) + 1
    for place in np.flatnonzero(found == 0).tolist():
        key = column.keys[place]
        if not cells.is_missing(key):
            found[place] = first_bucket + xxh64_intdigest(key.encode()) % (count - first_bucket)
    return found.astype(np.int32)
