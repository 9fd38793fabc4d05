"""A benchmark's cases and results."""

import statistics
from typing import Literal, Self

from fedga_secure.records import Record


class Case(Record):
    """What one process measures: a scheme, and a model with tensors of these sizes."""

    scheme: str
    tensors: list[int]
    participants: int
    repeats: int

    @property
    def parameters(self) -> int:
        """How many the model has."""
        return sum(self.tensors)


class Timing(Record):
    """The seconds that repeats of one step took."""

    median: float
    least: float
    most: float

    @classmethod
    def of(cls, seconds: list[float]) -> Self:
        """Summarise the repeats."""
        return cls(median=statistics.median(seconds), least=min(seconds), most=max(seconds))

    def times(self, factor: float) -> Self:
        """Return the timing of a job that is larger by `factor`."""
        return type(self)(**{name: value * factor for name, value in self})


class Figures(Record):
    """One scheme's results. Those named in `extrapolated` were scaled up from a smaller case."""

    scheme: str
    measured_parameters: int
    measured_participants: int
    extrapolated: list[str] = []  # noqa: RUF012
    keygen: Timing
    encrypt: Timing
    mix: Timing
    decrypt: Timing
    bytes_up: int  # for one participant
    bytes_down: int  # for one participant and one candidate
    error: float
    peak_memory: int = 0
    round_seconds: float = 0.0


class Overhead(Record):
    """A whole benchmark, as it is stored."""

    version: Literal[1] = 1
    hardware: str
    parameters: int
    participants: int
    link_mbit: float
    repeats: int
    results: list[Figures]
