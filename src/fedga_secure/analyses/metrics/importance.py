"""Permutation importance: how much worse the predictions get when one column is shuffled.

A column is shuffled among one site's rows, so one that is constant at each site shows none.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedga_secure.analyses.metrics.concordance import pairs
from fedga_secure.analyses.metrics.intervals import ratio
from fedga_secure.analyses.metrics.predictions import People, Predictions
from fedga_secure.analyses.metrics.results import Estimate, Task
from fedga_secure.analyses.sums import Analysis, together
from fedga_secure.arrays import Floats

MOST_COLUMNS = 500
_MOST_ROWS, _MOST_REPEATS = 2000, 10
_WORK = 4_000_000  # rows x columns shuffled x columns that the model reads


@dataclass(frozen=True)
class Shuffled:
    """The loss that each of a sample of rows gains, for each column."""

    rises: dict[str, Floats]
    weights: Floats
    people: People


def losses(task: Task, rows: Predictions) -> tuple[Floats, Floats]:
    """Each row's loss and weight. Their sums give the Brier score, squared error or 1 - C."""
    if rows.events is not None:
        right, known = pairs(rows.truth, rows.events, rows.predicted)
        return known - right, known
    if not task.classes:
        return ((rows.predicted - rows.truth) / task.scale) ** 2, np.ones(len(rows))
    misses = rows.predicted - (rows.truth[:, None] == np.arange(len(task.classes)))
    return (misses**2).sum(1) / (2 if task.kind == "two classes" else 1), np.ones(len(rows))


def shuffle(
    task: Task,
    rows: Predictions,
    x: NDArray[Any],
    columns: Sequence[str],
    predict: Callable[[NDArray[Any]], Floats],
    random: np.random.Generator,
) -> Shuffled | None:
    """`x` has one column for each name. Few rows are shuffled repeatedly, and many are sampled."""
    if not 0 < len(columns) <= MOST_COLUMNS:
        return None
    budget = min(_MOST_ROWS, max(50, _WORK // len(columns) ** 2))
    sample = random.permutation(len(rows))[:budget]
    stands_for = len(rows) / max(1, len(sample))  # so that a large site keeps its weight
    rows, x = rows.take(sample), x[sample]
    before, weights = losses(task, rows)
    rises = dict.fromkeys(columns, np.zeros(0))
    repeats = min(_MOST_REPEATS, budget // max(1, len(rows)))
    for at, name in enumerate(columns if len(rows) else ()):
        copies = np.tile(x, (repeats, 1))
        copies[:, at] = np.concatenate([random.permutation(x[:, at]) for _ in range(repeats)])
        after = [
            losses(task, replace(rows, predicted=predicted))[0]
            for predicted in np.split(predict(copies), repeats)
        ]
        rises[name] = stands_for * (np.mean(after, axis=0) - before)
    return Shuffled(rises, stands_for * weights, rows.people)


def importance(task: Task, shuffled: Shuffled | None) -> Analysis[dict[str, Estimate]]:
    """By column, the most important first."""
    if not shuffled:
        return {}
    people, weights = shuffled.people, shuffled.weights
    found = yield from together(
        {name: ratio(people, rise, weights) for name, rise in shuffled.rises.items()}
    )
    estimates = {
        name: (each.of_pairs() if task.kind == "survival" else each).mean()
        for name, each in found.items()
        if each
    }
    return dict(sorted(estimates.items(), key=lambda item: -item[1].value))
