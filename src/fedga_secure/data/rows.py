"""Data under a schema: a matrix of unscaled features, and the targets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedga_secure.config.data import Data, Schema
from fedga_secure.data import cells
from fedga_secure.data.table import Table
from fedga_secure.errors import DataError
from fedga_secure.learning import splits
from fedga_secure.learning.splits import Indices, Labels
from fedga_secure.recipe import Floats


@dataclass(frozen=True)
class Rows:
    numbers: NDArray[Any]  # numbers, then dates; NaN where missing. Or arrays, as they come
    codes: NDArray[np.int32]  # one column for each of `Schema.codes`
    y: Labels  # class numbers, quantities or times
    events: NDArray[np.bool_] | None = None  # whether each time ended in the event
    groups: Labels | None = None
    sites: Labels | None = None
    listed: tuple[int, ...] = ()

    def __len__(self) -> int:
        return len(self.y)

    @property
    def x(self) -> NDArray[Any]:
        blocks = [self.codes[:, [k]] == np.arange(1, n + 1) for k, n in enumerate(self.listed)]
        return np.column_stack([self.numbers, *blocks]) if blocks else self.numbers

    @property
    def strata(self) -> Labels:
        """What a split keeps evenly spread."""
        return self.y if self.events is None else self.events

    @property
    def people(self) -> int:
        return len(self if self.groups is None else np.unique(self.groups))

    def _arrays(self) -> dict[str, NDArray[Any]]:
        return {name: each for name, each in vars(self).items() if isinstance(each, np.ndarray)}

    def take(self, at: Indices) -> "Rows":
        taken: dict[str, Any] = {name: each[at] for name, each in self._arrays().items()}
        return replace(self, **taken)

    @staticmethod
    def joined(parts: Sequence["Rows"]) -> "Rows":
        """Several sites' rows. Each site's people stay its own."""
        whole: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in parts[0]._arrays().keys() - {"groups"}
        }
        if any(part.groups is not None for part in parts):
            own = [splits.units(len(part), part.groups) for part in parts]
            whole["groups"] = np.concatenate([each * len(own) + k for k, each in enumerate(own)])
        return replace(parts[0], **whole)


class Encoder:
    """Gathers every problem instead of stopping at the first, so that all are fixed in one go."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.problems: list[str] = []
        self.notes: list[str] = []

    def unlabelled(self, table: Table, *, strict: bool = False) -> Rows:
        schema = self.schema
        blocks = [self._attempt(table, table.numbers, name) for name in schema.numbers]
        blocks += [self._attempt(table, table.dates, name) for name in schema.dates]
        listed = [schema.categories.get(name, ()) for name in schema.codes]
        codes = [
            np.nan_to_num(self._attempt(table, partial(self._codes, table, values, strict), n) + 1)
            for n, values in zip(schema.codes, listed, strict=True)
        ]
        return Rows(
            np.array(blocks, np.float64).reshape(-1, len(table)).T,
            np.array(codes, np.int32).reshape(-1, len(table)).T,
            np.zeros(len(table)),
            listed=tuple(map(len, listed)),
        )

    def features(self, table: Table, *, strict: bool = True) -> Floats:
        return self.unlabelled(table, strict=strict).x

    def rows(self, table: Table, data: Data, *, for_testing: bool = False) -> Rows:
        assert data.target
        if not any(name in table for name in [data.target, *self.schema.features]):
            raise DataError(
                f"{table.path} has none of the expected columns; it has {table.names!r:.400}"
            )
        x = self.unlabelled(table, strict=not for_testing)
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
        events = self._attempt(table, table.numbers, data.event) > 0 if data.event else None
        return replace(x, y=y, events=events, groups=groups, sites=sites).take(known)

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
