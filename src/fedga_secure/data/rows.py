"""Data under a schema: a matrix of unscaled features, and the targets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedga_secure.config.data import Data, Schema
from fedga_secure.data import cells
from fedga_secure.data.table import Table
from fedga_secure.errors import DataError
from fedga_secure.learning.splits import Indices, Labels
from fedga_secure.recipe import Floats


@dataclass(frozen=True)
class Rows:
    x: NDArray[Any]  # NaN where a number is missing
    y: Labels  # class numbers, or quantities
    groups: Labels | None = None
    sites: Labels | None = None

    def __len__(self) -> int:
        return len(self.x)

    def take(self, at: Indices) -> "Rows":
        groups, sites = (None if each is None else each[at] for each in (self.groups, self.sites))
        return Rows(self.x[at], self.y[at], groups, sites)


class Encoder:
    """Gathers every problem instead of stopping at the first, so that all are fixed in one go."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.problems: list[str] = []
        self.notes: list[str] = []

    def features(self, table: Table, *, strict: bool = True) -> Floats:
        """Numbers and dates, then one column for each category. Unless `strict`, an unknown
        category counts as missing."""
        schema = self.schema
        blocks = [self._attempt(table, table.numbers, name) for name in schema.numbers]
        blocks += [self._attempt(table, table.dates, name) for name in schema.dates]
        for name, values in sorted(schema.categories.items(), key=lambda item: cells.fold(item[0])):
            codes = self._attempt(table, partial(self._codes, table, values, strict), name)
            blocks.append(codes[:, None] == np.arange(len(values)))
        return np.column_stack(blocks).astype(np.float64, copy=False)

    def rows(self, table: Table, data: Data, *, for_testing: bool = False) -> Rows:
        assert data.target
        if not any(name in table for name in [data.target, *self.schema.features]):
            raise DataError(
                f"{table.path} has none of the expected columns; it has {table.names!r:.400}"
            )
        x = self.features(table, strict=not for_testing)
        classes = self.schema.classes
        read = partial(self._codes, table, classes, True) if classes else table.numbers
        y = self._attempt(table, read, data.target)
        groups, sites = (
            self._attempt(table, partial(_keys, table), name) if name and not for_testing else None
            for name in (data.group_column, data.site_column)
        )
        known = np.flatnonzero(~np.isnan(y))
        if not len(known):
            self.problems.append(f"{table.path}, column {data.target!r}: no row has a value")
        elif unknown := len(y) - len(known):
            self.notes.append(f"{table.path}: {unknown} rows without {data.target!r} are left out.")
        y = np.nan_to_num(y).astype(np.int64) if classes else y
        return Rows(x, y, groups, sites).take(known)

    def _attempt(
        self, table: Table, read: Callable[[str], NDArray[Any]], name: str
    ) -> NDArray[Any]:
        try:
            if name not in table:
                raise DataError(f"{table.path} has no column {name!r}")
            return read(name)
        except DataError as error:
            self.problems.append(str(error))
            return np.zeros(len(table))

    def _codes(self, table: Table, values: Sequence[str], strict: bool, name: str) -> Floats:
        codes = {cells.label(value): float(code) for code, value in enumerate(values)}
        labels = table.labels(name)
        strange = [at for at, label in enumerate(labels) if label and label not in codes]
        if strange:
            error = table.complain(
                name, table.text(name)[strange[0]], f"is not one of {list(values)!r:.200}"
            )
            if strict:
                raise error
            self.notes.append(f"{error}; {len(strange)} such cells count as missing.")
        return np.array([codes.get(label, np.nan) for label in labels])


def _keys(table: Table, name: str) -> NDArray[np.str_]:
    """Site or group names, each in the spelling it first appears in."""
    labels, texts = table.labels(name), table.text(name)
    if None in labels:
        raise table.complain(
            name, texts[labels.index(None)], "is missing, and this column needs a value"
        )
    first = dict(zip(reversed(labels), reversed(texts), strict=True))
    return np.array([" ".join(first[label].split()) for label in labels])
