"""A model's predictions for one site's rows, beside the truth."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedga_secure.arrays import Flags, Floats


class People:
    """Whose each row is. Different people count as independent, and one person's rows do not."""

    def __init__(self, rows: int, identifiers: NDArray[Any] | None = None) -> None:
        self._of = (
            np.arange(rows)
            if identifiers is None
            else np.unique(identifiers, return_inverse=True)[1]
        )
        self.count = int(self._of.max(initial=-1)) + 1

    def totals(self, values: NDArray[Any]) -> Floats:
        return np.bincount(self._of, values, self.count).astype(float)

    @cached_property
    def shares(self) -> Floats:
        """The part of a person that each row is. Rows that sum to k belong to at least k people."""
        return 1 / np.bincount(self._of)[self._of]


@dataclass(frozen=True)
class Predictions:
    truth: NDArray[Any]  # class numbers, quantities, or times
    predicted: Floats  # a probability for each class, quantities, or log risks
    identifiers: NDArray[Any] | None = None  # where a person can have several rows
    events: Flags | None = None  # whether each time ended in the event

    def __len__(self) -> int:
        return len(self.truth)

    @cached_property
    def people(self) -> People:
        return People(len(self), self.identifiers)

    def take(self, at: NDArray[np.intp]) -> "Predictions":
        identifiers, events = (
            None if each is None else each[at] for each in (self.identifiers, self.events)
        )
        return Predictions(self.truth[at], self.predicted[at], identifiers, events)
