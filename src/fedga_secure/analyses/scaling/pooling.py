"""The analysis that finds the columns' scales. Only counts are summed, and never values."""

from collections.abc import Sequence

import numpy as np

from fedga_secure.analyses.scaling.distribution import Cells, Distribution
from fedga_secure.analyses.scaling.scale import Scale, without_codes
from fedga_secure.analyses.sums import Analysis
from fedga_secure.arrays import Floats
from fedga_secure.disclosure.coarsening import coarse_numbers
from fedga_secure.disclosure.counting import Counting, Histogram

_EXACT_STAGES, _NOISY_STAGES = 7, 4
_FEWEST_RUNS = 6  # of `min_people` each, to show a column's range
_REPEATS = 3  # people with the very same value, which may then be a code


def scales(
    columns: Sequence[Floats], counting: Counting, min_people: int, *, may_hold_codes: bool = True
) -> Analysis[list[Scale]]:
    """Find each column's scale over all sites.

    A column holds at most one value for each of this site's people, and NaN for none. Exact counts
    are of coarsened values, so a site adds either nothing or at least `min_people` to any count,
    and to any difference of counts. Under noise each stage spends half as much as the one before,
    so that all of them take under two shares.

    If the columns `may_hold_codes` such as 999, those are left out of the scales. That is not tried
    under noise or with few people, where a real value's cell may look empty.
    """
    if not columns:
        return []
    counted = columns
    if counting.is_exact:
        counted = [coarse_numbers(values, None, min_people) for values in columns]
    found = yield from _distributions(counted, counting)

    if not (may_hold_codes and counting.is_exact):
        return list(map(Scale.of, found))

    # Whether a far cell holds a code or a long tail depends on whether its values repeat.
    repeated = {
        at: np.zeros(len(each))
        for at, each in enumerate(found)
        if each.counts.sum() >= _FEWEST_RUNS * min_people
    }
    if doubtful := [at for at in repeated if _has_far_cells(found[at])]:
        histograms = [_histogram(found[at], _repeated(columns[at], counted[at])) for at in doubtful]
        counts = yield from counting.count(histograms)
        repeated.update(zip(doubtful, counts.cells, strict=True))
    return [Scale.of(each, repeated.get(at)) for at, each in enumerate(found)]


def _distributions(columns: Sequence[Floats], counting: Counting) -> Analysis[list[Distribution]]:
    grid = Cells.magnitudes(is_exact=counting.is_exact)
    counts = yield from counting.count([_histogram(grid, values) for values in columns])
    found = [Distribution.first(grid, cells, counts.noise) for cells in counts.cells]
    for stage in range(1, _EXACT_STAGES if counting.is_exact else _NOISY_STAGES):
        coarse = [at for at, each in enumerate(found) if len(each.pieces)]
        if not coarse:
            break
        histograms = [_histogram(found[at].pieces, columns[at]) for at in coarse]
        counts = yield from counting.count(histograms, share=0.5**stage)
        for at, cells in zip(coarse, counts.cells, strict=True):
            found[at] = found[at].refined(cells, counts.noise)
    return found


def _histogram(cells: Cells, values: Floats) -> Histogram:
    return Histogram(len(cells), cells.place(values))


def _has_far_cells(found: Distribution) -> bool:
    return len(without_codes(found, found.counts)[0]) < len(found)


def _repeated(values: Floats, coarse: Floats) -> Floats:
    """Those coarse values that several people have exactly."""
    distinct, people = np.unique(values, return_counts=True)
    return coarse[np.isin(coarse, distinct[people >= _REPEATS])]
