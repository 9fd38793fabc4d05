"""A finished run in a few figures."""

from typing import Any, Literal

from pydantic import Field

from fedga_secure.records import Record
from fedga_secure.report import units
from fedga_secure.settings.run import SchemeName, StrategyName

_SEEN = (
    "the settings, who took part, the model's size, sample counts, picks, timings, "
    "and each participant's rounded losses and fitness"
)


class Summary(Record):
    version: Literal[1] = 1
    scheme: SchemeName
    strategy: StrategyName
    settings: dict[str, Any] = Field(repr=False)
    samples: dict[str, int | None] = Field(repr=False)  # None for one who never joined
    values: int
    rounds: int
    stop: str
    best_round: int
    final_round: int  # the round that bred the returned model
    excluded: list[str]
    regroupings: int
    bytes_up: int
    bytes_down: int
    other_bytes: int
    seconds: float
    metrics: dict[str, float] = Field(default_factory=dict)  # of the final model, on the test set
    notes: list[str] = Field(default_factory=list)

    @property
    def metric_name(self) -> str:
        return next(iter(self.metrics), "metric")

    def facts(self) -> list[tuple[str, str]]:
        """For the closing summary and the report alike."""
        rounds = f"{self.rounds} ({self.stop})"
        if self.final_round != self.rounds:
            rounds += f"; the model is round {self.final_round}'s, whose held-out loss was lowest"
        traffic = f"{units.size(self.bytes_up)} up, {units.size(self.bytes_down)} down"
        facts = [
            *((f"Test {name}", units.metric(name, value)) for name, value in self.metrics.items()),
            ("Rounds", rounds),
            ("Time", units.duration(self.seconds)),
            ("Bytes", f"{traffic}, {units.size(self.other_bytes)} for set-up and closing"),
            ("Excluded", ", ".join(self.excluded) or "nobody"),
            ("Group changes", str(self.regroupings)),
        ]
        if self.scheme == "plain":
            everything = f"EVERY MODEL AND STATISTIC, NOT ENCRYPTED; also {_SEEN}"
            return [*facts, ("The server saw", everything), ("It could not see", "rows of data")]
        hidden = "any parameter, any row of data, the scaling statistics, or the key"
        return [*facts, ("The server saw", f"ciphertexts, {_SEEN}"), ("It could not see", hidden)]
