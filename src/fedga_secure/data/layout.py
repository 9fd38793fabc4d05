"""Finding the table in rows of cells: its header, and the rows that hold data."""

import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from fedga_secure.config.data import Spelling
from fedga_secure.data import cells, limits, people
from fedga_secure.data.cells import Cell, fold
from fedga_secure.data.table import Table, pack
from fedga_secure.errors import DataError

HEADER_WITHIN = 50  # rows
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?")
Row = Sequence[Cell]


def _match(row: Row, names: set[str]) -> tuple[int, int]:
    return len(names.intersection(map(fold, row))), sum(bool(fold(cell)) for cell in row)


def best_match(rows: Iterable[Row], names: set[str]) -> tuple[int, int]:
    """How many of the names, and how many cells, the likeliest header has."""
    return max((_match(row, names) for row in islice(rows, HEADER_WITHIN)), default=(0, 0))


def _is_empty(row: Row) -> bool:
    return not any(not isinstance(cell, str) or cell.strip() for cell in row)


def find_table(
    path: Path, rows: Iterator[Row], names: set[str], spelling: Spelling, separator: str | None
) -> Table:
    top = list(islice(rows, HEADER_WITHIN))
    if all(map(_is_empty, top)):
        raise DataError(f"{path} is empty")
    limits.check_columns(path, max(map(len, top)))
    above, header = _header(path, top, names, spelling)
    filled = [row for row in top[above:] if not _is_empty(row)]
    notes, skipped = [], [top[above - 1]] if above else []
    if separator and _has_row_names(header, filled, separator):
        header = ["", *header]
    if _starts_with_units(filled):
        skipped.append(filled[0])
        notes.append(f"{path}: the row of units under the header is skipped.")

    width, numbers = len(header), array("l")

    def body() -> Iterator[Row]:
        for number, row in enumerate(chain(top[above:], rows), above + 1):
            if _is_empty(row) or row in skipped:
                continue
            if len(row) != width:
                if not _is_empty(row[width:]) or (separator and len(row) < width):
                    raise DataError(
                        f"{path}, row {number}: {len(row)} cells, but the header has {width}; "
                        "check its separators and quotes, name every column, or remove it if it "
                        "is a note"
                    )
                row = [*row, *[""] * width][:width]
            numbers.append(number)
            yield row

    blocks, remaining = [], body()
    while block := list(islice(remaining, limits.block_rows(width))):
        limits.check_cells(path, len(numbers) * width)
        blocks.append(pack(zip(*block, strict=True)))
    return checked(Table(path, header, blocks, numbers, spelling, separator, notes))


def checked(table: Table) -> Table:
    if not len(table):
        raise DataError(f"{table.path} has a header but no rows")
    first = table.cells_at(0)
    if _TOTAL.fullmatch(fold(first[-1])) and first.count(first[-1]) == 1:
        raise DataError(
            f"{table.path}, row {table.row_numbers[-1]}: this looks like a row of totals; remove it"
        )
    for at, name in enumerate(table.header):
        if not fold(name) and not _is_empty(table.cells_at(at)):
            table.notes.append(f"{table.path}: column {at + 1} is left out: it has no name.")
    return table


def _header(
    path: Path, top: list[Row], names: set[str], spelling: Spelling
) -> tuple[int, list[str]]:
    """How many rows stand above the data, and the columns' names."""
    matches = [_match(row, names) for row in top]
    found, width = max(matches)
    # A header may lack a name for its first column, above rows that hold the target's: "y", "died".
    enough = width - 1 if found and width > 2 else width
    at = next(index for index, match in enumerate(matches) if match >= (found, enough))
    header = list(map(cells.text, top[at]))
    while not fold(header[-1]) and len(header) > 1:
        header.pop()
    if _match(header, names)[0] or not (names or spelling.header):
        return at + 1, header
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
    if len(set(first)) < len(first) or all(_is_empty(row[-1:]) for row in rows):
        return False
    if people.is_named_as_identifier(header[0]):  # then the extra cell is somewhere else
        return False
    if all(each.isdecimal() and len(each) < 10 for each in first):
        return separator != "," or first == sorted(first, key=int)  # a comma may be a number's
    return not any(map(cells.is_number, first))


def _starts_with_units(rows: list[Row]) -> bool:
    if len(rows) < 2 or any(map(cells.is_number, rows[0])):
        return False
    if {fold(cell) for cell in rows[0]} <= {"", *cells.DASHES}:  # no column has a unit
        return True
    above_numbers = (
        fold(cell).strip("[()]")
        for at, cell in enumerate(rows[0])
        if any(cells.is_number(row[at]) for row in rows[1:6] if at < len(row))
    )
    return any(
        cells.is_unit(each.removesuffix("s") or each) and not cells.is_blank(each)
        for each in above_numbers
    )
