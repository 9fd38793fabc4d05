"""Drawing one row for each person."""

import numpy as np

from fedga_secure.arrays import Indices, Labels
from fedga_secure.data.partition import Part as Part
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
