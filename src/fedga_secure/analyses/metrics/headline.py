"""A task's first figure (accuracy, R2 or the C-index), and how two models differ in it."""

from dataclasses import replace

import numpy as np

from fedga_secure.analyses.metrics.classification import decide
from fedga_secure.analyses.metrics.concordance import pairs
from fedga_secure.analyses.metrics.intervals import ratio
from fedga_secure.analyses.metrics.predictions import Predictions
from fedga_secure.analyses.metrics.results import FEWEST, Estimate, Task
from fedga_secure.analyses.sums import Analysis, add_up
from fedga_secure.arrays import Floats

NAMES = {
    "two classes": "accuracy",
    "many classes": "accuracy",
    "regression": "R2",
    "survival": "C-index",
}


def _points(task: Task, rows: Predictions) -> Analysis[tuple[Floats, Floats]]:
    """What each row earns, and what it could. The figure is the ratio of their sums."""
    each_row = np.ones(len(rows))
    if rows.events is not None:
        return pairs(rows.truth, rows.events, rows.predicted)
    if task.kind == "regression":
        mean = yield from ratio(rows.people, rows.truth, each_row)
        spread = (rows.truth - (mean.value if mean else 0)) ** 2
        return spread - (rows.truth - rows.predicted) ** 2, spread
    if task.kind == "many classes":
        return each_row * (rows.predicted.argmax(1) == rows.truth), each_row
    assert task.threshold is not None
    return each_row * (decide(task, rows, task.threshold) == rows.truth), each_row


def headline(task: Task, rows: Predictions) -> Analysis[float]:
    """NaN where it is undefined."""
    found = yield from ratio(rows.people, *(yield from _points(task, rows)))
    return found.value if found else float("nan")


def gain(task: Task, old: Predictions, new: Predictions) -> Estimate | None:
    """On the same rows. Comparing row by row leaves out the luck that both models share."""
    (before, possible), (after, _) = (add_up([_points(task, each)]) for each in (old, new))
    found = add_up([ratio(new.people, after - before, possible)])
    if not found or new.people.count < FEWEST:
        return None
    if task.kind == "survival":
        found = found.of_pairs()
    if task.kind == "regression":
        return found.mean()
    # Half a person who gains and half who loses (Agresti and Min, 2005), or else models that
    # happen to agree on a few rows would look surely equal.
    mean = replace(found, variance=found.variance + found.people**-2).mean()
    return Estimate(value=mean.value, low=max(-1, mean.low), high=min(1, mean.high))
