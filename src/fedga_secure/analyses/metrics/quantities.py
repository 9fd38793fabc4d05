"""Results for a model that predicts a quantity, or the risk of an event over time."""

from collections.abc import Callable

import numpy as np
from scipy.special import gammaincinv

from fedga_secure.analyses.metrics.bands import pooled_bands
from fedga_secure.analyses.metrics.concordance import pairs
from fedga_secure.analyses.metrics.intervals import bounded, ratio
from fedga_secure.analyses.metrics.predictions import People, Predictions
from fedga_secure.analyses.metrics.results import FEWEST_IN_A_POINT, Estimate, Point, Results, Task
from fedga_secure.analyses.sums import Analysis, together
from fedga_secure.arrays import Flags, Floats

_RESIDUAL_POINTS, _RISK_GROUPS = 20, 4


def regression(task: Task, rows: Predictions, alone: bool) -> Analysis[Results]:
    truth, predicted = ((each - task.centre) / task.scale for each in (rows.truth, rows.predicted))
    residuals, people, each_row = truth - predicted, rows.people, np.ones(len(rows))
    found = yield from together(
        {
            "unexplained": _unexplained(people, truth, residuals),
            "squared": ratio(people, residuals**2, each_row),
            "absolute": ratio(people, abs(residuals), each_row),
            "groups": _groups(predicted, people, _RESIDUAL_POINTS, alone, residuals, residuals**2),
        }
    )
    estimates = {}
    if found["unexplained"]:
        estimates["R2"] = _mapped(found["unexplained"], lambda share: 1 - share)
    estimates["RMSE"] = _mapped(found["squared"].error(), lambda e: task.scale * e**0.5)
    estimates["MAE"] = _mapped(found["absolute"].error(), lambda e: task.scale * e)
    points = []
    for count, middle, total, squares in found["groups"]:
        mean = total / count
        spread = max(0, squares / count - mean**2) ** 0.5
        seen = Estimate(value=mean, low=mean - spread, high=mean + spread)
        points.append(
            Point(
                rows=count,
                predicted=task.centre + task.scale * middle,
                seen=_mapped(seen, lambda residual: task.scale * residual),
            )
        )
    return Results(counts={}, estimates=estimates, points=points)


def _unexplained(people: People, truth: Floats, residuals: Floats) -> Analysis[Estimate | None]:
    mean = yield from ratio(people, truth, np.ones(len(truth)))
    if not mean:
        return None
    share = yield from ratio(people, residuals**2, (truth - mean.value) ** 2)
    return share.error() if share and share.total > 1e-10 * mean.total else None


def survival(rows: Predictions, alone: bool) -> Analysis[Results]:
    assert rows.events is not None
    people, risks = rows.people, rows.predicted
    found = yield from together(
        {
            "pairs": ratio(people, *pairs(rows.truth, rows.events, risks)),
            "events": ratio(people, rows.events, rows.events),
            "groups": _groups(risks, people, _RISK_GROUPS, alone, rows.events, rows.truth),
        }
    )
    right, events = found["pairs"], found["events"]
    points = [
        Point(rows=count, predicted=risk, seen=_rate(seen, time))
        for count, risk, seen, time in found["groups"]
        if time > 0
    ]
    counts = {
        "events": round(events.total) if events else 0,
        "pairs": round(right.total / 2) if right else 0,
    }
    if not right:
        return Results(counts=counts, points=points)
    # A few events can all rank well by luck. Each is at least worth a rank among many.
    least = right.value * (1 - right.value) / (3 * events.people)
    index = bounded(right.value, max(right.of_pairs().variance, least), events.people)
    return Results(counts=counts, estimates={"C-index": index}, points=points)


def _rate(events: float, time: float) -> Estimate:
    """With the exact interval of a Poisson count."""
    low = gammaincinv(events, 0.025) if events else 0
    return Estimate(value=events / time, low=low / time, high=gammaincinv(events + 1, 0.975) / time)


def _groups(
    predicted: Floats, people: People, most: int, alone: bool, *values: Floats | Flags
) -> Analysis[list[tuple[float, ...]]]:
    """For people with similar predictions: their rows, mean prediction, and sums of `values`."""
    bands = yield from pooled_bands(predicted, people, FEWEST_IN_A_POINT, most, alone=alone)
    if bands.people.sum() < FEWEST_IN_A_POINT:
        return []
    rows, total, *sums = yield [
        bands.count(np.ones(len(predicted), bool)),
        *map(bands.total, (predicted, *values)),
    ]
    return list(zip(*(each.tolist() for each in (rows, total / rows, *sums)), strict=True))


def _mapped(estimate: Estimate, function: Callable[[float], float]) -> Estimate:
    low, high = sorted([function(estimate.low), function(estimate.high)])
    return Estimate(value=function(estimate.value), low=low, high=high)
