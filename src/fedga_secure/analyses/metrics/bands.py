"""Cutting the scale of predictions into bands that each hold several people.

Sites first count their predictions on a fine grid, with no outcome attached. Outcomes are counted
only by band. A fine count by outcome would let a site that knows someone's inputs look that
person's outcome up.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedga_secure.analyses.metrics.predictions import People
from fedga_secure.analyses.metrics.results import FEWEST
from fedga_secure.analyses.sums import Analysis
from fedga_secure.analyses.tallies import BLUR
from fedga_secure.arrays import Floats

CELLS = 512
_REACH = 4.0  # asinh of 27 standard deviations: cells are finest near the mean
_PERSON = 1 << 12  # in fixed point


@dataclass(frozen=True)
class Bands:
    scores: Floats  # of this site's rows
    edges: Floats  # each cell's lowest score, rising
    in_cell: Floats  # people, at all sites
    firsts: NDArray[np.intp]  # each band's first cell

    @property
    def starts(self) -> Floats:
        """Each band's lowest score."""
        return self.edges[self.firsts]

    @cached_property
    def people(self) -> Floats:
        return np.add.reduceat(self.in_cell, self.firsts)

    @cached_property
    def of(self) -> NDArray[np.intp]:
        """The band of each of this site's rows."""
        return _places(self.firsts, self._cell)

    @property
    def lower(self) -> Floats:
        """For each row, the part of its band that scores less."""
        before = np.cumsum(self.in_cell) - self.in_cell
        return self._part(before[self._cell] - before[self.firsts[self.of]])

    @property
    def tied(self) -> Floats:
        """And the part that scores the same, the row included."""
        return self._part(self.in_cell[self._cell])

    @cached_property
    def _cell(self) -> NDArray[np.intp]:
        return _places(self.edges, self.scores)

    def _part(self, people: Floats) -> Floats:
        part: Floats = people / self.people[self.of].clip(1 / _PERSON)
        return part

    def is_inner(self, score: float) -> bool:
        """It lies in neither the lowest band nor the highest."""
        return 0 < int(_places(self.starts, score)) < len(self.starts) - 1

    def cut_at(self, score: float) -> "Bands":
        """With a band that starts at this score, for outcomes that are also counted from there.

        The two pieces of the band that held it may be one person each, so they join its neighbours.
        """
        cell = int(_places(self.edges, score))
        in_cell = np.insert(self.in_cell, cell, self.in_cell[cell])
        in_cell[cell : cell + 2] *= (0, 1) if self.edges[cell] == score else (0.5, 0.5)
        below, above = self.firsts[self.firsts <= cell], self.firsts[self.firsts > cell]
        firsts = np.array([0, *below[1:-1], cell + 1, *above[1:] + 1])
        return Bands(self.scores, np.insert(self.edges, cell + 1, score), in_cell, firsts)

    def count(self, rows: NDArray[np.bool_]) -> NDArray[np.intp]:
        return np.bincount(self.of[rows], minlength=len(self.starts))

    def total(self, values: NDArray[Any]) -> Floats:
        return np.bincount(self.of, values, len(self.starts)).astype(float)


def runs(people: Floats, fewest: float, most: int) -> NDArray[np.intp]:
    """Where runs of neighbours start: up to `most` runs, each of at least `fewest` people.

    They are cut from the top, where precision matters most, and the lowest takes what is left.
    """
    above = np.concatenate([[0], np.cumsum(people[::-1])])
    share, cuts = above[-1] / most, [0]
    while True:
        wanted = max(above[cuts[-1]] + fewest, len(cuts) * share)
        cut = int(np.searchsorted(above, wanted - 1e-9))
        if cut >= len(people) or above[-1] - above[cut] < fewest - 1e-9:
            return np.array([0, *(len(people) - each for each in cuts[:0:-1])])
        cuts.append(cut)


def pooled_bands(
    scores: Floats,
    people: People,
    fewest: int,
    most: int = CELLS,
    *,
    alone: bool,
    cells: int = CELLS,
) -> Analysis[Bands]:
    """In three stages: where the scores lie, how many lie in each cell, and which bands to join."""
    edges = yield from _grid(scores, cells)
    own = (np.bincount(_places(edges, scores), people.shares, cells) * _PERSON).astype(np.int64)
    (counted,) = yield [own]

    in_cell = counted / _PERSON
    if alone:
        firsts = runs(in_cell, fewest, most)
    else:
        firsts = yield from _hiding(runs(in_cell, max(fewest, 2 * FEWEST), most), counted - own)
    return Bands(scores, edges, in_cell, firsts)


def _grid(scores: Floats, cells: int) -> Analysis[Floats]:
    """Each cell's lower edge. Round numbers place them, so that a repeated run has the same."""
    (moments,) = yield [np.array([len(scores), scores.sum(), scores @ scores])]
    mean, mean_square = moments[1:] / max(1, moments[0])
    variance = max(mean_square - mean**2, 10 * BLUR * mean_square, 1e-12)
    spread = 2 ** (round(math.log2(variance)) / 2)
    edges: Floats = spread * (round(mean / spread) + np.sinh(np.linspace(-_REACH, _REACH, cells)))
    edges[abs(edges).argmin()] = 0  # even odds, the usual threshold
    edges[0] = -np.inf
    return edges


def _hiding(starts: NDArray[np.intp], elsewhere: NDArray[np.int64]) -> Analysis[NDArray[np.intp]]:
    """Joins bands until each holds FEWEST people besides those of any one site.

    A site says by how much the others fall short of that. Bands of twice FEWEST leave room for only
    one site to say so, and the sum does not tell which.
    """
    wanted = FEWEST * _PERSON
    (short,) = yield [(wanted - np.add.reduceat(elsewhere, starts)).clip(0)]
    return starts[runs((wanted - short).clip(0) / _PERSON, FEWEST, len(starts))]


def own_bands(scores: Floats, people: People) -> Bands:
    """A band for each score, for a party whose counts stay with it."""
    edges, cell = np.unique(scores, return_inverse=True)
    in_cell = np.bincount(cell, people.shares).astype(float)
    return Bands(scores, edges, in_cell, np.arange(len(edges)))


def _places(starts: NDArray[Any], values: ArrayLike) -> NDArray[np.intp]:
    return np.asarray(np.searchsorted(starts, values, side="right") - 1)
