"""Whose each row is, and dividing people so that nobody's lot depends on anyone else's data.

A stratified split moves other people when one label changes, and a split by position does when the
file is sorted. Here a hash of a person's own rows decides.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from xxhash import xxh64_intdigest

from fedga_secure.arrays import Floats, Indices, Labels
from fedga_secure.data.rows import Rows
from fedga_secure.disclosure.mechanism import uniform
from fedga_secure.learning import splits


class People:
    def __init__(self, rows: int, groups: Labels | None = None) -> None:
        whose = splits.units(rows, groups)
        self._rows, self._counts = np.argsort(whose, kind="stable"), np.bincount(whose)
        self._starts = self._counts.cumsum() - self._counts

    def __len__(self) -> int:
        return len(self._counts)

    def one_row_each(self, people: Indices | slice = slice(None)) -> Indices:
        """Drawn anew each time. So a person weighs the same, however many rows they have."""
        counts = self._counts[people]
        places = (uniform(len(counts)).numpy() * counts).astype(np.intp)
        return np.asarray(self._rows[self._starts[people] + np.minimum(places, counts - 1)])


@dataclass(frozen=True)
class Part(Rows):
    """A site's training or test rows."""

    # Its share of the public head count. The true number would tell of the hashes.
    expected: int = 0


def lots(rows: Rows, occasion: str) -> Floats:
    """For each row, its person's number from 0 to 1. Look-alikes get one each, in any order."""
    whose, marks = splits.units(len(rows), rows.groups), Counter[int]()
    numbers = np.where(np.isnan(rows.numbers), np.nan, rows.numbers + 0)  # one NaN, and one zero
    for person, *cells in zip(whose.tolist(), numbers, rows.codes, rows.y, strict=True):
        marks[person] += xxh64_intdigest(b"".join(each.tobytes() for each in cells))
    seen, drawn = Counter[int](), np.empty(len(marks))
    for person, mark in marks.items():
        seen[mark] += 1
        drawn[person] = (xxh64_intdigest(f"{occasion} {mark} {seen[mark]}".encode()) >> 12) / 2**52
    return drawn[whose]
