"""A model's results in words and tables, for the terminal and the pages alike."""

from collections.abc import Mapping

from fedga_secure.analyses.metrics.results import FEWEST, Findings, Results, Task
from fedga_secure.report import units
from fedga_secure.report.guarantee import NOISY_METHOD
from fedga_secure.report.layout import Cells, Facts

WITHHELD = "withheld, since too few people or sites had test rows to hide each one among them"
_MAIN = ("accuracy", "AUROC", "sensitivity", "specificity", "R2", "RMSE", "C-index")
_PREDICTIVE = ("PPV", "NPV")  # shown beside the counts that they come from


def is_withheld(results: Results) -> bool:
    return (
        results.counts["rows"] > 0
        and results.counts.keys() == {"rows", "people"}
        and not results.estimates
    )


def overall_name(findings: Findings) -> str:
    if findings.is_noisy:
        return "All sites, with noise"
    return "All sites" if findings.summed_over else "All rows"


def by_name(findings: Findings) -> list[tuple[str, Results]]:
    overall = [(overall_name(findings), findings.overall)] if findings.overall else []
    return [*overall, *findings.sites.items()]


def size(results: Results) -> str:
    counts = results.counts
    parts = [units.counted(counts["rows"], "row")]
    if counts["people"] != counts["rows"]:
        parts = [f"{parts[0]} of {counts['people']:,} people"]
    if "positives" in counts:
        parts.append(f"{counts['positives']:,} positive")
    if "events" in counts:
        parts.append(units.counted(counts["events"], "event"))
    return ", ".join(parts)


def decision(findings: Findings) -> str:
    """When a row counts as positive."""
    task, whose = findings.task, "all sites'" if findings.overall else "this site's"
    source = f"chosen on {whose} held-out rows" if findings.threshold_chosen else "fixed beforehand"
    return f"{task.target} = {task.positive}, from a probability of {task.threshold:g} ({source})"


def facts(findings: Findings) -> Facts:
    found = [("Positive", decision(findings))] if findings.task.kind == "two classes" else []
    if not (overall := findings.overall):
        return [*found, ("All sites", "no joint results: too few sites took part in the sums")]
    found.append(("Test rows", size(overall)))
    if is_withheld(overall):
        found.append(("Test results", WITHHELD))
    return found + [
        (f"Test {name}", f"{units.metric(name, each.value)} (95%: {units.limits(name, each)})")
        for name, each in overall.estimates.items()
    ]


def table(findings: Findings, *, brief: bool = False) -> Cells:
    """A row for all rows together, and one for each site. A brief one fits a terminal."""
    rows = by_name(findings)
    names = dict.fromkeys(name for _, results in rows for name in results.estimates)
    shown = [name for name in names if (name in _MAIN if brief else name not in _PREDICTIVE)]
    cells = [["", "Test rows", *shown]] + [
        [
            site,
            size(results).replace(" rows", "").replace(", ", "\n", 1),
            *(units.cell(name, results.estimates.get(name)) for name in shown),
        ]
        for site, results in rows
    ]
    return [[cell.partition("\n")[0] for cell in row] for row in cells] if brief else cells


def confusion(task: Task, results: Results) -> Cells:
    prefix = "predicted " if len(task.classes) == 2 else ""
    return [["Truth", *(prefix + name for name in task.classes)]] + [
        [name, *(f"{count:,}" for count in row)]
        for name, row in zip(task.classes, results.confusion, strict=True)
    ]


def decisions(sites: Mapping[str, Results]) -> Cells:
    """Each site's confusion matrix as a row."""
    kinds = ("true positives", "false negatives", "false positives", "true negatives")
    return [["", *kinds, *_PREDICTIVE]] + [
        [site, *(f"{results.counts[kind]:,}" for kind in kinds)]
        + [units.cell(name, results.estimates.get(name)) for name in _PREDICTIVE]
        for site, results in sites.items()
        if kinds[0] in results.counts
    ]


def classes(results: Results) -> Cells:
    names = dict.fromkeys(name for estimates in results.by_class.values() for name in estimates)
    return [["Class", *names]] + [
        [label, *(units.cell(name, estimates.get(name)) for name in names)]
        for label, estimates in results.by_class.items()
    ]


def _outcome_counts(results: Results) -> list[int]:
    return [results.counts.get("events", 0), *(n for row in results.confusion for n in row)]


def method(findings: Findings) -> list[str]:
    """What a methods section needs to say of these figures."""
    kind = findings.task.kind
    notes = [
        "Ranges are 95% confidence intervals for this model on other people like these. They do "
        "not cover training again. A dash is a figure that the rows leave undefined, or one that "
        f"would tell of a site with under {FEWEST} people, by itself or by subtraction."
    ]
    if any(0 < n < FEWEST for _, each in by_name(findings) for n in _outcome_counts(each)):
        notes.append(
            f"Counts are exact, and some are under {FEWEST}. Check them against your rules on "
            "small numbers before you publish them."
        )
    if any(each.counts["people"] != each.counts["rows"] for _, each in by_name(findings)):
        notes.append(
            "Some people have several rows. Every row counts once in a figure; the intervals take "
            "people as independent, and allow for one person's rows being alike."
        )
    if kind == "many classes":
        notes.append("AUROC, PR-AUC and recall are means over the classes, each against the rest.")
    if kind == "survival":
        pairs = "only pairs of rows from the same site" if findings.summed_over else "all pairs"
        notes.append(
            f"The overall C-index is Harrell's and compares {pairs} in which one is known to have "
            "had the event first. Equal risks count as half."
        )
    elif findings.is_noisy:
        notes.append(NOISY_METHOD)
    elif findings.summed_over and kind != "regression":
        notes.append(
            "The joint AUROC and PR-AUC come from counts in bands of scores, and so differ a "
            "little from those of pooled rows. Each site's own are exact."
        )
    if findings.summed_over:
        notes.append(f"Joint figures are sums over {units.listing(findings.summed_over)}.")
    return notes
