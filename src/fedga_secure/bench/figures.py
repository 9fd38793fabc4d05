"""A benchmark's cases and results."""

import statistics
from typing import Literal, Self

from fedga_secure.records import Record


class Case(Record):
    scheme: str
    tensors: list[int]
    participants: int
    repeats: int

    @property
    def parameters(self) -> int:
        return sum(self.tensors)


class Timing(Record):
    median: float
    least: float
    most: float

    @classmethod
    def of(cls, seconds: list[float]) -> Self:
        return cls(median=statistics.median(seconds), least=min(seconds), most=max(seconds))

    def times(self, factor: float) -> Self:
        return type(self)(**{name: value * factor for name, value in self})


class Figures(Record):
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
    version: Literal[1] = 1
    hardware: str
    parameters: int
    participants: int
    link_mbit: float
    repeats: int
    results: list[Figures]
