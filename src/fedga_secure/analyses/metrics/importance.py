"""Permutation importance: how far the predictions move when one column is shuffled.

Outcomes play no part. The rise in a loss would be one more equation in them for each column, and
for a calibrated model it is the same on average. A column is shuffled among one site's rows, so
one that is constant at each site shows none.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedga_secure.analyses.metrics.intervals import ratio
from fedga_secure.analyses.metrics.predictions import Owners, Predictions
from fedga_secure.analyses.metrics.results import Estimate, Task
from fedga_secure.analyses.sums import Analysis, together
from fedga_secure.arrays import Floats

MOST_COLUMNS = 500
_MOST_ROWS, _MOST_REPEATS = 2000, 10
_WORK = 4_000_000  # rows x columns shuffled x columns that the model reads


@dataclass(frozen=True)
class Shuffled:
    """For a sample of one site's rows, the squared change in each prediction, by column."""

    changes: dict[str, Floats]
    weight: float  # the rows that each one stands for, so that a large site keeps its weight
    owners: Owners

    def emptied(self) -> "Shuffled":
        """Return none of the rows, for a site that must take part in a sum and add nothing."""
        return Shuffled(dict.fromkeys(self.changes, np.zeros(0)), 1, Owners(0))


def shuffle(
    task: Task,
    rows: Predictions,
    inputs: NDArray[Any],
    columns: Sequence[str],
    predict: Callable[[NDArray[Any]], Floats],
    random: np.random.Generator,
) -> Shuffled | None:
    """Shuffle each of the named columns of `inputs` in turn, and predict again.

    Few rows are shuffled repeatedly, and many are sampled. Returns None for too many columns.
    """
    if not 0 < len(columns) <= MOST_COLUMNS:
        return None
    changes = dict.fromkeys(columns, np.zeros(0))
    if not len(rows):
        return Shuffled(changes, 1, rows.owners)
    budget = min(_MOST_ROWS, max(50, _WORK // len(columns) ** 2))
    chosen = random.permutation(len(rows))[:budget]
    sample, inputs = rows.take(chosen), inputs[chosen]
    repeats = min(_MOST_REPEATS, budget // len(sample))
    for at, name in enumerate(columns):
        copies = np.tile(inputs, (repeats, 1))
        copies[:, at] = np.concatenate([random.permutation(inputs[:, at]) for _ in range(repeats)])
        moves = np.stack(np.split(predict(copies), repeats)) - sample.predicted
        changes[name] = _squared(task, moves.reshape(repeats, len(sample), -1)).mean(0)
    return Shuffled(changes, len(rows) / len(sample), sample.owners)


def importance(shuffled: Shuffled | None) -> Analysis[dict[str, Estimate]]:
    """Return each column's mean squared change over all sites, the largest first."""
    if not shuffled:
        return {}
    owners, weight = shuffled.owners, shuffled.weight
    means = yield from together(
        {
            name: ratio(owners, weight * changes, np.full(len(changes), float(weight)))
            for name, changes in shuffled.changes.items()
        }
    )
    estimates = {name: mean.error() for name, mean in means.items() if mean}
    return dict(sorted(estimates.items(), key=lambda item: -item[1].value))


def _squared(task: Task, moves: Floats) -> Floats:
    """In the unit of the Brier score, of the target's variance, or of the squared log risk."""
    units = {"two classes": 2.0, "regression": task.scale**2}
    return np.asarray((moves**2).sum(-1) / units.get(task.kind, 1.0))
