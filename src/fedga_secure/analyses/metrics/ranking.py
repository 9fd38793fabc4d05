"""How well probabilities rank and match a yes-or-no outcome: AUROC, PR-AUC, ROC and calibration."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from fedga_secure.analyses.metrics.bands import CELLS, Bands, own_bands, pooled_bands, runs
from fedga_secure.analyses.metrics.intervals import bounded, wilson
from fedga_secure.analyses.metrics.predictions import People
from fedga_secure.analyses.metrics.results import FEWEST, FEWEST_IN_A_POINT, Estimate, Point
from fedga_secure.analyses.sums import Analysis
from fedga_secure.arrays import Flags, Floats

_CERTAIN = 1 << 12  # a probability of 1, in fixed point
_MOST_STEPS, _MOST_POINTS = 200, 10


@dataclass(frozen=True)
class Ranking:
    calibration: list[Point]
    estimates: dict[str, Estimate] = field(default_factory=dict)
    roc: list[tuple[float, float]] = field(default_factory=list)


def log_odds(chances: Floats) -> Floats:
    scores: Floats = logit(chances.clip(1e-15, 1 - 1e-15))
    return scores


def bands_of(chances: Floats, people: People, alone: bool, cells: int = CELLS) -> Analysis[Bands]:
    """Exact for a party that is `alone`. Otherwise scores in one cell of the grid count as tied."""
    if alone:
        return own_bands(logit(chances), people)
    return (yield from pooled_bands(log_odds(chances), people, FEWEST, alone=False, cells=cells))


def ranking(bands: Bands, chances: Floats, cases: Flags, people: People) -> Analysis[Ranking]:
    points = _points(bands)
    expected = np.rint(np.add.reduceat(bands.total(chances), points) * _CERTAIN).astype(np.int64)
    yes, no, expected = yield [bands.count(cases), bands.count(~cases), expected]
    calibration = _calibration(points, bands, yes, no, expected / _CERTAIN)
    if not (yes.any() and no.any()):
        return Ranking(calibration)
    estimates = yield from _areas(bands, yes, no, cases, people)
    return Ranking(calibration, estimates, _roc(bands.people, yes, no))


def _areas(
    bands: Bands, yes: Floats, no: Floats, cases: Flags, people: People
) -> Analysis[dict[str, Estimate]]:
    """Each site places its own cases among all rows, and only the totals are shared."""
    positives, negatives, rows, band = float(yes.sum()), float(no.sum()), yes + no, bands.of
    rank = (np.cumsum(rows) - rows)[band] + rows[band] * (bands.lower + bands.tied / 2)

    # DeLong's variance, by person as in Obuchowski (1997).
    beats, beaten_by = 1 - (_above(no) + no / 2) / negatives, (_above(yes) + yes / 2) / positives
    by_band = float(yes @ beats) / positives
    influence = people.totals(
        np.where(
            cases, (beats[band] - by_band) / positives, (beaten_by[band] - by_band) / negatives
        )
    )
    squares = [each @ each for each in (influence, people.totals(cases), people.totals(~cases))]
    (sums,) = yield [np.array([round(2 * rank[cases].sum()), *squares])]  # a count is not blurred

    half_ranks, variance, yes_squares, no_squares = sums.tolist()
    with_case, without = positives**2 / yes_squares, negatives**2 / no_squares  # people (Kish)
    auroc = min(1, max(0, (half_ranks - positives**2) / (2 * positives * negatives)))
    # What the bands alone do not explain of the AUROC is the order within them.
    within = (auroc - by_band) * positives * negatives / max(1, float(yes @ no) / 2)
    precision = _precision(yes, no, bands, cases, min(1, max(0, within)))
    ((precisions,),) = yield [precision.sum(keepdims=True)]

    if 0 < by_band < 1:  # from the variance of the bands' AUROC to that of the finer one
        variance *= auroc * (1 - auroc) / (by_band * (1 - by_band))
    fewer = min(with_case, without)
    return {
        # A few cases can all rank well by luck, and then show too little variance.
        "AUROC": bounded(auroc, max(variance, _hanley(auroc, with_case, without)), fewer),
        "PR-AUC": wilson(min(1, precisions / positives), with_case),
    }


def _precision(yes: Floats, no: Floats, bands: Bands, cases: Flags, order: float) -> Floats:
    """With each of this site's cases as the threshold.

    Where a band's other cases lie is not known. They are taken as spread evenly if `order` is 0,
    and as all at its top if it is 1.
    """
    band, rows = bands.of[cases], yes + no
    higher, others = (rows[band] * (1 - bands.lower[cases]) - 1).clip(0), yes[band] - 1
    evenly, at_top = others * higher / (rows[band] - 1).clip(1), np.minimum(others, higher)
    found = 1 + evenly + order * (at_top - evenly)
    precision: Floats = (_above(yes)[band] + found) / (_above(rows)[band] + 1 + higher)
    return precision


def _hanley(area: float, positives: float, negatives: float) -> float:
    """Hanley and McNeil's variance, made symmetric in the classes as by Newcombe (2006)."""
    shape = (1 - area) / (2 - area) + area / (1 + area)
    others = (positives + negatives) / 2 - 1
    return area * (1 - area) * (1 + others * shape) / (positives * negatives)


def _above(counts: Floats) -> Floats:
    higher: Floats = counts.sum() - np.cumsum(counts)
    return higher


def _roc(people: Floats, yes: Floats, no: Floats) -> list[tuple[float, float]]:
    starts = runs(people, FEWEST, _MOST_STEPS)
    if len(starts) < 2:
        return []
    x, y = (np.cumsum(np.add.reduceat(each, starts)[::-1]) / each.sum() for each in (no, yes))
    return [(0, 0), *zip(x.tolist(), y.tolist(), strict=True)]


def _points(bands: Bands) -> NDArray[np.intp]:
    """The first band of each calibration point.

    Half of the points go by people, and half by expected cases of the rarer outcome. By people
    alone, a rare outcome's would nearly all lie at zero.
    """
    chances = expit(bands.starts).clip(1e-9, 1 - 1e-9)
    expected = min(bands.people * chances, bands.people * (1 - chances), key=np.sum)
    parts = runs(bands.people, FEWEST_IN_A_POINT, _MOST_STEPS)
    weights = np.add.reduceat(bands.people / bands.people.sum() + expected / expected.sum(), parts)
    return parts[runs(weights, 1 / _MOST_POINTS, _MOST_POINTS)]


def _calibration(
    starts: NDArray[np.intp], bands: Bands, yes: Floats, no: Floats, expected: Floats
) -> list[Point]:
    if bands.people.sum() < FEWEST_IN_A_POINT:
        return []
    columns = (np.add.reduceat(each, starts).tolist() for each in (bands.people, yes + no, yes))
    return [
        Point(rows=rows, predicted=chances / rows, seen=wilson(cases / rows, persons))
        for persons, rows, cases, chances in zip(*columns, expected.tolist(), strict=True)
    ]
