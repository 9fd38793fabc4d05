"""Cutting the scale of predictions into bands that each hold several people.

Sites first count their predictions on a fine grid, with no outcome attached. Outcomes are counted
only by band. A fine count by outcome would let a site that knows someone's inputs look that
person's outcome up.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedga_secure.evaluation.predictions import People
from fedga_secure.evaluation.results import FEWEST
from fedga_secure.evaluation.sums import BLUR, Summing
from fedga_secure.recipe import Floats

CELLS = 512
_REACH = 4.0  # asinh of 27 standard deviations: cells are finest near the mean
_PERSON = 1 << 12  # in fixed point


@dataclass(frozen=True)
class Bands:
    starts: Floats  # each band's lowest score, rising
    people: Floats  # in each band, at all sites
    of: NDArray[np.intp]  # the band of each of this site's rows
    lower: Floats  # for each row, the part of its band that scores less
    tied: Floats  # and the part that scores the same, the row included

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
) -> Summing[Bands]:
    """In three stages: where the scores lie, how many lie in each cell, and which bands to join."""
    edges = yield from _grid(scores, cells)
    cell = np.searchsorted(edges, scores, side="right") - 1
    own = (np.bincount(cell, people.shares, cells) * _PERSON).astype(np.int64)
    (counted,) = yield [own]

    in_cell = counted / _PERSON
    if alone:
        starts = runs(in_cell, fewest, most)
    else:
        starts = yield from _hiding(runs(in_cell, max(fewest, 2 * FEWEST), most), counted - own)
    in_band, band = np.add.reduceat(in_cell, starts), np.searchsorted(starts, cell, "right") - 1
    before = np.cumsum(in_cell) - in_cell
    size = in_band[band].clip(1 / _PERSON)
    lower = (before[cell] - before[starts[band]]) / size
    return Bands(edges[starts], in_band, band, lower, in_cell[cell] / size)


def _grid(scores: Floats, cells: int) -> Summing[Floats]:
    """Each cell's lower edge. Round numbers place them, so that a repeated run has the same."""
    (moments,) = yield [np.array([len(scores), scores.sum(), scores @ scores])]
    mean, mean_square = moments[1:] / max(1, moments[0])
    variance = max(mean_square - mean**2, 10 * BLUR * mean_square, 1e-12)
    spread = 2 ** (round(math.log2(variance)) / 2)
    edges: Floats = spread * (round(mean / spread) + np.sinh(np.linspace(-_REACH, _REACH, cells)))
    edges[0] = -np.inf
    return edges


def _hiding(starts: NDArray[np.intp], elsewhere: NDArray[np.int64]) -> Summing[NDArray[np.intp]]:
    """Joins bands until each holds FEWEST people besides those of any one site.

    A site says by how much the others fall short of that. Bands of twice FEWEST leave room for only
    one site to say so, and the sum does not tell which.
    """
    wanted = FEWEST * _PERSON
    (short,) = yield [(wanted - np.add.reduceat(elsewhere, starts)).clip(0)]
    return starts[runs((wanted - short).clip(0) / _PERSON, FEWEST, len(starts))]


def own_bands(scores: Floats, people: People) -> Bands:
    """A band for each score, for a party whose counts stay with it."""
    starts, band = np.unique(scores, return_inverse=True)
    in_band = np.bincount(band, people.shares).astype(float)
    return Bands(starts, in_band, band, np.zeros(len(band)), np.ones(len(band)))
