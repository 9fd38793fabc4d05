"""The sections of a page that show a model's results."""

from collections.abc import Iterator
from functools import partial

from fedga_secure.evaluation.results import FEWEST, FEWEST_IN_A_POINT, Findings, Results, Task
from fedga_secure.report import charts, units
from fedga_secure.report import findings as words
from fedga_secure.report.charts import Axis
from fedga_secure.report.layout import Figure, Section, render

_TILES, _MOST_CURVES, _MOST_ROWS = 6, 10, 20
_LOSSES = {
    "two classes": "rise in the Brier score",
    "many classes": "rise in the Brier score",
    "regression": "rise in squared error / the target's variance",
    "survival": "fall in the C-index",
}
_percent = "{:.0%}".format


def sections(findings: Findings, here: str | None = None) -> list[Section]:
    """With `here`, that site's own plots follow the joint ones."""
    task, overall = findings.task, findings.overall
    positive = [f"Positive is {words.decision(findings)}."] if task.kind == "two classes" else []
    found = []
    if overall:
        found.append(
            Section(
                "Results" + " of all sites" * bool(findings.summed_over),
                text=[" ".join([f"Tested on {words.size(overall)}.", *positive])],
                tiles=_tiles(overall),
                figures=[*_plots(task, overall), *_across_sites(findings)],
            )
        )
    if here and (own := findings.sites.get(here)):
        missing = [] if overall else ["Too few sites took part in the sums for joint results."]
        found.append(
            Section(
                f"Results at {here}",
                text=[*missing, " ".join([f"Tested on {words.size(own)}.", *positive])],
                tiles=_tiles(own),
                figures=list(_plots(task, own)),
            )
        )
    tables = [words.table(findings)]
    if task.kind == "two classes":
        tables.append(words.decisions(dict(words.by_name(findings))))
    if overall and overall.by_class:
        tables.append(words.classes(overall))
    return [*found, Section("All figures", tables=tables, notes=words.method(findings))]


def _tiles(results: Results) -> list[tuple[str, str, str]]:
    return [
        (name, units.metric(name, each.value), units.limits(name, each))
        for name, each in results.estimates.items()
        if name not in ("PPV", "NPV")
    ][:_TILES]


def _plots(task: Task, results: Results) -> Iterator[Figure]:
    if 0 < len(results.roc) <= _MOST_CURVES:
        yield _roc(task, results)
    if results.points:
        draw = {"regression": _residuals, "survival": _risk_groups}.get(task.kind, _calibration)
        yield draw(task, results)
    if results.importance:
        yield _importance(task, results)
    if results.confusion:
        matrix = render("table.html", cells=words.confusion(task, results))
        yield Figure("Confusion matrix", matrix, "Rows are the truth, and columns the prediction.")


def _roc(task: Task, results: Results) -> Figure:
    marks, found = {}, results.estimates
    if task.kind == "two classes":
        point = 1 - found["specificity"].value, found["sensitivity"].value
        marks[f"threshold {results.threshold:g}"] = point
    across, up = (
        Axis.around(name, [0, 1], _percent) for name in ("1 - specificity", "sensitivity")
    )
    picture = charts.plot(across, up, curves=results.roc, marks=marks, guide=((0, 0), (1, 1)))
    return Figure("ROC curve", picture, f"Each step holds at least {FEWEST} people.")


def _calibration(task: Task, results: Results) -> Figure:
    ranges = [(point.predicted, point.seen) for point in results.points]
    reach = [0, *(max(at, seen.high) for at, seen in ranges)]
    said, seen = "predicted probability", "share positive"
    if task.kind == "many classes":
        said, seen = "probability of the predicted class", "share predicted rightly"
    across, up = (Axis.around(title, reach, lambda v: f"{100 * v:g}%") for title in (said, seen))
    top = up.ends[1]
    return Figure(
        "Calibration",
        charts.plot(across, up, ranges=ranges, guide=((0, 0), (top, top))),
        f"Each dot is at least {FEWEST_IN_A_POINT} people with similar predictions. "
        "On the line, probabilities mean what they say.",
    )


def _residuals(task: Task, results: Results) -> Figure:
    ranges = [(point.predicted, point.seen) for point in results.points]
    across = Axis.around(f"predicted {task.target}", [at for at, _ in ranges])
    limits = [limit for _, seen in ranges for limit in (0, seen.low, seen.high)]
    left, right = across.ends
    up = Axis.around("truth - prediction", limits)
    return Figure(
        "Residuals",
        charts.plot(across, up, ranges=ranges, guide=((left, 0), (right, 0))),
        f"Each dot is the mean of at least {FEWEST_IN_A_POINT} people with similar predictions, "
        "with one standard deviation either way.",
    )


def _risk_groups(task: Task, results: Results) -> Figure:
    rows = [
        (f"group {number}, {units.counted(point.rows, 'row')}", point.seen)
        for number, point in enumerate(results.points, 1)
    ]
    return Figure(
        "Events by predicted risk",
        charts.forest(rows, f"events per unit of {task.target}", "{:.2g}".format, guide=0),
        "Group 1 has the lowest predicted risk.",
    )


def _importance(task: Task, results: Results) -> Figure:
    rows = list(results.importance.items())
    part = f" These are the first {_MOST_ROWS} of {len(rows)}." * (len(rows) > _MOST_ROWS)
    return Figure(
        "Which columns matter",
        charts.forest(rows[:_MOST_ROWS], _LOSSES[task.kind], "{:z.3f}".format, guide=0),
        "How much worse the model does when a column is shuffled within each site's test rows. "
        f"Columns that carry the same information hide each other.{part}",
    )


def _across_sites(findings: Findings) -> Iterator[Figure]:
    rows = words.by_name(findings)
    if not (findings.overall and findings.overall.estimates and 2 < len(rows) <= _MOST_ROWS):
        return
    overall = findings.overall.estimates
    for name in [next(iter(overall)), *overall.keys() & {"AUROC"}]:
        shown = [(site, each.estimates[name]) for site, each in rows if name in each.estimates]
        picture = charts.forest(shown, name, partial(units.metric, name), guide=overall[name].value)
        yield Figure(f"Test {name} by site", picture)
