"""Judging a model on test rows, at one site or at all of them."""

from collections.abc import Mapping
from dataclasses import dataclass

from fedga_secure.analyses.metrics import classification, quantities
from fedga_secure.analyses.metrics.crowd import crowd_of
from fedga_secure.analyses.metrics.importance import Shuffled, importance
from fedga_secure.analyses.metrics.predictions import Predictions
from fedga_secure.analyses.metrics.results import FEWEST, Results, Task
from fedga_secure.analyses.sums import Analysis, add_up, together


@dataclass(frozen=True)
class Evidence:
    """What one site knows about a model."""

    test: Predictions
    held_out: Predictions | None = None  # to choose a threshold on, if the task has none
    shuffled: Shuffled | None = None


def judge(task: Task, evidence: Evidence) -> Analysis[Results]:
    """This site's part in the results of all sites. Of too few people, only the number is told."""
    rows, threshold = evidence.test, classification.threshold_for(task, evidence.held_out)
    crowd = yield from crowd_of(rows)
    size = {"rows": crowd.rows, "people": crowd.people}
    if not crowd.enough:
        return Results(counts=size, threshold=(yield from threshold) if task.positive else None)
    if task.kind == "two classes":
        figures = classification.two_classes(task, rows, threshold, crowd.alone)
    elif task.kind == "many classes":
        figures = classification.many_classes(task, rows, crowd.alone)
    elif task.kind == "regression":
        figures = quantities.regression(task, rows, crowd.alone)
    else:
        figures = quantities.survival(rows, crowd.alone)
    found = yield from together(
        {"figures": figures, "importance": importance(task, evidence.shuffled)}
    )
    results: Results = found["figures"]
    results.counts, results.importance = size | results.counts, found["importance"]
    return results


def judge_alone(task: Task, evidence: Evidence) -> Results:
    """The results of rows that are in one place."""
    return add_up([judge(task, evidence)])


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
