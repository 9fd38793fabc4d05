"""From a file's cells to a table: under a header, with rows of one length, packed in blocks."""

from array import array
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from fedga_secure.config.data import Spelling
from fedga_secure.data.cells import fold
from fedga_secure.data.guessing import layout
from fedga_secure.data.guessing.layout import Row, is_empty
from fedga_secure.data.readers import limits
from fedga_secure.data.table import Table, pack
from fedga_secure.errors import DataError


def as_table(
    path: Path, rows: Iterator[Row], names: set[str], spelling: Spelling, separator: str | None
) -> Table:
    """Read the rows of a text file or, without a `separator`, of a sheet.

    The header is the row that holds most of the folded `names`.
    """
    top = list(islice(rows, layout.HEADER_WITHIN))
    if all(map(is_empty, top)):
        raise DataError(f"{path} is empty")
    limits.check_columns(path, max(map(len, top)))
    found = layout.find(path, top, names, spelling, separator)
    width = len(found.header)
    row_numbers = array("l")

    def body() -> Iterator[Row]:
        below_header = chain(top[found.rows_above :], rows)
        for number, row in enumerate(below_header, found.rows_above + 1):
            if is_empty(row) or row in found.skipped:
                continue
            if len(row) != width:
                # A sheet does not store the empty cells at the end of a row.
                is_short = separator is not None and len(row) < width
                if is_short or not is_empty(row[width:]):
                    raise DataError(
                        f"{path}, row {number}: {len(row)} cells, but the header has {width}; "
                        "check its separators and quotes, name every column, or remove it if it "
                        "is a note"
                    )
                row = [*row[:width], *[""] * (width - len(row))]
            row_numbers.append(number)
            yield row

    blocks = []
    remaining = body()
    while block := list(islice(remaining, limits.block_rows(width))):
        limits.check_cells(path, len(row_numbers) * width)
        blocks.append(pack(zip(*block, strict=True)))
    return finished(
        Table(path, found.header, blocks, row_numbers, spelling, separator, found.notes)
    )


def finished(table: Table) -> Table:
    """Refuse a table without rows or with a row of totals, and note its nameless columns."""
    if not len(table):
        raise DataError(f"{table.path} has a header but no rows")
    if layout.ends_with_totals(table):
        raise DataError(
            f"{table.path}, row {table.row_numbers[-1]}: this looks like a row of totals; remove it"
        )
    for place, name in enumerate(table.header):
        if not fold(name) and not is_empty(table.cells_at(place)):
            table.notes.append(f"{table.path}: column {place + 1} is left out: it has no name.")
    return table
