"""What the sites pool before training: how many rows they have, and a histogram of each column.

It is counts and coarsely rounded medians, never a sum of values, which could be solved for them.
A person counts once in a column however many rows they have.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from fedga_secure.analyses.tallies import Sums, Tally
from fedga_secure.arrays import Floats, Indices
from fedga_secure.config.data import Schema
from fedga_secure.data.quantiles import BITS, FEWEST, Histogram
from fedga_secure.data.rows import Rows
from fedga_secure.data.scales import Scale
from fedga_secure.errors import DataError
from fedga_secure.learning import splits

MAX_STAGES = 4
MOST_PEOPLE = 30_000  # of a site; a sample of them places the quantiles as well as all would


@dataclass(frozen=True)
class Totals:
    rows: int
    class_counts: list[int]  # if they were asked for
    scales: list[Scale]
    target: Scale


@dataclass(frozen=True)
class Census:
    """One site's part in the pooling."""

    rows: Rows
    schema: Schema
    by_class: bool
    seed: int

    def tally(self, pooled: Sequence[Sums]) -> Tally | None:
        histograms = self._histograms(pooled)
        if len(pooled) == MAX_STAGES or (pooled and not any(h.questions for h in histograms)):
            return None
        counts = [h.count(values) for h, values in zip(histograms, self.columns, strict=True)]
        # Two digits each, so that all numbers fit the bits of the many small ones.
        sizes = [] if pooled else [d for size in self._sizes for d in divmod(size, 1 << BITS)]
        return Tally([*(int(count) for each in counts for count in each), *sizes], BITS)

    def totals(self, pooled: Sequence[Sums]) -> Totals:
        digits = np.reshape(pooled[0][-2 * len(self._sizes) :], (-1, 2))
        sizes = (digits @ [1 << BITS, 1]).tolist()
        histograms, target = list(self._histograms(pooled)), Scale()
        if self.schema.task == "regression" and not (target := Scale.of(histograms.pop())).edges:
            raise DataError(
                f"the target's scale takes at least {FEWEST} people over all sites, or it would "
                'give one away; if the groups are not people, set data.group_column = ""'
            )
        scales = [Scale.of(histogram.without_codes()) for histogram in histograms]
        if len(self.schema.shape) > 1:
            scales = [_pixel_scale(*scales)]
        return Totals(sum(sizes), sizes if self.by_class else [], scales, target)

    @cached_property
    def columns(self) -> list[Floats]:
        """For each column, the sorted values of one random row of each person who has a value."""
        rows = self.rows
        order = np.random.default_rng(self.seed).permutation(len(rows))
        order = order[:MOST_PEOPLE] if rows.groups is None else order
        people = splits.units(len(rows), rows.groups)[order]
        columns = []
        for values in self._measures(order):
            known = np.flatnonzero(~np.isnan(values))
            firsts = np.sort(np.unique(people[known], return_index=True)[1])
            columns.append(np.sort(values[known[firsts[:MOST_PEOPLE]]]))
        return columns

    def _measures(self, order: Indices) -> Iterator[Floats]:
        """An image is measured by its brightness and its contrast."""
        numbers = self.rows.numbers
        if numbers.ndim > 2:
            parts = np.array_split(order, math.ceil(len(order) * numbers[0].size / 2**22))
            images = (np.nan_to_num(numbers[at].reshape(len(at), -1)) for at in parts if len(at))
            yield from np.hstack([[x.mean(1, float), x.std(1, float)] for x in images])
        else:
            yield from (column[order].astype(np.float64) for column in numbers.T)
        if self.schema.task == "regression":
            yield self.rows.y[order]

    @property
    def _sizes(self) -> list[int]:
        if not self.by_class:
            return [len(self.rows)]
        return list(map(int, np.bincount(self.rows.y, minlength=len(self.schema.classes))))

    def _histograms(self, pooled: Sequence[Sums]) -> tuple[Histogram, ...]:
        return _histograms(len(self.columns), tuple(map(tuple, pooled)))


@lru_cache(maxsize=MAX_STAGES + 1)  # each stage builds on the last, and local sites share them
def _histograms(columns: int, pooled: tuple[Sums, ...]) -> tuple[Histogram, ...]:
    if not pooled:
        return (Histogram.unknown(),) * columns
    before = _histograms(columns, pooled[:-1])
    ends = np.cumsum([histogram.questions for histogram in before], dtype=int)
    answers = np.split(np.array(pooled[-1], np.int64), ends)
    return tuple(h.refined(counts) for h, counts in zip(before, answers[:-1], strict=True))


def _pixel_scale(brightness: Scale, contrast: Scale) -> Scale:
    spread = math.hypot(brightness.spread, contrast.mean, contrast.spread)
    return Scale(mean=brightness.mean, spread=spread)
