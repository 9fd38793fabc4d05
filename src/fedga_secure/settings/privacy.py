"""Differential privacy: what each site promises about each of its people."""

from typing import Self

from pydantic import Field, model_validator

from fedga_secure.records import Section


class Privacy(Section):
    epsilon: float = Field(ge=0.05, le=1000)  # over all runs that share a budget
    delta: float | None = Field(None, ge=1e-15, le=0.01)  # left out, well under 1 / people
    clip: float | None = Field(None, gt=0)  # the length of one person's gradient
    ranges: dict[str, tuple[float, float]] = Field(default_factory=dict)  # public, by column
    # A site has one budget for each. It is the site's own business, and no term of the run.
    cohort: str = Field("", max_length=64, exclude=True)

    @model_validator(mode="after")
    def _ranges_rise(self) -> Self:
        for name, (low, high) in self.ranges.items():
            if low >= high:
                raise ValueError(f"the range of {name!r} must be [low, high]")
        return self
