"""Where the data is, how it is written, and what its columns are."""

from pathlib import Path
from typing import Literal, Self

from pydantic import ConfigDict, Field, PositiveInt, model_validator

from fedga_secure.config.model import Reference
from fedga_secure.records import Section
from fedga_secure.settings.run import Name

Task = Literal["classification", "regression"]


class Schema(Section):
    """A table's columns. Left out, it is worked out from the data; a real run must state it."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    task: Task | None = None
    classes: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()
    dates: tuple[str, ...] = ()
    categories: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    shape: tuple[PositiveInt, ...] = ()  # of one sample, for arrays instead of tables

    @property
    def features(self) -> list[str]:
        return [*self.numbers, *self.dates, *sorted(self.categories)]


class Spelling(Section):
    """How a file is written, for the cases that the file itself leaves open."""

    encoding: str = "utf-8-sig"
    decimal: Literal[".", ","] | None = None
    date_order: Literal["day-first", "month-first"] | None = None
    sheet: str | None = None


class Data(Spelling):
    path: Path | None = None
    sites: dict[Name, Path] = Field(default_factory=dict)
    factory: Reference | None = None
    test: Path | None = None
    target: str | None = None
    ignore: tuple[str, ...] = ()
    split: Literal["iid", "dirichlet"] = "iid"
    alpha: float = Field(0.5, gt=0)
    site_column: str | None = None
    group_column: str | None = None
    test_fraction: float = Field(0.2, ge=0, le=0.5)
    class_weights: Literal["auto", "balanced", "none"] = "auto"

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(map(bool, (self.path, self.sites, self.factory))) > 1:
            raise ValueError("give only one of path, sites and factory")
        return self
