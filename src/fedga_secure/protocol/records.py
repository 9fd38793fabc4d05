"""What the server knows about each round."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

from pydantic import Field

from fedga_secure.records import Record


class RoundRecord(Record):
    """One round of a run, and one line of `history.jsonl`.

    With data files, the held-out losses and the fitness are rounded to about what one person can
    move them by, and a site that scores on few people has none under its name.
    """

    version: Literal[1, 2] = 2  # 1 lacks only fields that have defaults
    round: int
    mean_fitness: float | None  # None under differential privacy, as is the loss
    held_out_loss: float | None = None  # of the best candidate that was scored, bred a round before
    training_loss: float | None = None  # the sites' mean, by samples
    metrics: dict[str, float] = Field(default_factory=dict)  # held-out means, like the fitness
    # Had the run ended here; known only in a local run. The first of the named is the headline.
    test_metric: float | None = None
    test_metrics: dict[str, float] = Field(default_factory=dict)
    bytes_up: int
    bytes_down: int
    candidates: int  # how many each participant was sent
    momentum: float
    fitness: dict[str, float | None] = Field(repr=False)
    losses: dict[str, tuple[float, ...]] = Field(repr=False)
    picks: dict[str, int] = Field(repr=False)
    groups: list[dict[str, int]] = Field(repr=False)  # members and weights; none if nothing bred
    capped: bool = False  # max_share moved the weights
    regrouped: bool
    left_out: dict[str, str]  # name -> reason
    flagged: dict[str, str] = Field(default_factory=dict)  # kept, but suspected
    refused: list[str] = Field(repr=False)
    seconds: dict[str, float] = Field(repr=False)  # by stage, summed over participants


@contextmanager
def timed(seconds: dict[Any, float], stage: str) -> Iterator[None]:
    """Add the time that the block takes to `seconds[stage]`."""
    start = time.perf_counter()
    yield
    seconds[stage] = round(seconds.get(stage, 0) + time.perf_counter() - start, 5)
