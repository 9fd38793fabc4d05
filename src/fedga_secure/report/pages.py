"""The HTML reports."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from markupsafe import Markup

from fedga_secure.protocol.records import RoundRecord
from fedga_secure.report import charts, units
from fedga_secure.report.comparison import Cells, Comparison
from fedga_secure.report.summary import Summary

_MOST_PARTICIPANTS, _MOST_ROUNDS = 60, 300  # in the picture; history.jsonl has them all
_STAGES = ("decrypt", "score", "train", "encrypt", "mix")


class Square(NamedTuple):
    style: str
    text: str
    title: str


def page(
    title: str,
    lead: str,
    tables: Mapping[str, Cells],
    figures: Mapping[str, Markup],
    notes: Sequence[str] = (),
) -> str:
    template = charts.templates.get_template("tables.html")
    return template.render(title=title, lead=lead, tables=tables, figures=figures, notes=notes)


def comparison_page(comparison: Comparison) -> str:
    entries, name = comparison.entries, comparison.metric_name
    first = entries[0].summary
    return page(
        "Comparison",
        f"{len(first.samples)} participants, {first.values:,} parameters, one split and seed.",
        {"Runs": comparison.runs(), "Each participant alone": comparison.sites()},
        {
            f"Test {name}": charts.lines({entry.label: entry.curve for entry in entries}),
            "Time": charts.bars({e.label: e.summary.seconds for e in entries}, units.duration),
            "Bytes": charts.bars({entry.label: entry.traffic for entry in entries}, units.size),
        },
    )


def run_page(summary: Summary, history: Sequence[RoundRecord]) -> str:
    curves = {"mean fitness (held-out)": [record.mean_fitness for record in history]}
    if tested := [record.test_metric for record in history if record.test_metric is not None]:
        curves[f"test {summary.metric_name}"] = tested
    seconds = {stage: sum(r.seconds.get(stage, 0) for r in history) for stage in _STAGES}
    traffic = {"up": [r.bytes_up for r in history], "down": [r.bytes_down for r in history]}
    troubled = Counter(name for record in history for name in record.left_out)
    shown = set(sorted(summary.samples, key=lambda name: -troubled[name])[:_MOST_PARTICIPANTS])
    names, rounds = [name for name in summary.samples if name in shown], history[-_MOST_ROUNDS:]
    coloured = list(zip(rounds, _group_numbers(rounds), strict=True))
    return charts.templates.get_template("run.html").render(
        title="Training run",
        lead=f"{summary.strategy} strategy under {summary.scheme}: "
        f"{len(summary.samples)} participants, {summary.values:,} parameters.",
        summary=summary,
        notes=summary.notes,
        figures={
            "Fitness and test metric": charts.lines(curves),
            "Bytes per round, all participants": charts.lines(traffic, units.size, floor=0),
            "Time by stage, all parties": charts.bars(seconds, units.duration),
        },
        rounds=rounds,
        grid={name: [_square(*each, name) for each in coloured] for name in names},
        partial=len(names) < len(summary.samples) or len(rounds) < len(history),
        left_out=_left_out(history, shown),
        colours=charts.COLOURS,
    )


def _group_numbers(rounds: Sequence[RoundRecord]) -> Iterator[dict[str, int]]:
    """By participant. A group keeps its number while another sits a round out."""
    numbers: dict[str, int] = {}
    for record in rounds:
        if record.regrouped or any(members.keys() - numbers.keys() for members in record.groups):
            numbers = {name: at for at, members in enumerate(record.groups) for name in members}
        yield numbers


def _square(record: RoundRecord, groups: dict[str, int], name: str) -> Square:
    where = f"{name}, round {record.round}"
    if name in record.left_out:
        text = "\u00d7" if name in record.fitness else "\u2013"
        return Square("out", text, f"{where}: {record.left_out[name]}")
    if (group := groups.get(name)) is None or name not in record.picks:
        return Square("out", "", where)
    pick = record.picks[name]
    details = f"group {group + 1}, picked candidate {pick}, fitness {record.fitness[name]}"
    return Square(f"g{group}", str(pick) if record.candidates > 1 else "", f"{where}: {details}")


def _left_out(history: Sequence[RoundRecord], names: set[str]) -> Cells:
    spans: dict[tuple[str, str], list[list[int]]] = {}
    for record in history:
        for name in names & record.left_out.keys():
            runs = spans.setdefault((name, record.left_out[name]), [])
            if runs and runs[-1][1] == record.round - 1:
                runs[-1][1] = record.round
            else:
                runs.append([record.round, record.round])
    return [["Participant", "Rounds", "Reason"]] + [
        [name, ", ".join(f"{a}\u2013{b}" if a < b else str(a) for a, b in runs), reason]
        for (name, reason), runs in sorted(spans.items())
    ]
