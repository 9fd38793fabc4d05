"""Where the table stands in a text file or a sheet: its separator, its header and its rows."""

import csv
import re
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from fedga_secure.config.data import Spelling
from fedga_secure.data import cells
from fedga_secure.data.cells import Cell, fold
from fedga_secure.data.guessing.names import is_identifier
from fedga_secure.data.table import Table
from fedga_secure.errors import DataError

HEADER_WITHIN = 50  # rows
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?")
Row = Sequence[Cell]


class Layout(NamedTuple):
    """The columns' names, and which rows hold no data."""

    header: list[str]
    rows_above: int  # the titles and the header
    skipped: list[Row]  # wherever they stand: the header again, or the units
    notes: list[str]


class Match(NamedTuple):
    """How much a row looks like the header. The greater of two is the likelier."""

    names: int  # of those that are looked for
    cells: int  # that are not empty


def is_empty(row: Row) -> bool:
    """Tell whether the cells hold nothing but spaces."""
    return not any(not isinstance(cell, str) or cell.strip() for cell in row)


def best_match(rows: Iterable[Row], names: set[str]) -> Match:
    """Rate the likeliest header among the first rows, given the folded names to look for."""
    matches = (_match(row, names) for row in islice(rows, HEADER_WITHIN))
    return max(matches, default=Match(0, 0))


def _match(row: Row, names: set[str]) -> Match:
    folded = [fold(cell) for cell in row]
    return Match(len(names.intersection(folded)), sum(map(bool, folded)))


def separator(lines: list[str], names: set[str], spelling: Spelling) -> tuple[str, int]:
    """Return the separator under which a header is found, and about how many columns it gives."""

    def split(line: str, separator: str) -> list[str]:
        # Line by line, and cut short, so that a stray quote cannot hide the header.
        start = line[: csv.field_size_limit()]
        return next(csv.reader([start], delimiter=separator, skipinitialspace=True), [])

    def match(separator: str) -> Match:
        return best_match((split(line, separator) for line in lines), names)

    likeliest = max(",;\t|", key=match)
    best = match(likeliest)
    # Titles and texts hold spaces too, so a space separates only where nothing else does.
    is_one_column = best.cells < 2
    if is_one_column or not (best.names or spelling.header):
        spaced = match(" ")
        if spaced > best and (is_one_column or spaced.names):
            return " ", spaced.cells
    return likeliest, max(best.cells, len(spelling.header))


def find(
    path: Path, top: list[Row], names: set[str], spelling: Spelling, separator: str | None
) -> Layout:
    """Work out the layout from a file's first rows. A sheet has no `separator`."""
    rows_above, header = _header(path, top, names, spelling)
    filled = [row for row in top[rows_above:] if not is_empty(row)]
    skipped = [top[rows_above - 1]] if rows_above else []
    notes = []
    if separator and _has_row_names(header, filled, separator):
        header = ["", *header]
    if _starts_with_units(filled):
        skipped.append(filled[0])
        notes.append(f"{path}: the row of units under the header is skipped.")
    return Layout(header, rows_above, skipped, notes)


def ends_with_totals(table: Table) -> bool:
    """Tell whether the last row, and no other, begins with a word such as "Total"."""
    first_column = table.cells_at(0)
    last = first_column[-1]
    return bool(_TOTAL.fullmatch(fold(last))) and first_column.count(last) == 1


def holds_rows(cell: str, separator: str, width: int) -> bool:
    """Tell whether a cell of several lines has a row's worth of separators for each line break."""
    breaks = sum(bool(line.strip()) for line in cell.splitlines()) - 1
    if breaks < 1 or width < 2:
        return False
    expected = breaks * (width - 1)
    found = cell.count(separator)
    if found == cell.count(f"{separator} "):  # as in prose, where only a long match is no chance
        return found == expected and found >= 6
    return found == expected or (breaks > 2 and found > 0.9 * expected)


def _header(
    path: Path, top: list[Row], names: set[str], spelling: Spelling
) -> tuple[int, list[str]]:
    """Return how many rows stand above the data, and the columns' names."""
    matches = [_match(row, names) for row in top]
    enough = max(matches)
    # A header may lack a name for its first column, above rows that hold the target's: "y", "died".
    if enough.names and enough.cells > 2:
        enough = Match(enough.names, enough.cells - 1)
    place = next(place for place, match in enumerate(matches) if match >= enough)
    header = [cells.text(cell) for cell in top[place]]
    while not fold(header[-1]) and len(header) > 1:
        header.pop()
    if _match(header, names).names or not (names or spelling.header):
        return place + 1, header
    if spelling.header:
        return 0, list(spelling.header)
    raise DataError(
        f"{path} has no column {min(names)!r}; its first full row is {header!r:.400}. "
        "If the file has no header, name its columns with --header or data.header"
    )


def _has_row_names(header: list[str], rows: list[Row], separator: str) -> bool:
    """R's write.table puts a name before each row, and none above those names."""
    if len(rows) < 2 or any(len(row) != len(header) + 1 for row in rows):
        return False
    first = [fold(row[0]) for row in rows]
    if len(set(first)) < len(first) or all(is_empty(row[-1:]) for row in rows):
        return False
    if is_identifier(header[0]):  # then the extra cell is somewhere else
        return False
    if all(each.isdecimal() and len(each) < 10 for each in first):
        return separator != "," or first == sorted(first, key=int)  # a comma may be a number's
    return not any(map(cells.is_number, first))


def _starts_with_units(rows: list[Row]) -> bool:
    if len(rows) < 2 or any(map(cells.is_number, rows[0])):
        return False
    if {fold(cell) for cell in rows[0]} <= {"", *cells.DASHES}:  # no column has a unit
        return True
    for place, cell in enumerate(rows[0]):
        word = fold(cell).strip("[()]")
        is_unit = cells.is_unit(word.removesuffix("s") or word) and not cells.is_blank(word)
        if is_unit and any(cells.is_number(row[place]) for row in rows[1:6] if place < len(row)):
            return True
    return False
