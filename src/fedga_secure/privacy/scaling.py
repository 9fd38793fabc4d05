"""Each column's scale over all sites, from noisy counts of people.

They are first counted by order of magnitude. Cells that stand out of the noise are kept, and cut
finer while they are wide against the column's spread. Only `Survey.tally` reads the data.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from fedga_secure.analyses.tallies import Sums, Tally
from fedga_secure.arrays import Floats, Indices
from fedga_secure.config.data import Schema
from fedga_secure.data.census import Totals
from fedga_secure.data.rows import Rows
from fedga_secure.data.scales import MOST_EDGES, Scale
from fedga_secure.disclosure.budget import Budget
from fedga_secure.errors import ConfigError, DataError
from fedga_secure.privacy import counting
from fedga_secure.privacy.counting import Counts
from fedga_secure.privacy.people import Part, People

MAX_STAGES = 4
ALL = "*"  # among the declared ranges: every column that has none of its own
_MAGNITUDES = 4.0 ** np.arange(-15, 26)
_GRID: Floats = np.concatenate([-_MAGNITUDES[::-1], _MAGNITUDES])
_ZERO = len(_MAGNITUDES) - 1  # the cell around it
_USUAL = (_GRID[:-1] >= 1 / 64) & (_GRID[:-1] < 1e6)
_PIECES = 16
_SURE, _LIKELY = 4.5, 2.5  # in standard deviations of the noise
_LEAST_SHARE, _MOST_SHARE = 0.02, 0.2  # of the budget, for the first stage; then half, and so on
_WANTED_NOISE = 0.05  # of a site's people


@dataclass(frozen=True)
class Sketch:
    """Cells from `lows` up to but without `highs`, in order, with about how many lie in each."""

    lows: Floats
    highs: Floats
    counts: Floats

    @classmethod
    def first(cls, counts: Floats, noise: float) -> Self:
        """A stray cell would wreck the scale, so one that stands alone must be sure."""
        kept, likely = counts > _SURE * noise, counts > _LIKELY * noise
        if not np.delete(kept, _ZERO).any():
            best = np.argmax(np.where(_USUAL, counts, -np.inf))
            kept[best] = counts[best] > (_LIKELY + 0.5) * noise
        for _ in range(3):
            kept |= likely & (np.roll(kept, 1) | np.roll(kept, -1) | kept[::-1])
        kept[_ZERO] = likely[_ZERO]
        lows, highs = _GRID[:-1].copy(), _GRID[1:].copy()
        lows[_ZERO] = highs[_ZERO] = 0
        # A tail that is too faint to cut lies near the cell that it spills over from.
        is_faint, known = counts < _PIECES * noise, counts * kept * (highs > lows)
        highs = np.where(is_faint & (lows > 0) & (np.roll(known, 1) > 2 * counts), 2 * lows, highs)
        lows = np.where(is_faint & (highs < 0) & (np.roll(known, -1) > 2 * counts), 2 * highs, lows)
        return cls(lows[kept], highs[kept], counts[kept])

    @cached_property
    def cuts(self) -> Floats:
        """A row of edges for each cell that is still too wide."""
        return np.linspace(self.lows[self._wide], self.highs[self._wide], _PIECES + 1, axis=1)

    def refined(self, answers: Floats, noise: float) -> Self:
        """The clear pieces, if they are most of their cell; or else the nearest that add up."""
        pieces, totals = answers.reshape(-1, _PIECES), self.counts[self._wide, None]
        clear = pieces * (pieces > _LIKELY * noise)
        excess = (np.sort(pieces)[:, ::-1].cumsum(1) - totals) / np.arange(1, _PIECES + 1)
        nearest = (pieces - excess.max(1, keepdims=True)).clip(0)
        pieces = np.where(clear.sum(1, keepdims=True) > 0.7 * totals, clear, nearest)
        pieces *= totals / pieces.sum(1, keepdims=True)
        new = self.cuts[:, :-1], self.cuts[:, 1:], pieces
        lows, highs, counts = (
            np.concatenate([old[~self._wide], cut[pieces > 0]])
            for old, cut in zip((self.lows, self.highs, self.counts), new, strict=True)
        )
        order = lows.argsort()
        return type(self)(lows[order], highs[order], counts[order])

    @cached_property
    def scale(self) -> Scale:
        """Without a span, so that no value is taken for missing because its cell was faint."""
        if not len(self.counts):
            return Scale()
        shares = np.concatenate([[0], self.counts.cumsum()]) / self.counts.sum()
        ranks, ends = np.repeat(shares, 2)[1:-1], np.column_stack([self.lows, self.highs])
        quantiles = np.interp((np.arange(512) + 0.5) / 512, ranks, ends.ravel())
        edges = np.unique(quantiles)
        kept = np.linspace(0, len(edges) - 1, min(len(edges), MOST_EDGES)).round().astype(int)
        return Scale(mean=quantiles.mean(), spread=quantiles.std(), edges=(*edges[kept].tolist(),))

    @cached_property
    def _wide(self) -> Indices:
        return np.asarray(self.highs - self.lows > self.scale.spread)


class Survey:
    """One site's part in the pooling. A column whose range is declared is not counted at all."""

    def __init__(
        self, rows: Part, schema: Schema, target: str, ranges: dict[str, tuple[float, float]]
    ) -> None:
        self._rows, self._target = rows, target if schema.task == "regression" else None
        self._is_image = len(schema.shape) > 1
        names = [*schema.numbers, *schema.dates]
        if schema.shape:
            names = ["brightness", "contrast"] if self._is_image else [*range(schema.shape[0])]
        self._names = [*map(str, names), *filter(None, [self._target])]
        if unknown := ranges.keys() - {*self._names, ALL}:
            raise ConfigError(f"privacy.ranges names {min(unknown)!r}, which is no number column")
        self._declared = {
            at: _declared(*found)
            for at, name in enumerate(self._names)
            if (found := ranges.get(name) or (name != self._target and ranges.get(ALL)))
        }
        self._counted = [at for at in range(len(self._names)) if at not in self._declared]

    def tally(self, pooled: Sequence[Sums], budget: Budget) -> Tally | None:
        cuts = dict.fromkeys(self._counted, _GRID[None])
        if pooled:
            cuts = {at: each.cuts for at, each in self._sketches(pooled).items() if each.cuts.size}
            if not cuts or len(pooled) == MAX_STAGES:
                return None
        people, rows = self._rows.expected, self._rows
        wanted = budget.price_of(_WANTED_NOISE * people / math.sqrt(max(1, len(self._counted))))
        amount = np.clip(wanted, _LEAST_SHARE * budget.left, _MOST_SHARE * budget.left)
        noise = budget.spend("statistics", amount / 2 ** len(pooled)) if cuts else 0
        columns = self._columns(rows.take(People(len(rows), rows.groups).one_row_each()))
        histograms = [
            (edges[:, 1:].size, _cells(edges, columns[at]), 1.0) for at, edges in cuts.items()
        ]
        return counting.tally(histograms, people, noise)

    def totals(self, pooled: Sequence[Sums]) -> tuple[Totals, list[str]]:
        """Also the columns that the noise hid."""
        found = self._declared | {at: each.scale for at, each in self._sketches(pooled).items()}
        scales = [found[at] for at in range(len(self._names))]
        hidden = [name for name, scale in zip(self._names, scales, strict=True) if not scale.edges]
        if self._target in hidden:
            raise DataError(
                f"too few people to find the scale of {self._target!r} at this epsilon; "
                "declare its range under [privacy.ranges]"
            )
        target = scales.pop() if self._target else Scale()
        if self._is_image and 0 not in self._declared:
            spread = math.hypot(scales[0].spread, scales[1].mean, scales[1].spread)
            scales[0] = Scale(mean=scales[0].mean, spread=spread)
        people = Counts.of(pooled[0]).people
        return Totals(people, [], scales[:1] if self._is_image else scales, target), hidden

    def blank(self) -> Totals:
        """For a trial before anything is pooled."""
        count = 1 if self._is_image else len(self._names) - bool(self._target)
        return Totals(1, [], [Scale()] * count, Scale())

    def _sketches(self, pooled: Sequence[Sums]) -> dict[int, Sketch]:
        first = Counts.of(pooled[0])
        rows = zip(self._counted, first.cells.reshape(-1, len(_GRID) - 1), strict=True)
        sketches = {at: Sketch.first(counts, first.noise) for at, counts in rows}
        for stage in map(Counts.of, pooled[1:]):
            answers = stage.cells
            for at, sketch in sketches.items():
                own, answers = np.split(answers, [len(sketch.cuts) * _PIECES])
                sketches[at] = sketch.refined(own, stage.noise)
        return sketches

    def _columns(self, rows: Rows) -> list[Floats]:
        columns = list(rows.numbers.T)
        if self._is_image:
            pixels = (np.nan_to_num(image.astype(np.float64)) for image in rows.numbers)
            columns = list(np.array([(each.mean(), each.std()) for each in pixels]).T)
        return [*columns, rows.y]


def _cells(cuts: Floats, values: Floats) -> Indices:
    """Each value's piece, or -1."""
    lows, highs = cuts[:, :-1].ravel(), cuts[:, 1:].ravel()
    cells = lows.searchsorted(values, "right") - 1
    return np.where(values < highs[cells], cells, -1)


def _declared(low: float, high: float) -> Scale:
    return Scale(mean=(low + high) / 2, spread=(high - low) / 4, edges=(low, high))
