"""A file's cells by column, with the declared missing codes and recoding applied."""

import marshal
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedga_secure.config.data import Spelling
from fedga_secure.data import cells
from fedga_secure.data.cells import Cell
from fedga_secure.errors import DataError

Block = list[bytes]  # some rows, packed by column


def pack(columns: Iterable[Sequence[Cell]]) -> Block:
    """Pack some rows, given by column, into bytes that never leave this process.

    An object for every cell would take ten times the memory.
    """
    return [marshal.dumps(tuple(column), 2) for column in columns]


@dataclass(frozen=True)
class Column:
    """One column of a table. It holds each different cell once, so that each is parsed once."""

    table: "Table"
    name: str
    cells: list[Cell]  # in the order of their first rows
    at: NDArray[np.int32]  # for each row, its place in `cells`
    # Where a cell is a value label of Stata, SPSS or SAS: its place, and the value that it labels.
    labelled: Mapping[int, Cell] = field(default_factory=dict)

    @cached_property
    def counts(self) -> NDArray[np.intp]:
        """For each different cell, the number of rows that hold it."""
        return np.bincount(self.at, minlength=len(self.cells))

    @cached_property
    def keys(self) -> list[str]:
        """For each different cell, its `cells.key`."""
        return [cells.key(cell) for cell in self.cells]

    @cached_property
    def values(self) -> Counter[str]:
        """The number of rows that hold each key that is not missing."""
        values: Counter[str] = Counter()
        for key, count in zip(self.keys, self.counts.tolist(), strict=True):
            if not cells.is_missing(key):
                values[key] += count
        return values

    @cached_property
    def ranks(self) -> NDArray[np.intp]:
        """Each row's key as a number, in the keys' sorted order. An empty cell has -1."""
        rank = {key: place for place, key in enumerate(sorted({"", *self.keys}), -1)}
        return self.by_row([rank[key] for key in self.keys])

    def without_labels(self) -> "Column":
        """Return the column as a quantity: 90 for "90 or older", but nothing for "Refused"."""
        if not self.labelled:
            return self
        bare = list(self.cells)
        for place, value in self.labelled.items():
            if not cells.is_no_answer(self.keys[place]):
                bare[place] = value
        return replace(self, cells=bare, labelled={})

    def by_row(self, each_cell: Sequence[Any] | NDArray[Any]) -> NDArray[Any]:
        """Turn one value for each different cell into one for each row."""
        return np.asarray(each_cell)[self.at]

    def error(self, cell: int, problem: str) -> DataError:
        """Return an error that quotes the cell at this place of `cells`, with its first row."""
        row = self.table.row_numbers[int(np.argmax(self.at == cell))]
        shown = cells.text(self.cells[cell]).strip("\0")
        return DataError(
            f"{self.table.path}, row {row}, column {self.name!r}: {shown!r:.60} {problem}"
        )


@dataclass(frozen=True)
class Table:
    """A file's rows. `table[name]` gives a column, whatever the name's letter case and spacing."""

    path: Path
    header: Sequence[str]
    blocks: list[Block]
    row_numbers: Sequence[int]  # as the user's editor counts them
    spelling: Spelling
    separator: str | None = None
    notes: list[str] = field(default_factory=list)  # what the reader skipped
    value_labels: Mapping[int, Mapping[Cell, str]] = field(default_factory=dict)  # by column

    def __len__(self) -> int:
        return len(self.row_numbers)

    def __contains__(self, name: str) -> bool:
        return cells.fold(name) in self._places

    def __getitem__(self, name: str) -> Column:
        column = self.as_written(name)
        if cells.UNCALCULATED in column.cells:
            raise column.error(
                column.cells.index(cells.UNCALCULATED),
                "has no stored value; open the file in a spreadsheet and save it",
            )
        recoding = self.recoding(name)
        if not recoding:
            return column
        recoded, labelled = list(column.cells), dict(column.labelled)
        for place, key in enumerate(column.keys):
            if key not in recoding and place in labelled:  # a rule may name the label's value
                key = cells.key(labelled[place])
            if key in recoding:
                recoded[place] = recoding[key]
                labelled.pop(place, None)
        return replace(column, cells=recoded, labelled=labelled)

    @cached_property
    def _places(self) -> dict[str, tuple[str, int]]:
        """A name that is repeated gets a number each time: "Complete? (1)", "Complete? (2)"."""
        total = Counter(map(cells.fold, self.header))
        seen: Counter[str] = Counter()
        places = {}
        for place, name in enumerate(self.header):
            if folded := cells.fold(name):
                seen[folded] += 1
                unique = name.strip()
                if total[folded] > 1:
                    unique += f" ({seen[folded]})"
                places[cells.fold(unique)] = unique, place
        return places

    @property
    def names(self) -> list[str]:
        """The names by which the columns can be had, in the file's order."""
        return [name for name, _ in self._places.values()]

    def called(self, name: str) -> list[str]:
        """Return the unique names of all columns that have this name in the header."""
        folded = cells.fold(name)
        return [
            unique
            for key, (unique, place) in self._places.items()
            if folded in (key, cells.fold(self.header[place]))
        ]

    def lacks(self, name: str) -> DataError:
        """Return the error for a name that is not that of exactly one column."""
        if shared := self.called(name):
            return DataError(
                f"{self.path}: several columns are named {name!r}; say {shared!r:.200}"
            )
        return DataError(f"{self.path} has no column {name!r}; it has {self.names!r:.400}")

    def cells_at(self, place: int) -> list[Cell]:
        """Return every row's cell in the column at this place of the header."""
        return [cell for block in self.blocks for cell in marshal.loads(block[place])]

    def as_written(self, name: str) -> Column:
        """Return a column with its value labels, but without the user's recoding."""
        if name not in self:
            raise self.lacks(name)
        _, column = self._places[cells.fold(name)]
        places: dict[Cell, int] = {}
        at = [places.setdefault(cell, len(places)) for cell in self.cells_at(column)]
        labels = self.value_labels.get(column, {})
        shown = [labels.get(cell) or cell for cell in places]
        labelled = {places[value]: value for value in labels if labels[value] and value in places}
        return Column(self, name, shown, np.array(at, np.int32), labelled)

    def recoding(self, name: str) -> dict[str, str]:
        """Return what the user declared a column's keys to mean. An empty text is missing."""
        recoding = dict.fromkeys(map(cells.key, self.spelling.missing), "")
        for column, rules in self.spelling.recode.items():
            if cells.fold(column) == cells.fold(name):
                recoding |= {cells.key(old): new for old, new in rules.items()}
        return recoding

    @cached_property
    def sample(self) -> "Table":
        """The first rows, about one block of them, for questions that a sample answers."""
        count = len(marshal.loads(self.blocks[0][0]))
        return replace(self, blocks=self.blocks[:1], row_numbers=self.row_numbers[:count])

    @cached_property
    def decimal_mark(self) -> str | None:
        """The stated decimal mark, or the only one that fits most of the first rows, or None."""
        if self.spelling.decimal:
            return self.spelling.decimal
        first = (cell for column in self.blocks[0] for cell in marshal.loads(column)[:100])
        marked = {cell for cell in first if isinstance(cell, str) and ("." in cell or "," in cell)}
        with_commas = (cell for cell in marked if "," in cell and cells.duration(cell) is None)
        if self.separator != ";" and not any(with_commas):
            return "."
        points, commas = (sum(bool(cells.amount(cell, mark)) for cell in marked) for mark in ".,")
        if points == commas:
            return None
        return "." if points > commas else ","
