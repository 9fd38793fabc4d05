"""A file's cells by column, with the declared missing codes and recoding applied."""

import marshal
from collections import Counter
from collections.abc import Iterable, Sequence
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
    """An object for every cell would take ten times the memory. These bytes are never stored."""
    return [marshal.dumps(tuple(column), 2) for column in columns]


@dataclass(frozen=True)
class Column:
    """Each different cell once, so that it is parsed once, and where it stands."""

    table: "Table"
    name: str
    cells: list[Cell]  # in the order of their first rows
    at: NDArray[np.int32]  # for each row, its place in `cells`

    @cached_property
    def counts(self) -> NDArray[np.intp]:
        return np.bincount(self.at, minlength=len(self.cells))

    @cached_property
    def keys(self) -> list[str]:
        return list(map(cells.key, self.cells))

    @cached_property
    def values(self) -> Counter[str]:
        """How many rows hold each key that is not missing."""
        values: Counter[str] = Counter()
        for key, count in zip(self.keys, self.counts.tolist(), strict=True):
            if not cells.is_missing(key):
                values[key] += count
        return values

    @cached_property
    def ranks(self) -> NDArray[np.intp]:
        """Each row's key as a number, in the keys' sorted order; -1 for an empty cell."""
        rank = {key: at - 1 for at, key in enumerate(sorted({"", *self.keys}))}
        return self.by_row([rank[key] for key in self.keys])

    def by_row(self, each_cell: Sequence[Any] | NDArray[Any]) -> NDArray[Any]:
        return np.asarray(each_cell)[self.at]

    def complain(self, cell: int, problem: str) -> DataError:
        row = self.table.row_numbers[int(np.argmax(self.at == cell))]
        shown = cells.text(self.cells[cell]).strip("\0")
        return DataError(
            f"{self.table.path}, row {row}, column {self.name!r}: {shown!r:.60} {problem}"
        )


@dataclass(frozen=True)
class Table:
    path: Path
    header: Sequence[str]
    blocks: list[Block]
    row_numbers: Sequence[int]
    spelling: Spelling
    separator: str | None = None
    notes: list[str] = field(default_factory=list)  # what the reader skipped

    def __len__(self) -> int:
        return len(self.row_numbers)

    def __contains__(self, name: str) -> bool:
        return cells.fold(name) in self._places

    @cached_property
    def _places(self) -> dict[str, tuple[str, int]]:
        """A name that is repeated gets a number each time: "Complete? (1)", "Complete? (2)"."""
        total, places = Counter(map(cells.fold, self.header)), {}
        seen: Counter[str] = Counter()
        for at, name in enumerate(self.header):
            if folded := cells.fold(name):
                seen[folded] += 1
                unique = name.strip() + (f" ({seen[folded]})" if total[folded] > 1 else "")
                places[cells.fold(unique)] = unique, at
        return places

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self._places.values()]

    def called(self, name: str) -> list[str]:
        """The column of this name, or all that share it."""
        folded = cells.fold(name)
        return [
            unique
            for key, (unique, at) in self._places.items()
            if folded in (key, cells.fold(self.header[at]))
        ]

    def lacks(self, name: str) -> DataError:
        if shared := self.called(name):
            return DataError(
                f"{self.path}: several columns are named {name!r}; say {shared!r:.200}"
            )
        return DataError(f"{self.path} has no column {name!r}; it has {self.names!r:.400}")

    def cells_at(self, place: int) -> list[Cell]:
        return [cell for block in self.blocks for cell in marshal.loads(block[place])]

    def as_written(self, name: str) -> Column:
        if name not in self:
            raise self.lacks(name)
        every = self.cells_at(self._places[cells.fold(name)][1])
        place: dict[Cell, int] = {}
        at = np.array([place.setdefault(cell, len(place)) for cell in every], np.int32)
        return Column(self, name, list(place), at)

    def __getitem__(self, name: str) -> Column:
        column = self.as_written(name)
        if cells.UNCALCULATED in column.cells:
            raise column.complain(
                column.cells.index(cells.UNCALCULATED),
                "has no stored value; open the file in a spreadsheet and save it",
            )
        if not (changes := self.changes(name)):
            return column
        return replace(column, cells=list(map(changes.get, column.keys, column.cells)))

    def changes(self, name: str) -> dict[str, str]:
        """What the user declared a column's keys to mean."""
        changes = dict.fromkeys(map(cells.key, self.spelling.missing), "")
        for recoded, rules in self.spelling.recode.items():
            if cells.fold(recoded) == cells.fold(name):
                changes |= {cells.key(old): new for old, new in rules.items()}
        return changes

    @cached_property
    def start(self) -> "Table":
        """The first block of rows, for questions that a sample answers."""
        count = len(marshal.loads(self.blocks[0][0]))
        return replace(self, blocks=self.blocks[:1], row_numbers=self.row_numbers[:count])

    @cached_property
    def decimal_mark(self) -> str | None:
        """The mark that the file's first rows show it to use, if they do."""
        if self.spelling.decimal:
            return self.spelling.decimal
        first = (cell for column in self.blocks[0] for cell in marshal.loads(column)[:100])
        sample = {cell for cell in first if isinstance(cell, str) and ("." in cell or "," in cell)}
        if self.separator != ";" and not any("," in cell for cell in sample):
            return "."
        fits = {mark: sum(cells.amount(cell, mark) is not None for cell in sample) for mark in ".,"}
        return None if fits["."] == fits[","] else max(fits, key=lambda mark: fits[mark])
