"""What an evaluation finds. Everything here may be published: no figure is one person's value."""

from collections.abc import Sequence
from statistics import fmean
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field

from fedga_secure.records import Record

FEWEST = 5  # people behind any figure, and behind any step of an ROC curve
FEWEST_IN_A_POINT = 10  # of a plot that shows where on the scale those people are

# More digits would carry the decryption error of the model, which must stay secret.
Figure = Annotated[float, AfterValidator(lambda value: float(f"{value:.6g}"))]
Kind = Literal["two classes", "many classes", "regression", "survival"]


class Task(Record):
    """What a model predicts."""

    kind: Kind
    target: str
    event: str | None = None  # the target is then the time to it
    classes: tuple[str, ...] = ()
    positive: str | None = None
    threshold: float | None = None  # None: to be chosen on held-out rows
    centre: float = Field(0.0, exclude=True)  # of a quantity, to keep its powers in range
    scale: float = Field(1.0, exclude=True)

    @property
    def outcome(self) -> str:
        return f"the time {self.target} to the event {self.event}" if self.event else self.target

    @property
    def needs_threshold(self) -> bool:
        return self.kind == "two classes" and self.threshold is None

    def at(self, threshold: float | None) -> Self:
        """With this threshold, if it is of a kind that has one."""
        return self.model_copy(update={"threshold": threshold} if self.positive else {})


class Estimate(Record):
    """A figure with its 95% confidence interval."""

    value: Figure
    low: Figure
    high: Figure

    @classmethod
    def mean(cls, estimates: Sequence[Self]) -> Self:
        """Averaging the limits is safe however the figures depend on each other."""
        return cls(
            **{part: fmean(getattr(e, part) for e in estimates) for part in cls.model_fields}
        )


class Point(Record):
    """People with similar predictions: the mean prediction, and what was seen."""

    rows: int
    predicted: Figure
    seen: Estimate  # a share; a mean residual with one standard deviation; or a rate of events


class Results(Record):
    """Of one set of rows. A figure that the rows leave undefined is absent."""

    counts: dict[str, int]
    estimates: dict[str, Estimate] = Field(default_factory=dict)  # the first is the headline
    threshold: float | None = None
    confusion: list[list[int]] = Field(default_factory=list)  # by true class, then predicted
    by_class: dict[str, dict[str, Estimate]] = Field(default_factory=dict)
    roc: dict[str, list[tuple[Figure, Figure]]] = Field(default_factory=dict)
    points: list[Point] = Field(default_factory=list)
    importance: dict[str, Estimate] = Field(default_factory=dict)

    def withheld(self) -> "Results":
        size = {name: self.counts[name] for name in ("rows", "people")}
        return Results(counts=size, threshold=self.threshold)

    def flat(self) -> dict[str, float]:
        """Figures, then their limits, then counts."""
        limits = {
            f"{name} {side}": getattr(estimate, side)
            for name, estimate in self.estimates.items()
            for side in ("low", "high")
        }
        return {name: each.value for name, each in self.estimates.items()} | limits | self.counts


class Findings(Record):
    """A model's results on all test rows that this party can speak for, and site by site."""

    task: Task
    overall: Results | None  # None if the sites could not add theirs up
    sites: dict[str, Results] = Field(default_factory=dict)
    summed_over: tuple[str, ...] = ()  # empty if `overall` is of rows in one place
    is_noisy: bool = False  # `overall` is differentially private
    threshold_chosen: bool = False  # on held-out rows, and not given
