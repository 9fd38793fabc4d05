"""Choosing the probability from which a row counts as positive, on held-out rows.

With calibrated probabilities, one half makes the fewest mistakes, and a tuned threshold would only
follow the noise of the held-out rows. So one half stands, and moves towards the rarer class for two
reasons only: until a fifth of that class is found, and for a rare class, until its F-score is near
the best.
"""

import numpy as np
from scipy.special import expit

from fedga_secure.analyses.metrics.bands import Bands, pooled_bands
from fedga_secure.analyses.metrics.predictions import People
from fedga_secure.analyses.metrics.ranking import log_odds
from fedga_secure.analyses.metrics.results import FEWEST
from fedga_secure.analyses.sums import Analysis
from fedga_secure.arrays import Flags, Floats

EVEN = 0.5
FEWEST_FOUND = 0.2
RARE = 0.1  # of the rows
MISS = 2  # false alarms that one missed case is worth in the F-score
NEAR = 0.97  # the best score is partly luck, so the move ends where it is nearly reached


def choose_threshold(chances: Floats, cases: Flags, people: People, alone: bool) -> Analysis[float]:
    bands = yield from pooled_bands(log_odds(chances), people, FEWEST, alone=alone)
    if is_cut := alone or bands.is_inner(0):  # at an end, a piece has no neighbour to join
        bands = bands.cut_at(0)
    no, yes, (expected,) = yield [
        *(bands.count(~cases), bands.count(cases)),
        chances.sum(keepdims=True),
    ]
    if not is_cut and _even_will_do(bands, yes.sum() / (no + yes).sum()):
        return EVEN
    share, starts = expected / (no + yes).sum(), expit(bands.starts)
    if yes.sum() <= no.sum():
        return _for_rarer_class(yes, no, starts, share)
    mirrored = no[::-1], yes[::-1], 1 - np.append(starts[1:], 1)[::-1]
    return round(1 - _for_rarer_class(*mirrored, 1 - share), 12)


def _even_will_do(bands: Bands, share: float) -> bool:
    """Judged without outcomes by score: of those on a class's side of one half, half are of it."""
    flagged = bands.in_cell[bands.edges >= 0].sum() / bands.in_cell.sum()
    if share > EVEN:
        share, flagged = 1 - share, 1 - flagged
    return bool(share >= RARE and flagged / 2 >= FEWEST_FOUND * share)


def _for_rarer_class(rare: Floats, common: Floats, starts: Floats, expected_share: float) -> float:
    """Counts are by band, and `starts` are the bands' lowest probabilities of the rarer class."""
    if not (cases := rare.sum()):  # nothing to tune on: flag whoever is above the average
        return _printable(expected_share)
    # Each band's start is a candidate, but only towards the class, and never "always".
    usable = (starts > 0) & (starts <= EVEN)
    hits, misfires = (np.cumsum(each[::-1])[::-1][usable] for each in (rare, common))
    fit = hits >= FEWEST_FOUND * cases
    if not fit.any():
        return _printable(expected_share)
    if cases < RARE * (rare + common).sum():
        scores = fit * (1 + MISS) * hits / (MISS * cases + hits + misfires)
        fit = scores >= NEAR * scores.max()
    return _printable(starts[usable][fit][-1])


def _printable(threshold: float) -> float:
    return float(f"{min(EVEN, max(1e-9, threshold)):.3g}")
