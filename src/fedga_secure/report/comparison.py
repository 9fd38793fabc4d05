"""What `fedga compare` finds, and its tables."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Literal

from pydantic import Field

from fedga_secure.analyses.metrics.results import Estimate
from fedga_secure.records import Record
from fedga_secure.report import units
from fedga_secure.report.layout import Cells
from fedga_secure.report.summary import Summary

Estimates = dict[str, Estimate]
_BESIDE = ("AUROC", "Brier", "RMSE")  # shown beside the headline


class Entry(Record):
    """One run with one seed."""

    summary: Summary
    curve: list[float]  # the test metric after each round

    @property
    def label(self) -> str:
        """The run's strategy and scheme."""
        return f"{self.summary.strategy}, {self.summary.scheme}"

    @property
    def estimates(self) -> Estimates:
        """The test figures by name. A user's own metric has no interval."""
        if (findings := self.summary.findings) and findings.overall:
            return findings.overall.estimates
        return {n: Estimate(value=v, low=v, high=v) for n, v in self.summary.metrics.items()}

    @property
    def traffic(self) -> int:
        """The bytes sent in all rounds, both ways."""
        return self.summary.bytes_up + self.summary.bytes_down


class Gain(Record):
    """A site's own model against the first run's, on the same rows and with one seed."""

    rows: int
    alone: Estimates
    joined: Estimates
    gain: Estimate | None


