"""Choosing the probability from which a row counts as positive.

With calibrated probabilities, one half makes the fewest mistakes, and a tuned threshold would only
follow the luck of the rows. So one half stands, and moves towards the rarer class for two reasons
only: until a fifth of that class is found, and for a rare class, until its F-score is near the
best.
"""

import math

import numpy as np
from scipy.special import expit

from fedga_secure.analyses.metrics.ranking import Table
from fedga_secure.analyses.metrics.results import EVEN
from fedga_secure.arrays import Floats

FEWEST_FOUND = 0.2
RARE = 0.1  # of the rows
MISS = 2  # false alarms that one missed case is worth in the F-score
NEAR = 0.97  # the best score is partly luck, so the move ends where it is nearly reached


def choose_threshold(table: Table) -> float:
    """Return the threshold for the rows of a table, which has a cell that starts at one half."""
    others, cases = table.counts
    starts = expit(table.grid.edges)
    if cases.sum() <= others.sum():
        return _for_rarer_class(cases, others, starts, table.noise)
    mirrored_starts = 1 - np.append(starts[1:], 1)[::-1]
    return round(1 - _for_rarer_class(others[::-1], cases[::-1], mirrored_starts, table.noise), 12)


def _for_rarer_class(rare: Floats, common: Floats, starts: Floats, noise: float) -> float:
    """Counts are by cell, and `starts` are the cells' lowest probabilities of the rarer class."""
    cases, rows = rare.sum(), rare + common
    if noise and cases < noise * math.sqrt(len(rare)):  # the noise hides them
        return EVEN
    # Each cell's start is a candidate, but only towards the class, and never "always".
    is_usable = (starts > 0) & (starts <= EVEN)
    hits, false_alarms = (np.cumsum(each[::-1])[::-1][is_usable].clip(0) for each in (rare, common))
    is_fit = hits >= FEWEST_FOUND * max(1, cases)
    if not is_fit.any():
        # Flag whoever is above the average, or under noise, all that the few cells allow.
        return _printable(starts[is_usable][0] if noise else starts @ rows / rows.sum())
    if cases < RARE * rows.sum():
        scores = is_fit * hits / (MISS * cases + hits + false_alarms)
        is_fit = scores >= NEAR * scores.max()
    return _printable(starts[is_usable][is_fit][-1])


def _printable(threshold: float) -> float:
    return float(f"{min(EVEN, max(1e-9, threshold)):.3g}")
