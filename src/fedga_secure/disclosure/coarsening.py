"""Coarsening one site's column until each of its values is shared by enough people.

Whatever is then computed from the column, a count or a gradient, cannot tell those people apart by
it. Throughout, `people` numbers each row's person from 0, or is None if each row is another person.
"""

import numpy as np

from fedga_secure.arrays import Flags, Floats, Indices

UNKNOWN = -1  # in place of a code: no weight is read or trained for it
_TINY = 1e-300


def is_shared(cells: Indices, people: Indices | None, min_people: int) -> Flags:
    """Say for each cell, numbered from 0, whether enough people are in it.

    It takes `min_people`, and none of them may have more than half of the cell's rows, or the
    others would hardly count. `cells` gives each row's cell.
    """
    rows = np.bincount(cells)
    if people is None or min_people == 1 or not len(cells):
        return rows >= min_people
    everyone = int(people.max()) + 1
    pairs, rows_of_pair = np.unique(cells.astype(np.int64) * everyone + people, return_counts=True)
    cell_of_pair = pairs // everyone
    most_of_one = np.zeros_like(rows)
    np.maximum.at(most_of_one, cell_of_pair, rows_of_pair)
    return (np.bincount(cell_of_pair) >= min_people) & (2 * most_of_one <= rows)


def are_enough(chosen: Flags, people: Indices | None, min_people: int) -> bool:
    """Say whether the chosen rows, taken as one cell, have enough people."""
    return bool(chosen.any() and is_shared(chosen.astype(np.intp), people, min_people)[1])


def coarse_codes(codes: Indices, people: Indices | None, min_people: int) -> Indices:
    """Return a column of codes in which the rare ones are UNKNOWN.

    If that leaves only a few people unknown, they take the commonest code instead. Otherwise a
    model's bias, less the weights of all codes, would be theirs alone.
    """
    cells = codes - UNKNOWN
    cells = np.where(is_shared(cells, people, min_people)[cells], cells, 0)
    is_unknown = cells == 0
    if is_unknown.any() and not are_enough(is_unknown, people, min_people):
        cells[is_unknown] = np.bincount(cells[~is_unknown], minlength=1).argmax()
    if not is_shared(cells, people, min_people)[cells].all():  # one person outweighs the rest
        cells[:] = 0
    return cells + UNKNOWN


def coarse_numbers(values: Floats, people: Indices | None, min_people: int) -> Floats:
    """Return a column of numbers in which neighbouring people share a value near their median.

    NaN is a value like any other. If few people lack a value they get the median, and if few have
    one they all lack it.
    """
    is_known = np.isfinite(values)
    coarse = np.full(len(values), np.nan)
    if not are_enough(is_known, people, min_people):
        return coarse
    known = values[is_known]
    runs = neighbours(known, None if people is None else people[is_known], min_people)
    coarse[is_known] = _round_medians(known, runs)[runs]
    if is_known.all() or are_enough(~is_known, people, min_people):
        return coarse
    coarse[~is_known] = np.quantile(coarse[is_known], 0.5, method="lower")
    return coarse_numbers(coarse, people, min_people)


def neighbours(values: Floats, people: Indices | None, min_people: int) -> Indices:
    """Number each row's run of neighbouring values, upwards from 0.

    Runs are about as short as `is_shared` allows, and equal values stay together.
    """
    distinct, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    gaps = np.diff(distinct, prepend=-np.inf, append=np.inf)  # below each value, and above the last
    starts = _even_starts(counts, min_people)
    while True:
        runs = (starts.searchsorted(np.arange(len(distinct)), "right") - 1)[places]
        short = np.flatnonzero(~is_shared(runs, people, min_people))
        if not len(short) or len(starts) == 1:
            return runs
        # A short run joins the nearer of the runs beside it.
        borders = gaps[[*starts, len(distinct)]]
        starts = np.delete(starts, np.where(borders[short] <= borders[short + 1], short, short + 1))


def _even_starts(counts: Indices, size: int) -> Indices:
    """Cut after every `size` rows. A value that fills a run alone is kept apart from others."""
    ends = counts.cumsum()
    is_common = counts >= size
    since_common = ends - counts - np.maximum.accumulate(np.where(is_common, ends, 0))
    run = np.where(is_common, -1, since_common // size)
    return np.flatnonzero(is_common | (np.diff(run, prepend=-1) != 0))


def _round_medians(values: Floats, runs: Indices) -> Floats:
    """Each run's median, rounded to about its distance from the nearer end of the run.

    It may equal somebody's exact value, as it often does among whole numbers, but does not tell
    whose. Unlike a mean, it neither follows an extreme person nor falls into a gap where nobody is.
    """
    ordered, sizes = np.sort(values), np.bincount(runs)
    ends = sizes.cumsum()
    firsts, lasts = ordered[ends - sizes], ordered[ends - 1]
    medians: Floats = ordered[ends - 1 - sizes // 2]
    room = np.minimum(medians - firsts, lasts - medians)
    has_room = room > _TINY
    steps = 10.0 ** np.floor(np.log10(room[has_room]))
    medians[has_room] = np.round(medians[has_room] / steps) * steps
    return medians
