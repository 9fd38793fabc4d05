"""Where the data is, how it is written, and what its columns are."""

import unicodedata
from collections import Counter
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, PositiveInt, model_validator

from fedga_secure.config.model import Reference
from fedga_secure.records import Section
from fedga_secure.settings.run import Name

Task = Literal["classification", "regression", "survival"]
SPARE_CODES = 8  # the slots of a column that is not under `hashed`
MAX_BUCKETS = 1 << 16


def fold_text(text: str) -> str:
    """Return a spelling that ignores letter case, spacing and Unicode form."""
    normal = unicodedata.normalize("NFKC", text)
    return " ".join(normal.strip("\ufeff\u200b\0").casefold().split())


class Schema(Section):
    """A table's columns. Left out, it is worked out from the data; a real run must state it."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    task: Task | None = None
    classes: tuple[str, ...] = ()
    positive: str | None = None  # of two classes
    numbers: tuple[str, ...] = ()
    dates: tuple[str, ...] = ()
    categories: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    # Slots for unlisted values: filled with common names, or under privacy by hashing.
    hashed: dict[str, Annotated[int, Field(ge=2, le=MAX_BUCKETS)]] = Field(default_factory=dict)
    units: dict[str, str] = Field(default_factory=dict)  # of numbers whose cells name one
    shape: tuple[PositiveInt, ...] = ()  # of one sample, for arrays instead of tables

    @model_validator(mode="after")
    def _each_column_once(self) -> Self:
        names = Counter(name.casefold() for name in self.features)
        if twice := [name for name, count in names.items() if count > 1]:
            raise ValueError(f"{twice[0]!r} is listed twice")
        return self

    @property
    def codes(self) -> dict[str, int]:
        """How many codes each categorical column has, in the order that rows hold them.

        Code 0 is missing, the listed values follow, and the rest are slots for other values.
        Stored models depend on this order.
        """
        return {
            name: 1 + len(self.categories.get(name, ())) + self.hashed.get(name, SPARE_CODES)
            for name in sorted({*self.categories, *self.hashed}, key=fold_text)
        }

    @property
    def features(self) -> list[str]:
        """The columns that a model learns from, in the order that rows hold them."""
        return [*self.numbers, *self.dates, *self.codes]


class Spelling(Section):
    """How a file is written, where the file itself leaves it open. Sites may differ in these."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    encoding: str = "utf-8-sig"
    decimal: Literal[".", ","] | None = None
    date_order: Literal["day-first", "month-first"] | None = None
    sheet: str | None = None
    header: tuple[str, ...] = ()  # for a file that has none
    missing: tuple[str, ...] = ()  # codes, in every column
    recode: dict[str, dict[str, str]] = Field(default_factory=dict)  # column -> old -> new


class Data(Spelling):
    """The `[data]` section: where the rows are, what to predict, and how to divide them."""

    path: Path | None = None
    sites: dict[Name, Path] = Field(default_factory=dict)
    factory: Reference | None = None
    test: Path | None = None
    target: str | None = None
    event: str | None = None  # makes the target a time to this event
    positive: str | None = None
    ignore: tuple[str, ...] = ()
    split: Literal["iid", "dirichlet"] = "iid"
    alpha: float = Field(0.5, gt=0)
    site_column: str | None = None
    group_column: str | None = None  # left out, a repeating identifier; "" for none
    test_fraction: float = Field(0.2, ge=0, le=0.5)
    class_weights: Literal["auto", "balanced", "none"] = "auto"

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(map(bool, (self.path, self.sites, self.factory))) > 1:
            raise ValueError("give only one of path, sites and factory")
        return self
