"""Results for a model that predicts classes."""

from dataclasses import replace
from statistics import fmean

import numpy as np

from fedga_secure.analyses.metrics import ranking
from fedga_secure.analyses.metrics.intervals import over_classes, ratio, wilson
from fedga_secure.analyses.metrics.method import Method
from fedga_secure.analyses.metrics.predictions import Predictions
from fedga_secure.analyses.metrics.results import EVEN, Estimate, Results, Task
from fedga_secure.analyses.metrics.threshold import choose_threshold
from fedga_secure.analyses.sums import Analysis, together
from fedga_secure.arrays import Flags, Floats

MOST_IN_A_MATRIX, MOST_RANKED = 30, 100  # classes; beyond, the sums would grow too large
_AREAS = ("AUROC", "PR-AUC")
_OF_TWO_CLASSES = ("accuracy", *_AREAS, "sensitivity", "specificity", "PPV", "NPV")
_IN_FEW_CELLS = ("accuracy", "AUROC", "sensitivity", "specificity")


def table_of(task: Task, rows: Predictions, method: Method) -> Analysis[ranking.Table]:
    """Count rows of two classes by outcome and by their probability of being positive."""
    chances, cases = rows.predicted[:, task.positive_at], rows.truth == task.positive_at
    return ranking.tabulate(chances, cases, method, task.threshold or EVEN)


def two_classes(task: Task, rows: Predictions, method: Method) -> Analysis[Results]:
    """Judge at the task's threshold, or if it has none, at one chosen on the same counts."""
    table = yield from table_of(task, rows, method)
    threshold = task.threshold or choose_threshold(table)
    if table.noise:
        estimates = yield from ranking.estimates(table, _IN_FEW_CELLS, rows.owners, threshold)
        return Results(counts={}, estimates=estimates, threshold=threshold)

    found = yield from together(
        {
            "estimates": ranking.estimates(table, _OF_TWO_CLASSES, rows.owners, threshold),
            "curves": ranking.curves(
                table, rows.predicted[:, task.positive_at], rows.owners, method
            ),
            "Brier": _brier(task, rows),
        }
    )
    matrix = np.add.reduceat(table.counts, [0, table.first_flagged(threshold)], axis=1).astype(int)
    (true_negatives, false_positives), (false_negatives, true_positives) = matrix.tolist()
    roc = found["curves"].roc
    return Results(
        counts={
            "positives": true_positives + false_negatives,
            "true positives": true_positives,
            "false negatives": false_negatives,
            "false positives": false_positives,
            "true negatives": true_negatives,
        },
        estimates=found["estimates"] | {"Brier": found["Brier"]},
        threshold=threshold,
        confusion=(matrix if task.positive_at == 1 else np.flip(matrix)).tolist(),
        roc={str(task.positive): roc} if roc else {},
        points=found["curves"].calibration,
    )


def many_classes(task: Task, rows: Predictions, method: Method) -> Analysis[Results]:
    """Judge each class against the rest, and average over the classes that occur."""
    owners, confidences = rows.owners, rows.predicted.max(1)
    is_right = rows.predicted.argmax(1) == rows.truth
    cells = max(32, 2 * method.cells // len(task.classes)) if method.counting.is_exact else 2
    method = replace(method, cells=cells)
    table = yield from ranking.tabulate(confidences, is_right, method)
    accuracy = (yield from ranking.estimates(table, ("cases",), owners))["cases"]
    if table.noise:
        return Results(counts={}, estimates={"accuracy": accuracy})

    members = {name: rows.truth == at for at, name in enumerate(task.classes)}
    rankings = {}
    if len(members) <= MOST_RANKED:
        for (name, cases), chances in zip(members.items(), rows.predicted.T, strict=True):
            rankings[name] = _against_the_rest(chances, cases, rows, method)
    found = yield from together(
        {
            "Brier": _brier(task, rows),
            "matrix": _matrix(task, rows),
            "curves": ranking.curves(table, confidences, owners, method),
            "recalls": together({n: ratio(owners, is_right & m, m) for n, m in members.items()}),
            "rankings": together(rankings),
        }
    )
    recalls = {name: recall for name, recall in found["recalls"].items() if recall}
    areas = {name: each for name, (each, _) in found["rankings"].items() if each}
    estimates = {"accuracy": accuracy}
    if areas:
        estimates |= {name: over_classes([a[name] for a in areas.values()]) for name in _AREAS}
    trials = len(recalls) ** 2 / sum(1 / recall.people for recall in recalls.values())
    estimates["recall"] = wilson(fmean(recall.value for recall in recalls.values()), trials)
    return Results(
        counts={},
        estimates=estimates | {"Brier": found["Brier"]},
        confusion=found["matrix"],
        by_class={
            name: {"recall": recall.share()} | areas.get(name, {})
            for name, recall in recalls.items()
        },
        roc={name: curves.roc for name, (_, curves) in found["rankings"].items() if curves.roc},
        points=found["curves"].calibration,
    )


def _against_the_rest(
    chances: Floats, cases: Flags, rows: Predictions, method: Method
) -> Analysis[tuple[dict[str, Estimate], ranking.Curves]]:
    table = yield from ranking.tabulate(chances, cases, method)
    found = yield from together(
        {
            "areas": ranking.estimates(table, _AREAS, rows.owners),
            "curves": ranking.curves(table, chances, rows.owners, method),
        }
    )
    return found["areas"], found["curves"]


def _matrix(task: Task, rows: Predictions) -> Analysis[list[list[int]]]:
    size = len(task.classes)
    if size > MOST_IN_A_MATRIX:
        return []
    (counts,) = yield [np.bincount(size * rows.truth + rows.predicted.argmax(1), minlength=size**2)]
    matrix: list[list[int]] = counts.reshape(size, size).tolist()
    return matrix


def _brier(task: Task, rows: Predictions) -> Analysis[Estimate]:
    """Of two classes, only one probability counts, so the worst score is 1 and not 2."""
    worst = 1 if task.kind == "two classes" else 2
    misses = rows.predicted - (rows.truth[:, None] == np.arange(len(task.classes)))
    mean = yield from ratio(rows.owners, (misses**2).sum(1) * worst / 2, np.ones(len(rows)))
    assert mean
    score = mean.error()
    return score.model_copy(update={"high": min(worst, score.high)})
