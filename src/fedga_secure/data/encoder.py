"""From a table to rows under a schema, with an account of how each column was read."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fedga_secure.arrays import Floats, Labels
from fedga_secure.config.data import Data, Schema
from fedga_secure.data import cells, labels, quantities, reading
from fedga_secure.data.reading import Reading
from fedga_secure.data.rows import Rows
from fedga_secure.data.table import Column, Table
from fedga_secure.errors import DataError

_HAPPENED = re.compile(r"(?:\d:)?(?:event|dead|died|death|deceased)")
_CENSORED = re.compile(r"(?:\d:)?(?:censored|alive|living)")


class Encoder:
    """Gathers every problem instead of stopping at the first, so that all are fixed in one go."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.problems: list[str] = []
        self.notes: list[str] = []  # without any cell's value
        self.readings: list[Reading] = []  # of the last table

    def unlabelled(self, table: Table) -> Rows:
        schema, self.readings = self.schema, []
        self.notes += table.notes
        numbers = np.zeros((len(table), len(schema.numbers) + len(schema.dates)))
        codes = np.zeros((len(table), len(schema.codes)), np.int32)
        for at, name in enumerate([*schema.numbers, *schema.dates]):
            with self._gathering():
                read = self._numbers if at < len(schema.numbers) else self._dates
                numbers[:, at] = read(table[name])
        for at, (name, count) in enumerate(schema.codes.items()):
            with self._gathering():
                codes[:, at] = self._codes(table[name], count)
        return Rows(numbers, codes, np.zeros(len(table)))

    def rows(self, table: Table, data: Data, group: str | None, site: str | None) -> Rows:
        """The rows that have an outcome."""
        assert data.target
        earlier = len(self.problems)
        rows = self.unlabelled(table)
        y, events, groups, sites = rows.y, None, None, None
        with self._gathering():
            y = self._target(table[data.target])
        if data.event:
            with self._gathering():
                happened = self._events(table[data.event])
                y, events = np.where(np.isnan(happened), np.nan, y), happened == 1
        if group:
            with self._gathering():
                groups = self._groups(table.as_written(group))
        if site:
            with self._gathering():
                sites = self._sites(table.as_written(site))
        known = ~np.isnan(y)
        if len(self.problems) == earlier:
            with self._gathering():
                self._check_outcomes(table, data.target, rows, known)
        reading.show(table, self.readings)
        y = np.nan_to_num(y).astype(np.int64) if self.schema.classes else y
        rows = replace(rows, y=y, events=events, groups=groups, sites=sites)
        return rows if known.all() else rows.take(np.flatnonzero(known))

    @contextmanager
    def _gathering(self) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            self.problems.append(str(error))

    def _numbers(self, column: Column, role: str = "number") -> Floats:
        found = quantities.numbers(column)
        agreed = self.schema.units.get(column.name)
        if agreed and found.unit and found.unit != cells.fold(agreed):
            raise DataError(
                f"{column.table.path}, column {column.name!r} is in {found.unit}, "
                f"but the run's unit is {agreed}; convert it"
            )
        self.readings.append(reading.of_numbers(column.name, role, found))
        return found.values

    def _dates(self, column: Column) -> Floats:
        days = quantities.dates(column).values
        self.readings.append(reading.of_dates(column.name, days))
        return days

    def _codes(self, column: Column, count: int) -> NDArray[np.int32]:
        listed = self.schema.categories.get(column.name, ())
        codes = labels.codes(column, listed, count)
        expects_others = column.name in self.schema.hashed
        self.readings.append(reading.of_categories(column, listed, codes, expects_others))
        if not expects_others and (others := column.counts[codes > len(listed)].sum()):
            self.notes.append(
                f"{column.table.path}, column {column.name!r}: {others} rows hold values that "
                "the run does not list."
            )
        return column.by_row(codes)

    def _target(self, column: Column) -> Floats:
        if self.schema.classes:
            return self._classes(column)
        if self.schema.task != "survival":
            return self._numbers(column, "target")
        times = self._numbers(column, "time")
        if (times < 0).any():
            raise column.complain(column.at[(times < 0).argmax()], "is a negative time")
        return times

    def _classes(self, column: Column) -> Floats:
        classes = self.schema.classes
        places = labels.places(column, classes)
        strange = (places == labels.UNLISTED) & ~np.array(list(map(cells.is_unknown, column.keys)))
        self.readings.append(reading.of_classes(column, self.schema, places, strange))
        others, listed = column.counts[strange].sum(), column.counts[places >= 0].sum()
        # Rows of a further class are left out, but not what may be a listed class in other words.
        stands_in = len(classes) == 2 and len(set(places[places >= 0])) < 2 and others > listed / 20
        if others > listed or stands_in:
            raise column.complain(
                int((column.counts * strange).argmax()),
                f"is not one of {list(classes)!r:.200}; give its meaning with --recode, "
                "or add it to the classes in [columns]",
            )
        if others:
            self.notes.append(
                f"{column.table.path}: {others} rows are left out, as their {column.name!r} is "
                "not among the run's classes. To keep them, add it to the classes in [columns]."
            )
        return column.by_row(np.where(places >= 0, places, np.nan))

    def _events(self, column: Column) -> Floats:
        happened = np.full(len(column.cells), np.nan)
        for at, key in enumerate(column.keys):
            if cells.truth(key) or _HAPPENED.fullmatch(key):
                happened[at] = 1
            elif cells.truth(key) is False or _CENSORED.fullmatch(key):
                happened[at] = 0
            elif not cells.is_unknown(key):
                raise column.complain(
                    at, "is neither 1 (the event) nor 0 (censored); give its meaning with --recode"
                )
        self.readings.append(reading.of_events(column.name, column.by_row(happened)))
        return column.by_row(happened)

    def _groups(self, column: Column) -> Labels:
        """A row without an identifier is a person of its own."""
        groups, blank = column.ranks.copy(), column.ranks < 0
        groups[blank] = groups.max() + 1 + np.arange(blank.sum())
        self.readings.append(reading.of_groups(column.name, groups, int(blank.sum())))
        return groups

    def _sites(self, column: Column) -> Labels:
        """Each site's name in the spelling that comes first. "NA" is a name like any other."""
        if "" in column.keys:
            raise column.complain(column.keys.index(""), "is empty, and every row needs a site")
        first = dict(zip(reversed(column.keys), reversed(column.cells), strict=True))
        names = [" ".join(cells.text(first[key]).split()) for key in column.keys]
        self.readings.append(Reading(column.name, "site", 0, reading.some(sorted(set(names)))))
        return column.by_row(names)

    def _check_outcomes(
        self, table: Table, target: str, rows: Rows, known: NDArray[np.bool_]
    ) -> None:
        if not known.any():
            raise DataError(f"{table.path}, column {target!r}: no row has a value")
        filled = np.column_stack([~np.isnan(rows.numbers), rows.codes > 0])
        if not filled.any():
            raise DataError(f"{table.path}: every column to learn from is empty")
        lost = np.asarray(filled.any(0) & ~filled[known].any(0))
        names = [name for name, gone in zip(self.schema.features, lost, strict=True) if gone]
        problem = f"{table.path}: {names!r:.200} are missing in every row that has {target!r}"
        numbers = rows.numbers.shape[1]
        if 2 * lost.sum() >= len(lost) or (numbers and lost[:numbers].all()):
            raise DataError(f"{problem}; put each person's values and outcome in one row")
        if names:
            self.notes.append(f"{problem}.")
        if not known.all():
            self.notes.append(
                f"{table.path}: {(~known).sum()} rows without a usable {target!r} are left out."
            )