class Comparison(Record):
    """What `comparison.json` holds."""

    version: Literal[1, 2] = 2  # version 2 only added fields
    seeds: list[int] = Field(default_factory=list)
    entries: list[Entry]
    baselines: dict[str, list[Estimates]] = Field(default_factory=dict)  # by model, then seed
    alone: dict[str, float]  # each participant's mean test metric when it trains by itself
    on_own_rows: dict[str, list[Gain]] = Field(default_factory=dict)  # by site, then seed
    on_all_rows: dict[str, list[Gain]] = Field(default_factory=dict)
    notes: list[str] = Field(default_factory=list)

    @property
    def metric_name(self) -> str:
        """The name of the headline figure."""
        return self.entries[0].summary.metric_name

    @property
    def unit(self) -> str:
        """What follows a difference in the headline figure."""
        return " points" if self.metric_name == "accuracy" else ""

    def positive(self) -> str:
        """Say which class is positive and from which probability, if there are two classes."""
        found = [entry.summary.findings for entry in self.entries]
        tasks = [each.task for each in found if each and each.task.kind == "two classes"]
        if not tasks:
            return ""
        low, high = (f"{end(task.threshold or 0 for task in tasks):g}" for end in (min, max))
        threshold = low if low == high else f"{low} to {high}, by run"
        task = tasks[0]
        return f"Positive is {task.target} = {task.positive}, from a probability of {threshold}."

    def by_label(self) -> dict[str, list[Entry]]:
        """Return each run's entries, one for each seed."""
        labels = dict.fromkeys(entry.label for entry in self.entries)
        return {label: [e for e in self.entries if e.label == label] for label in labels}

    def models(self) -> dict[str, list[Estimates]]:
        """Return the figures of each run and pooled model, for each seed."""
        runs = {label: [e.estimates for e in each] for label, each in self.by_label().items()}
        return runs | self.baselines

    def curves(self) -> dict[str, list[float]]:
        """Return each run's headline by round: means over the seeds, as far as all of them ran."""
        return {
            label: [*map(fmean, zip(*(entry.curve for entry in entries), strict=False))]
            for label, entries in self.by_label().items()
        }

    def tables(self, *, brief: bool = False) -> dict[str, Cells]:
        """Return the tables by heading. Brief ones fit a terminal."""
        shown = ("AUROC", "RMSE") if brief else _BESIDE
        beside = [name for name in shown if name in self.entries[0].estimates]
        tables = {"Models": self._models(beside), "Costs": self._costs()}
        beside = ["AUROC"] if "AUROC" in beside and not brief else []
        if own := self.on_own_rows:
            tables["What a site gains on its own test rows"] = self._gains(own, beside)
        gains = self._gains(self.on_all_rows, beside) if self.on_all_rows else self._alone()
        return tables | {"What a site gains on all test rows": gains}

    def _models(self, beside: list[str]) -> Cells:
        name, models, several = self.metric_name, self.models(), len(self.seeds) > 1
        names = [name, *beside]
        cells = [["Model", *(f"Test {each}" for each in names), f"{name} by seed"]]
        for label, seeds in models.items():
            values = [each[name].value for each in seeds if name in each]
            spread = " to ".join(units.metric(name, end(values)) for end in (min, max))
            figures = (units.cell(each, mean_of(s.get(each) for s in seeds)) for each in names)
            cells.append([label, *figures, spread])
        return cells if several else [row[:-1] for row in cells]

    def _costs(self) -> Cells:
        curves, runs = self.curves(), self.by_label()
        goal = min(map(max, curves.values()))  # the best that all of them reach
        seconds = {label: fmean(e.summary.seconds for e in each) for label, each in runs.items()}
        traffic = {label: fmean(e.traffic for e in each) for label, each in runs.items()}
        rounds = f"Rounds to {units.metric(self.metric_name, goal)}"
        cells = [["Run", rounds, "Time", "Bytes", "Cost of encryption"]]
        for label, curve in curves.items():
            cost, twin = "", f"{runs[label][0].summary.strategy}, plain"
            if twin in runs and twin != label:
                slower, larger = seconds[label] / seconds[twin], traffic[label] / traffic[twin]
                cost = f"{slower:.1f}x time, {larger:.1f}x bytes"
            reached = next(at for at, value in enumerate(curve, 1) if value >= goal)
            spent = units.duration(seconds[label]), units.size(traffic[label])
            cells.append([label, f"{reached} of {len(curve)}", *spent, cost])
        return cells if any(row[-1] for row in cells[1:]) else [row[:-1] for row in cells]

    def _gains(self, sites: Mapping[str, Sequence[Gain]], beside: list[str]) -> Cells:
        name = self.metric_name
        sides = [(each, side) for each in (name, *beside) for side in ("alone", "joined")]
        titles = [f"{each} {side}" if beside else side.title() for each, side in sides]
        cells = [["Site", "Rows", *titles, f"Gain in {name}", "Joining"]]
        for site, seeds in sites.items():
            means = [(n, mean_of(getattr(s, side).get(n) for s in seeds)) for n, side in sides]
            gain = mean_of(each.gain for each in seeds)
            cells.append(
                [
                    *(site, f"{fmean(each.rows for each in seeds):,.0f}"),
                    *(units.cell(each, mean).partition("\n")[0] for each, mean in means),
                    *self._verdict(gain),
                ]
            )
        return cells

    def _verdict(self, gain: Estimate | None) -> tuple[str, str]:
        if not gain:
            return "\u2013", "too few rows to tell"
        value, low, high = map(self.difference, (gain.value, gain.low, gain.high))
        verdict = "helps" if gain.low > 0 else "hurts" if gain.high < 0 else "no clear difference"
        return f"{value}{self.unit}\n{low} to {high}", verdict

    def difference(self, value: float) -> str:
        """Write a difference in the headline figure, with its sign."""
        if not value:
            return "0"
        return f"{100 * value:+.1f}" if self.unit else f"{value:+.3f}"

    def _alone(self) -> Cells:
        name = self.metric_name
        joined = fmean(each[name].value for each in self.models()[self.entries[0].label])
        return [["Site", f"Test {name} alone", "Gain by joining"]] + [
            [site, units.metric(name, value), self.difference(joined - value)]
            for site, value in self.alone.items()
        ]


def mean_of(seeds: Iterable[Estimate | None]) -> Estimate | None:
    """Average over the seeds. They draw on the same people, so the interval does not narrow."""
    found = [each for each in seeds if each]
    return Estimate.mean(found) if found else None
