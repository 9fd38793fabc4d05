"""The final model's test results over all sites, from one tally of noisy counts."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from fedga_secure.analyses.metrics.predictions import Predictions
from fedga_secure.analyses.metrics.ranking import log_odds
from fedga_secure.analyses.metrics.results import Estimate, Results, Task
from fedga_secure.analyses.metrics.threshold import EVEN, FEWEST_FOUND, MISS, RARE
from fedga_secure.arrays import Floats
from fedga_secure.disclosure.mechanism import Histogram
from fedga_secure.privacy.counting import Counts

_REACH = 3.0  # of a quantity and of its errors, in standard deviations
_DRAWS = 2000
Figures = Callable[[Floats], dict[str, Floats]]  # of counts along the last axis


def bands_for(people: int, epsilon: float) -> int:
    """As many as the noise leaves room for. Every site arrives at the same."""
    return 2 * int(np.clip(people * epsilon / 500, 2, 16))


def histograms(task: Task, rows: Predictions, bands: int) -> list[Histogram]:
    """Of one row for each person."""
    if task.kind == "two classes":
        positive = task.classes.index(str(task.positive))
        band = _edges(task, bands).searchsorted(log_odds(rows.predicted[:, positive]), "right")
        return [(2 * bands, band + bands * (rows.truth == positive), 1.0)]
    if task.kind == "many classes":
        return [(2, (rows.predicted.argmax(1) == rows.truth).astype(np.intp), 1.0)]
    truth = (rows.truth - task.centre) / (_REACH * task.scale)
    errors = (rows.truth - rows.predicted) / (_REACH * task.scale)
    everyone = np.zeros(len(rows), np.intp)
    return [(1, everyone, weights) for weights in (1.0, truth**2, errors**2)]


def results(task: Task, counts: Counts) -> Results:
    """The intervals allow for the noise as well as for the luck of the test rows."""
    cells, threshold = counts.cells, task.threshold
    figures = _of_quantities(task) if task.kind == "regression" else _of_classes
    if task.kind == "two classes":
        no, yes = np.split(cells, 2)
        cut, edges = (
            len(no) // 2 if threshold else _cut(no, yes, counts.noise),
            _edges(task, len(no)),
        )
        figures, threshold = _of_two_classes(cut), threshold or float(expit(edges[cut - 1]))
    spread = np.sqrt(counts.noise**2 + cells.clip(0))
    draws = cells + spread * np.random.default_rng(0).standard_normal((_DRAWS, len(cells)))
    found, drawn = figures(cells), figures(draws)
    estimates = {
        name: Estimate(
            value=float(value),
            low=min(value, np.quantile(drawn[name], 0.025)),
            high=max(value, np.quantile(drawn[name], 0.975)),
        )
        for name, value in found.items()
    }
    size = dict.fromkeys(("rows", "people"), counts.people)
    return Results(counts=size, estimates=estimates, threshold=threshold and round(threshold, 6))


def _edges(task: Task, bands: int) -> Floats:
    """Between the bands, in log-odds. The middle one is the stated threshold, or one half."""
    middle = log_odds(np.array([task.threshold or EVEN]))
    return np.asarray(middle + min(1.25, 16 / bands) * np.arange(1 - bands // 2, bands // 2))


def _cut(no: Floats, yes: Floats, noise: float) -> int:
    """The first band that counts as positive. It moves only for a class that is rare or missed."""
    middle = len(no) // 2
    if yes.sum() > no.sum():
        return len(no) - _cut(yes[::-1], no[::-1], noise)
    cases = yes.sum()
    hits, alarms = (each[::-1].cumsum()[::-1].clip(0) for each in (yes, no))
    is_served = hits[middle] >= FEWEST_FOUND * cases and cases >= RARE * (cases + no.sum())
    if is_served or cases < noise * len(no) ** 0.5:
        return middle
    scores = hits / (MISS * cases + hits + alarms)
    return 1 + int(scores[1 : middle + 1].argmax())


def _share(part: Floats, whole: Floats) -> Floats:
    return np.asarray((part / np.maximum(whole, 1)).clip(0, 1))


def _of_two_classes(cut: int) -> Figures:
    def figures(cells: Floats) -> dict[str, Floats]:
        no, yes = np.split(cells, 2, -1)
        cleared, found = no[..., :cut].sum(-1), yes[..., cut:].sum(-1)
        ordered = (yes * (no.cumsum(-1) - no / 2)).sum(-1)
        return {
            "accuracy": _share(cleared + found, cells.sum(-1)),
            "AUROC": _share(ordered, no.sum(-1) * yes.sum(-1)),
            "sensitivity": _share(found, yes.sum(-1)),
            "specificity": _share(cleared, no.sum(-1)),
        }

    return figures


def _of_classes(cells: Floats) -> dict[str, Floats]:
    return {"accuracy": _share(cells[..., 1], cells.sum(-1))}


def _of_quantities(task: Task) -> Figures:
    def figures(cells: Floats) -> dict[str, Floats]:
        people, squares, errors = cells.T
        return {
            "R2": 1 - errors.clip(0) / np.maximum(squares, 1),
            "RMSE": np.sqrt(_share(errors, people)) * _REACH * task.scale,
        }

    return figures
