"""Judging a model on test rows, at one site or at all of them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fedga_secure.evaluation import classification, quantities
from fedga_secure.evaluation.importance import Shuffled, importance
from fedga_secure.evaluation.predictions import Predictions
from fedga_secure.evaluation.results import FEWEST, Results, Task
from fedga_secure.evaluation.sums import Summing, add_up, together


@dataclass(frozen=True)
class Evidence:
    """What one site knows about a model."""

    test: Predictions
    held_out: Predictions | None = None  # to choose a threshold on, if the task has none
    shuffled: Shuffled | None = None


def judge(task: Task, evidence: Evidence, *, alone: bool = False) -> Summing[Results]:
    """This site's part in the results of all sites, in at most four stages."""
    rows = evidence.test
    if task.kind == "two classes":
        figures = classification.two_classes(task, rows, evidence.held_out, alone)
    elif task.kind == "many classes":
        figures = classification.many_classes(task, rows, alone)
    elif task.kind == "regression":
        figures = quantities.regression(task, rows)
    else:
        figures = quantities.survival(rows)
    found = yield from together(
        {"size": _size(rows), "figures": figures, "importance": importance(task, evidence.shuffled)}
    )
    results: Results = found["figures"]
    results.counts, results.importance = found["size"] | results.counts, found["importance"]
    return results if results.counts["people"] >= FEWEST else results.withheld()


def judge_alone(task: Task, evidence: Evidence) -> Results:
    """The results of rows that are in one place."""
    return add_up([judge(task, evidence, alone=True)])


def judge_each(task: Task, sites: Mapping[str, Evidence]) -> dict[str, Results]:
    """For publishing beside the total. If that total less the sites shown would be a few people's
    results, the smallest site's are withheld too."""
    found = {name: judge_alone(task, evidence) for name, evidence in sites.items()}
    people = {name: results.counts["people"] for name, results in found.items()}
    shown = [name for name, count in people.items() if count >= FEWEST]
    if shown and 0 < sum(count for count in people.values() if count < FEWEST) < FEWEST:
        smallest = min(shown, key=people.__getitem__)
        found[smallest] = found[smallest].withheld()
    return found


def _size(rows: Predictions) -> Summing[dict[str, int]]:
    (counts,) = yield [np.array([len(rows), rows.people.count])]
    return dict(zip(("rows", "people"), counts.tolist(), strict=True))
