"""CSV, xlsx and Parquet files as columns of text."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from fedga_secure.config.data import Spelling
from fedga_secure.data.cells import fold
from fedga_secure.data.table import Table
from fedga_secure.errors import DataError, require

MAX_BYTES = 1 << 30
MAX_CELLS = 50_000_000
_HEADER_WITHIN = 50  # rows
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?")
Row = Sequence[str]


def read_table(path: Path, wanted: Collection[str], spelling: Spelling) -> Table:
    """`wanted` are names to look for: the header is the row that holds most of them."""
    names = {fold(name) for name in wanted if name}
    try:
        if path.stat().st_size > MAX_BYTES:
            raise DataError(f"{path} is over the limit of {MAX_BYTES >> 30} GB")
        if path.suffix.lower() in (".parquet", ".pq"):
            return _parquet(path, spelling)
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            return _table(path, _sheet(path, names, spelling.sheet), names, spelling, None)
        if path.suffix.lower() in (".xls", ".ods"):
            raise DataError(f"{path}: this format is not read; save it as xlsx or CSV")
        return _text(path, names, spelling)
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror or error}") from None


def _match(row: Row, names: set[str]) -> tuple[int, int]:
    return len(names.intersection(map(fold, row))), sum(bool(cell.strip()) for cell in row)


def _best_match(rows: Iterable[Row], names: set[str]) -> tuple[int, int]:
    return max((_match(row, names) for row in islice(rows, _HEADER_WITHIN)), default=(0, 0))


def _text(path: Path, names: set[str], spelling: Spelling) -> Table:
    try:
        text = path.read_bytes().decode(spelling.encoding)
    except (UnicodeError, LookupError) as error:
        raise DataError(
            f"{path} is not {spelling.encoding.removesuffix('-sig')} text ({error}); save it as "
            '"CSV UTF-8", or set the encoding (such as cp1252 or utf-16)'
        ) from None
    start = text[: 1 << 20].splitlines()[:_HEADER_WITHIN]

    def fit(separator: str) -> tuple[int, int]:
        return _best_match(csv.reader(start, delimiter=separator, skipinitialspace=True), names)

    try:
        separator = max(",;\t|", key=fit)
        lines = io.StringIO(text, newline="")
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        return _table(path, rows, names, spelling, separator)
    except csv.Error as error:
        raise DataError(f"{path} is not valid CSV: {error}") from None


def _sheet(path: Path, names: set[str], sheet: str | None) -> Iterator[Row]:
    require("openpyxl", "formats", "Reading xlsx")
    import openpyxl

    def rows(source: Any) -> Iterator[Row]:
        source.reset_dimensions()  # some writers state them wrongly
        for row in source.iter_rows(values_only=True):
            yield ["" if cell is None else str(cell) for cell in row]

    try:
        book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
        sheets = [each for each in book.worksheets if not sheet or fold(each.title) == fold(sheet)]
        found = [each for each in sheets if _best_match(rows(each), names)[0]] or sheets[:1]
        if len(found) != 1:
            titles = ", ".join(repr(each.title) for each in found or book.worksheets)
            raise DataError(f"{path}: set the sheet to one of {titles}")
        yield from rows(found[0])
    except (DataError, OSError):
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise DataError(f"{path} is not a valid xlsx file: {error}") from None


def _parquet(path: Path, spelling: Spelling) -> Table:
    require("pyarrow", "formats", "Reading Parquet")
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(path)
        _check_size(path, file.metadata.num_rows * file.metadata.num_columns)
        data = file.read()
        columns = [each.cast(pyarrow.string()).fill_null("").to_pylist() for each in data.columns]
    except pyarrow.ArrowException as error:
        raise DataError(f"{path} is not a flat Parquet table: {error}") from None
    return Table(path, data.column_names, columns, range(1, len(data) + 1), spelling, None)


def _check_size(path: Path, cells: int) -> None:
    if cells > MAX_CELLS:
        raise DataError(f"{path} is over the limit of {MAX_CELLS:,} cells")


def _table(
    path: Path, rows: Iterator[Row], names: set[str], spelling: Spelling, separator: str | None
) -> Table:
    top = list(islice(rows, _HEADER_WITHIN))
    if not any(map("".join, top)):
        raise DataError(f"{path} is empty")
    at = max(range(len(top)), key=lambda index: _match(top[index], names))
    header = list(top[at])
    while header and not header[-1].strip():
        header.pop()
    width, body, numbers = len(header), [], []
    if not _match(header, names)[0]:
        return Table(path, header, [[]] * width, [0], spelling, separator)  # reported by name later
    for number, row in enumerate(chain(top[at + 1 :], rows), at + 2):
        if not "".join(row).strip() or row == top[at]:
            continue
        if "".join(row[width:]).strip() or (separator and len(row) < width):
            raise DataError(
                f"{path}, row {number}: {len(row)} cells, but the header in row {at + 1} has "
                f"{width}; check its separators and quotes, or remove it if it is a note"
            )
        body.append(row if len(row) == width else [*row, *[""] * width][:width])
        numbers.append(number)
        _check_size(path, len(body) * width)
    last = fold(body[-1][0]) if body else ""
    if _TOTAL.fullmatch(last) and sum(fold(row[0]) == last for row in body) == 1:
        raise DataError(f"{path}, row {numbers[-1]}: this looks like a row of totals; remove it")
    return Table(path, header, list(zip(*body, strict=True)), numbers, spelling, separator)
