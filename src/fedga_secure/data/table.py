"""A table's columns as numbers, dates or labels. Where a column reads two ways, it is refused."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from fedga_secure.config.data import Spelling
from fedga_secure.data import cells
from fedga_secure.errors import DataError
from fedga_secure.recipe import Floats


class Table:
    def __init__(
        self,
        path: Path,
        header: Sequence[str],
        columns: Sequence[Sequence[str]],
        row_numbers: Sequence[int],
        spelling: Spelling,
        separator: str | None,
    ) -> None:
        if not row_numbers:
            raise DataError(f"{path} has a header but no rows")
        self.path, self.row_numbers = path, row_numbers
        self._spelling, self._separator = spelling, separator
        self.names = [name.strip() for name in header if name.strip()]
        named = [(cells.fold(n), c) for n, c in zip(header, columns, strict=True) if n.strip()]
        self._columns = dict(named)
        if len(self._columns) < len(named):
            twice = next(name for name, column in named if self._columns[name] is not column)
            raise DataError(f"{path}: two columns are named {twice!r}")

    def __len__(self) -> int:
        return len(self.row_numbers)

    def __contains__(self, name: str) -> bool:
        return cells.fold(name) in self._columns

    def text(self, name: str) -> Sequence[str]:
        if name not in self:
            raise DataError(f"{self.path} has no column {name!r}; it has {self.names!r:.400}")
        return self._columns[cells.fold(name)]

    def labels(self, name: str) -> list[str | None]:
        column = self.text(name)
        known = {text: cells.label(text) for text in set(column)}
        return [known[text] for text in column]

    def numbers(self, name: str) -> Floats:
        if mark := self._decimal_mark:  # nearly always right, and then one pass is enough
            values = [cells.number(text, mark) for text in self.text(name)]
            if None not in values:
                return np.array(values, np.float64)
        chosen = self._spelling.decimal
        fix = "set decimal to '.' or ','"
        return self._read(
            name,
            cells.number,
            [chosen] if chosen else [".", ","],
            self._decimal_mark,
            "a number",
            fix,
        )

    def dates(self, name: str) -> Floats:
        chosen = self._spelling.date_order
        orders = [chosen] if chosen else ["day-first", "month-first"]
        fix = "set date_order to 'day-first' or 'month-first'"
        return self._read(name, cells.date, orders, None, "a date with a four-digit year", fix)

    def complain(self, name: str, text: str, problem: str) -> DataError:
        row = self.row_numbers[self.text(name).index(text)]
        return DataError(f"{self.path}, row {row}, column {name!r}: {text!r:.60} {problem}")

    def _read(
        self,
        name: str,
        parse: Callable[[str, str], float | None],
        conventions: Sequence[str],
        usual: str | None,
        kind: str,
        fix: str,
    ) -> Floats:
        """Read under the convention that fits most cells, or on a tie the file's usual one."""
        column = self.text(name)
        distinct = list(dict.fromkeys(column))
        readings = {each: [parse(text, each) for text in distinct] for each in conventions}
        ranked = sorted(readings, key=lambda each: (readings[each].count(None), each != usual))
        best, other = readings[ranked[0]], readings[ranked[-1]]
        if None in best:
            raise self.complain(name, distinct[best.index(None)], f"is not {kind}")
        if usual is None and None not in other:
            for text, one, two in zip(distinct, best, other, strict=True):
                if one != two and not cells.is_blank(text):
                    raise self.complain(name, text, f"can be read in two ways; {fix}")
        values = dict(zip(distinct, best, strict=True))
        return np.array([values[text] for text in column], np.float64)

    @cached_property
    def _decimal_mark(self) -> str | None:
        """The mark that the file's first rows show it to use, if they do."""
        if self._spelling.decimal:
            return self._spelling.decimal
        sample = {
            t for column in self._columns.values() for t in column[:100] if "." in t or "," in t
        }
        if self._separator != ";" and not any("," in text for text in sample):
            return "."
        fits = {mark: sum(cells.number(text, mark) is not None for text in sample) for mark in ".,"}
        return None if fits["."] == fits[","] else max(fits, key=lambda mark: fits[mark])
