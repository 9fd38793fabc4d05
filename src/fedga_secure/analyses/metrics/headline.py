"""A task's first figure (accuracy, R2 or the C-index), and how two models differ in it."""

import math
from dataclasses import replace

import numpy as np

from fedga_secure.analyses.metrics.concordance import pairs
from fedga_secure.analyses.metrics.intervals import ratio
from fedga_secure.analyses.metrics.predictions import Predictions
from fedga_secure.analyses.metrics.results import Estimate, Task
from fedga_secure.analyses.sums import Analysis, add_up
from fedga_secure.arrays import Floats

NAMES = {
    "two classes": "accuracy",
    "many classes": "accuracy",
    "regression": "R2",
    "survival": "C-index",
}


def headline(task: Task, rows: Predictions) -> Analysis[float]:
    """Return the first figure alone, which is quick. It is NaN where the rows do not define it."""
    earned, possible = yield from _points(task, rows)
    found = yield from ratio(rows.owners, earned, possible)
    return found.value if found else math.nan


def gain(task: Task, old: Predictions, new: Predictions, min_people: int) -> Estimate | None:
    """Return how much better the `new` predictions are on the same rows; None for too few people.

    Comparing row by row leaves out the luck that both models share.
    """
    before, possible = add_up([_points(task, old)])
    after, _ = add_up([_points(task, new)])
    found = add_up([ratio(new.owners, after - before, possible)])
    if not found or new.owners.count < min_people:
        return None
    if task.kind == "survival":
        found = found.of_pairs()
    if task.kind == "regression":
        return found.mean()
    # Half a person who gains and half who loses (Agresti and Min, 2005), or else models that
    # happen to agree on a few rows would look surely equal.
    mean = replace(found, variance=found.variance + found.people**-2).mean()
    return Estimate(value=mean.value, low=max(-1, mean.low), high=min(1, mean.high))


def _points(task: Task, rows: Predictions) -> Analysis[tuple[Floats, Floats]]:
    """What each row earns, and what it could. The figure is the ratio of their sums."""
    each_row = np.ones(len(rows))
    if rows.events is not None:
        return pairs(rows.truth, rows.events, rows.predicted)
    if task.kind == "regression":
        mean = yield from ratio(rows.owners, rows.truth, each_row)
        spread = (rows.truth - (mean.value if mean else 0)) ** 2
        return spread - (rows.truth - rows.predicted) ** 2, spread
    is_right = task.preferences(rows.predicted)[:, 0] == rows.truth
    return is_right.astype(float), each_row
