"""The tables of `fedga compare`."""

from typing import Literal

from fedga_secure.records import Record
from fedga_secure.report import units
from fedga_secure.report.summary import Summary

Cells = list[list[str]]  # a header row, then the others


class Entry(Record):
    summary: Summary
    curve: list[float]  # the test metric after each round

    @property
    def label(self) -> str:
        return f"{self.summary.strategy}, {self.summary.scheme}"

    @property
    def final(self) -> float:
        return self.summary.metrics[self.summary.metric_name]

    @property
    def traffic(self) -> int:
        return self.summary.bytes_up + self.summary.bytes_down


class Comparison(Record):
    version: Literal[1] = 1
    entries: list[Entry]
    alone: dict[str, float]  # each participant's test metric when it trains by itself

    @property
    def metric_name(self) -> str:
        return self.entries[0].summary.metric_name

    def runs(self) -> Cells:
        name = self.metric_name
        goal = min(max(entry.curve) for entry in self.entries)  # the best that all of them reach
        twins = {e.summary.strategy: e for e in self.entries if e.summary.scheme == "plain"}
        header = ["Run", f"Test {name}", f"Rounds to {units.metric(name, goal)}", "Time", "Bytes"]
        rows = [[*header, "Cost of encryption"]]
        for entry in self.entries:
            cost, twin = "", twins.get(entry.summary.strategy)
            if twin and twin is not entry:
                slower = entry.summary.seconds / twin.summary.seconds
                cost = f"{slower:.1f}x time, {entry.traffic / twin.traffic:.1f}x bytes"
            reached = next(at for at, value in enumerate(entry.curve, 1) if value >= goal)
            rows.append(
                [
                    *(
                        entry.label,
                        units.metric(name, entry.final),
                        f"{reached} of {len(entry.curve)}",
                    ),
                    *(units.duration(entry.summary.seconds), units.size(entry.traffic), cost),
                ]
            )
        return rows

    def sites(self) -> Cells:
        name, joint = self.metric_name, self.entries[0]
        rows = [
            ["Participant", "Samples", f"Test {name} alone", f"Gain by joining ({joint.label})"]
        ]
        for site, value in self.alone.items():
            gain = joint.final - value
            shown = f"{100 * gain:+.1f} points" if name == "accuracy" else f"{gain:+.3f}"
            rows.append([site, str(joint.summary.samples[site]), units.metric(name, value), shown])
        return rows
