"""Release 0.2's exact histograms, as far as is needed to read the counts that a run stored.

The counts do not say which cells they are of, so each stage's cuts must be made again exactly.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np

from fedga_secure.analyses.scaling.distribution import roundest
from fedga_secure.analyses.scaling.scale import Scale, blurred, implausible_beyond, thinned
from fedga_secure.arrays import Flags, Floats

CROWD = 5  # the fewest people behind any figure
FEWEST = CROWD + 2  # a crowd, and an extreme person on either side
QUANTILES = 256
_MOST_CODES = 3  # at either end of a column
_MANY_CELLS = _FEW_QUANTILES = 8
_MAGNITUDES = 4.0 ** np.arange(-27, 35)
_GRID: Floats = np.concatenate([-_MAGNITUDES[::-1], _MAGNITUDES])
BITS = 15  # of every number that a site sends
_DIGITS = 2.0 ** (-BITS * np.arange(1, 4))  # of a place within a cell
_HALVINGS = 0.5 ** np.arange(1, 3 * BITS + 1)


@dataclass(frozen=True)
class Histogram:
    """Cells from `lows` up to but without `highs`, in order. Empty ones are not kept."""

    lows: Floats
    highs: Floats
    counts: Floats
    focus: float | None = None  # about the middle of a cell that held nearly everyone
    floor: float | None = None  # a crowd's codes lie beyond these
    ceiling: float | None = None

    @classmethod
    def unknown(cls) -> Self:
        """One cell for all numbers, to be cut along the public grid."""
        return cls(_GRID[:1], _GRID[-1:], np.array([2 * CROWD]))

    @property
    def questions(self) -> int:
        """How many counts the next stage pools."""
        return len(self._pieces[0]) + (0 if self._dominant is None else 1 + len(_DIGITS))

    def refined(self, answers: Floats) -> Self:
        """With the crowded cells replaced by their pieces, as counted by all sites."""
        lows, highs = self._pieces
        counts, sites, digits = np.split(answers, [len(lows), len(lows) + 1])
        focus = None
        if (cell := self._dominant) is not None and sites[0]:
            place = digits @ _DIGITS / sites[0]
            focus = self.lows[cell] + place * (self.highs[cell] - self.lows[cell])
        kept, filled = ~self._crowded, counts > 0
        lows = np.concatenate([self.lows[kept], lows[filled]])
        highs = np.concatenate([self.highs[kept], highs[filled]])
        counts = np.concatenate([self.counts[kept], counts[filled]])
        order = lows.argsort()
        return type(self)(lows[order], highs[order], counts[order], focus)

    def without_codes(self) -> Self:
        """Without the few cells at either end that a gap sets apart, as it does 999 or -9."""
        for below, above in product(range(_MOST_CODES, -1, -1), repeat=2):
            first, stop = below, len(self.counts) - above
            inner = type(self)(
                self.lows[first:stop], self.highs[first:stop], self.counts[first:stop]
            )
            if stop - first < 2 or inner.counts.sum() < self.counts.sum() / 3:
                continue
            under, over = self.counts[:first].sum(), self.counts[stop:].sum()
            gap_under = inner.lows[0] - self.highs[first - 1] if below else np.inf
            gap_over = self.lows[stop] - inner.highs[-1] if above else np.inf
            if inner._is_apart(gap_under, under) and inner._is_apart(gap_over, over):
                low, high = inner.lows[0] - gap_under, inner.highs[-1] + gap_over
                floor = roundest(low, low + gap_under / 4) if under >= CROWD else None
                ceiling = roundest(high - gap_over / 4, high) if over >= CROWD else None
                return replace(inner, floor=floor, ceiling=ceiling)
        return self

    def _is_apart(self, gap: float, people: int) -> bool:
        """Beside a measure of many values, a narrower gap will do for a small crowd."""
        span, cells = self.highs[-1] - self.lows[0], len(self.counts)
        is_like_code = cells >= _MANY_CELLS and CROWD <= people <= self.counts.sum() / 5
        return bool(gap > (0.7 * span if is_like_code else implausible_beyond(span, cells)))

    def scale(self) -> Scale:
        """Return the scale that release 0.2 gave this column."""
        starts, ends = self._crowds()
        if not len(starts):
            return Scale()
        quantiles = np.sort(list(map(roundest, starts, ends)))
        reach, rough = ends[-1] - starts[0], 0.0
        if reach > max(math.ulp(starts[0]), 2 * _MAGNITUDES[0]):
            rough = 2.0 ** math.floor(math.log2(reach))
        edges = blurred(thinned(quantiles))
        spread = float(quantiles.std()) if len(edges) > 1 else rough
        return Scale(
            mean=float(quantiles.mean() if len(edges) > 1 else edges[0]),
            spread=max(spread, rough / 3) if len(quantiles) < _FEW_QUANTILES else spread,
            median=float(edges[np.abs(edges - np.median(quantiles)).argmin()]),
            edges=tuple(edges.tolist()),
            span=max(float(np.ptp(edges)), rough),
            floor=self.floor,
            ceiling=self.ceiling,
        )

    def _crowds(self) -> tuple[Floats, Floats]:
        """Where the runs of `CROWD` neighbours that stand for the quantiles start and end."""
        ranks, people = self.counts.cumsum(), int(self.counts.sum())
        if people < FEWEST:
            return np.empty(0), np.empty(0)
        extreme = min(CROWD - 1, max(1, people // 10))
        count = min(QUANTILES, max(2, (people - 2 * extreme) // CROWD))
        firsts = np.linspace(extreme, people - extreme - CROWD, count).round()
        first, last = (ranks.searchsorted(each, "right") for each in (firsts, firsts + CROWD - 1))
        return self.lows[first], self.highs[last]

    @cached_property
    def _per_piece(self) -> float:
        return max(CROWD, int(self.counts.sum()) / QUANTILES)

    @cached_property
    def _crowded(self) -> Flags:
        one_value = self.highs <= np.nextafter(self.lows, np.inf)
        zero = (self.lows < 0) & (self.highs == _MAGNITUDES[0])
        return np.asarray((self.counts >= 2 * self._per_piece) & ~one_value & ~zero)

    @cached_property
    def _dominant(self) -> int | None:
        holds_most = (self.counts > 0.9 * self.counts.sum()) & (self.lows * self.highs > 0)
        return next(map(int, np.flatnonzero(self._crowded & holds_most)), None)

    @cached_property
    def _pieces(self) -> tuple[Floats, Floats]:
        cuts = [self._cuts(int(cell)) for cell in np.flatnonzero(self._crowded)]
        lows = np.concatenate([np.empty(0), *(each[:-1] for each in cuts)])
        return lows, np.concatenate([np.empty(0), *(each[1:] for each in cuts)])

    def _cuts(self, cell: int) -> Floats:
        """At binary fractions, so that whole numbers come to start a cell. The first piece holds
        one value alone, which ends the search where many people share it."""
        low, high = self.lows[cell], self.highs[cell]
        if low < 0 < high:
            return _GRID
        pieces = self.counts[cell] / self._per_piece
        step = max(2.0 ** math.floor(math.log2((high - low) / pieces)), math.ulp(low))
        inner = np.arange(math.floor(low / step) + 1, math.ceil(high / step)) * step
        if self.focus is not None and cell == self._dominant:
            around = (high - low) * _HALVINGS
            inner = np.concatenate([inner, self.focus - around, self.focus + around])
        return np.unique(np.clip([low, np.nextafter(low, np.inf), *inner, high], low, high))
