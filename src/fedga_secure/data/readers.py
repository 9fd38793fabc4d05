"""CSV, xlsx and Parquet files as tables, read a block at a time."""

import csv
import gzip
import zlib
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

from fedga_secure.config.data import Spelling
from fedga_secure.data import layout, limits
from fedga_secure.data.cells import Cell, fold
from fedga_secure.data.table import Table, pack
from fedga_secure.data.workbook import sheet_rows
from fedga_secure.errors import DataError, require

_CHUNK = 4 << 20  # characters; no line may be longer


def read_table(path: Path, wanted: Collection[str | None], spelling: Spelling) -> Table:
    """`wanted` are names to look for: the header is the row that holds most of them."""
    names, suffix = {fold(name) for name in wanted if name}, path.suffix.lower()
    try:
        limits.check_bytes(path, path.stat().st_size)
        if suffix in (".parquet", ".pq"):
            return _parquet(path, spelling)
        if suffix in (".xlsx", ".xlsm"):
            rows = sheet_rows(path, spelling.sheet, lambda r: layout.best_match(r, names)[0] > 0)
            return layout.find_table(path, rows, names, spelling, None)
        if suffix in (".xls", ".ods"):
            raise DataError(f"{path}: this format is not read; save it as xlsx or CSV")
        return _text(path, names, spelling)
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror or error}") from None
    except (EOFError, zlib.error) as error:
        raise DataError(f"cannot read {path}: {error}") from None


def _text(path: Path, names: set[str], spelling: Spelling) -> Table:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=spelling.encoding, newline="") as file:
            start = file.read(1 << 20).splitlines()[: layout.HEADER_WITHIN]
            separator, width = _separator(start, names, spelling)
            file.seek(0)
            _check_size(path, file, separator, width)
            file.seek(0)
            rows = _records(path, file, separator, width)
            return layout.find_table(path, rows, names, spelling, separator)
    except (UnicodeError, LookupError) as error:
        raise DataError(
            f"{path} is not {spelling.encoding.removesuffix('-sig')} text ({error}); save it as "
            '"CSV UTF-8", or set the encoding (such as cp1252 or utf-16)'
        ) from None


def _separator(start: list[str], names: set[str], spelling: Spelling) -> tuple[str, int]:
    """The separator under which the header is found, and about how many columns that gives."""

    def fit(separator: str) -> tuple[int, int]:
        # Line by line, and cut short, so that a stray quote cannot hide the header.
        lines = ([line[: csv.field_size_limit()]] for line in start)
        split = partial(csv.reader, delimiter=separator, skipinitialspace=True)
        return layout.best_match((next(split(line), []) for line in lines), names)

    separator = max(",;\t|", key=fit)
    found, width = fit(separator)
    # Titles and texts hold spaces too, so a space separates only where nothing else does.
    if width < 2 or not (found or spelling.header):
        spaced = fit(" ")
        if spaced > (found, width) and (width < 2 or spaced[0]):
            return " ", spaced[1]
    return separator, max(width, len(spelling.header))


def _check_size(path: Path, file: IO[str], separator: str, width: int) -> None:
    """Counts without keeping anything. Quoted line breaks or separators inflate one count each."""
    size = lines = separators = 0
    while chunk := file.read(_CHUNK):
        breaks = chunk.count("\n") or chunk.count("\r")
        if not breaks and len(chunk) == _CHUNK:
            raise DataError(f"{path} has a line over the limit of {_CHUNK >> 20} MB")
        size, lines = size + len(chunk), lines + breaks
        separators += chunk.count(separator)
        limits.check_bytes(path, size)
        limits.check_cells(path, min((lines - layout.HEADER_WITHIN) * width, separators + lines))


def _records(path: Path, file: IO[str], separator: str, width: int) -> Iterator[list[str]]:
    reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
    number = line = 0
    stray = "a quote opens here and swallows the rows below; close or remove it"
    try:
        for number, row in enumerate(reader, 1):
            if reader.line_num > line + 1 and any(_holds_rows(c, separator, width) for c in row):
                raise DataError(f"{path}, row {number}: {stray}")
            line = reader.line_num
            yield row
    except csv.Error as error:
        cause = stray if reader.line_num > line + 1 else f"not valid CSV: {error}"
        raise DataError(f"{path}, row {number + 1}: {cause}") from None


def _holds_rows(cell: str, separator: str, width: int) -> bool:
    """Whether a cell of several lines has a row's worth of separators for each line break."""
    breaks = sum(bool(line.strip()) for line in cell.splitlines()) - 1
    expected, found = breaks * (width - 1), cell.count(separator)
    if breaks < 1 or width < 2:
        return False
    if found == cell.count(f"{separator} "):  # as in prose, where only a long match is no chance
        return found == expected >= 6
    return found == expected or (breaks > 2 and found > 0.9 * expected)


def _parquet(path: Path, spelling: Spelling) -> Table:
    require("pyarrow", "formats", "Reading Parquet")
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            count, fields = file.metadata.num_rows, list(file.schema_arrow)
            limits.check_columns(path, len(fields))
            limits.check_cells(path, count * len(fields))
            flat = {at: each.name for at, each in enumerate(fields) if _is_flat(each.type)}
            blocks = [
                pack(_typed(batch.column(at)) for at in flat)
                for batch in file.iter_batches(limits.block_rows(len(fields)))
            ]
    except (pyarrow.ArrowException, ValueError) as error:
        raise DataError(f"{path} is not a valid Parquet table: {error}") from None
    if not flat:
        raise DataError(f"{path} has no column of single values")
    notes = [
        f"Column {each.name!r} is left out: it holds lists, records or bytes."
        for at, each in enumerate(fields)
        if at not in flat
    ]
    numbers = range(1, count + 1)
    return layout.checked(Table(path, [*flat.values()], blocks, numbers, spelling, None, notes))


def _is_flat(kind: Any) -> bool:
    return not (kind.num_fields or "binary" in str(kind) or str(kind).startswith("extension"))


def _typed(column: Any) -> list[Cell]:
    """Fractions stay numbers. Whole numbers and ISO dates can be read in only one way."""
    import pyarrow

    if pyarrow.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if not (pyarrow.types.is_floating(column.type) or pyarrow.types.is_decimal(column.type)):
        return list(column.cast("string").fill_null("").to_pylist())
    if column.type != pyarrow.float64():  # through its digits, so that a float32 4.8 stays 4.8
        column = column.cast("string").cast("float64")
    return ["" if value is None or value != value else value for value in column.to_pylist()]
