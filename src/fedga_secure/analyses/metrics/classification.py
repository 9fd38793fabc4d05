"""Results for a model that predicts classes."""

from statistics import fmean

import numpy as np

from fedga_secure.analyses.metrics.bands import CELLS
from fedga_secure.analyses.metrics.crowd import crowd_of
from fedga_secure.analyses.metrics.importance import losses
from fedga_secure.analyses.metrics.intervals import Ratio, over_classes, ratio, wilson
from fedga_secure.analyses.metrics.predictions import Predictions
from fedga_secure.analyses.metrics.ranking import Ranking, bands_of, log_odds, ranking
from fedga_secure.analyses.metrics.results import Estimate, Results, Task
from fedga_secure.analyses.metrics.threshold import EVEN, choose_threshold
from fedga_secure.analyses.sums import Analysis, together
from fedga_secure.arrays import Flags, Floats

MOST_IN_A_MATRIX, MOST_RANKED = 30, 100  # classes; beyond, the tallies would grow too large


def _chances_and_cases(task: Task, rows: Predictions) -> tuple[Floats, Flags]:
    assert task.positive is not None
    positive = task.classes.index(task.positive)
    return rows.predicted[:, positive], rows.truth == positive


def threshold_for(task: Task, held_out: Predictions | None) -> Analysis[float]:
    if task.threshold is not None:
        return task.threshold
    assert held_out is not None
    crowd = yield from crowd_of(held_out)
    if not crowd.enough:
        return EVEN
    chances, cases = _chances_and_cases(task, held_out)
    return (yield from choose_threshold(chances, cases, held_out.people, crowd.alone))


def decide(task: Task, rows: Predictions, threshold: float) -> Floats:
    """The number of the class that each row is given."""
    positive = task.classes.index(str(task.positive))
    return np.where(rows.predicted[:, positive] >= threshold, positive, 1 - positive)


def two_classes(
    task: Task, rows: Predictions, choosing: Analysis[float], alone: bool
) -> Analysis[Results]:
    chances, cases = _chances_and_cases(task, rows)
    first = yield from together(
        {"threshold": choosing, "bands": bands_of(chances, rows.people, alone)}
    )
    threshold, bands = first["threshold"], first["bands"]
    if not alone:
        bands = bands.cut_at(float(log_odds(np.array(threshold))))
    found = yield from together(
        {
            "decisions": _decisions(task, rows, threshold),
            "ranking": ranking(bands, chances, cases, rows.people),
            "Brier": ratio(rows.people, *losses(task, rows)),
        }
    )
    results: Results = found["decisions"]
    ranked, shares = found["ranking"], results.estimates
    headline = {"accuracy": shares.pop("accuracy")}
    results.estimates = headline | ranked.estimates | shares | _brier(task, found["Brier"])
    results.roc = {str(task.positive): ranked.roc} if ranked.roc else {}
    results.points = ranked.calibration
    return results


def _decisions(task: Task, rows: Predictions, threshold: float) -> Analysis[Results]:
    chances, cases = _chances_and_cases(task, rows)
    flagged = chances >= threshold
    among = {
        "accuracy": np.ones(len(rows), bool),
        "sensitivity": cases,
        "specificity": ~cases,
        "PPV": flagged,
        "NPV": ~flagged,
    }
    right = flagged == cases
    shares = {name: ratio(rows.people, right & these, these) for name, these in among.items()}
    positive = task.classes.index(str(task.positive))
    decided = decide(task, rows, threshold)
    found = yield from together(
        {"shares": together(shares), "matrix": _matrix(task, rows, decided)}
    )
    matrix, negative = found["matrix"], 1 - positive
    return Results(
        counts={
            "positives": sum(matrix[positive]),
            "true positives": matrix[positive][positive],
            "false negatives": matrix[positive][negative],
            "false positives": matrix[negative][positive],
            "true negatives": matrix[negative][negative],
        },
        estimates={name: each.share() for name, each in found["shares"].items() if each},
        threshold=threshold,
        confusion=matrix,
    )


def many_classes(task: Task, rows: Predictions, alone: bool) -> Analysis[Results]:
    """Each class is judged against the rest, and the classes that occur are averaged."""
    people, decided = rows.people, rows.predicted.argmax(1)
    right = decided == rows.truth
    members = {name: rows.truth == at for at, name in enumerate(task.classes)}
    cells = max(32, 2 * CELLS // len(members))

    def rank(chances: Floats, cases: Flags) -> Analysis[Ranking]:
        bands = yield from bands_of(chances, people, alone, cells)
        return (yield from ranking(bands, chances, cases, people))

    rankings = {
        name: rank(chances, cases)
        for (name, cases), chances in zip(members.items(), rows.predicted.T, strict=True)
        if len(members) <= MOST_RANKED
    }
    found = yield from together(
        {
            "accuracy": ratio(people, right, np.ones(len(rows))),
            "Brier": ratio(people, *losses(task, rows)),
            "matrix": _matrix(task, rows, decided),
            "confidence": rank(rows.predicted.max(1), right),
            "recalls": together({n: ratio(people, right & m, m) for n, m in members.items()}),
            "rankings": together(rankings),
        }
    )
    recalls = {name: each for name, each in found["recalls"].items() if each}
    ranked = {name: each for name, each in found["rankings"].items() if each.estimates}
    estimates = {"accuracy": found["accuracy"].share()}
    for name in ("AUROC", "PR-AUC") if ranked else ():
        estimates[name] = over_classes([each.estimates[name] for each in ranked.values()])
    trials = len(recalls) ** 2 / sum(1 / each.people for each in recalls.values())
    estimates["recall"] = wilson(fmean(each.value for each in recalls.values()), trials)
    return Results(
        counts={},
        estimates=estimates | _brier(task, found["Brier"]),
        confusion=found["matrix"],
        by_class={
            name: {"recall": each.share()} | (ranked[name].estimates if name in ranked else {})
            for name, each in recalls.items()
        },
        roc={name: each.roc for name, each in ranked.items() if each.roc},
        points=found["confidence"].calibration,
    )


def _matrix(task: Task, rows: Predictions, decided: Floats) -> Analysis[list[list[int]]]:
    size = len(task.classes)
    if size > MOST_IN_A_MATRIX:
        return []
    (counts,) = yield [np.bincount(size * rows.truth + decided, minlength=size**2)]
    matrix: list[list[int]] = counts.reshape(size, size).tolist()
    return matrix


def _brier(task: Task, mean: Ratio) -> dict[str, Estimate]:
    worst = 1 if task.kind == "two classes" else 2
    score = mean.error()
    return {"Brier": score.model_copy(update={"high": min(worst, score.high)})}
