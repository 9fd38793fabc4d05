"""CSV and other delimited text, gzipped or not."""

import csv
import gzip
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from fedga_secure.config.data import Spelling
from fedga_secure.data.guessing import layout
from fedga_secure.data.readers import grid, limits
from fedga_secure.data.table import Table
from fedga_secure.errors import DataError

_CHUNK = 4 << 20  # characters; no line may be longer


def read(path: Path, names: set[str], spelling: Spelling) -> Table:
    """Read the table whose header holds most of the folded `names`."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=spelling.encoding, newline="") as file:
            first_lines = file.read(1 << 20).splitlines()[: layout.HEADER_WITHIN]
            separator, width = layout.separator(first_lines, names, spelling)
            file.seek(0)
            _check_size(path, file, separator, width)
            file.seek(0)
            rows = _records(path, file, separator, width)
            return grid.as_table(path, rows, names, spelling, separator)
    except (UnicodeError, LookupError) as error:
        raise DataError(
            f"{path} is not {spelling.encoding.removesuffix('-sig')} text ({error}); save it as "
            '"CSV UTF-8", or set the encoding (such as cp1252 or utf-16)'
        ) from None


def _check_size(path: Path, file: IO[str], separator: str, width: int) -> None:
    """Count the file's characters and cells, without keeping any."""
    size = lines = separators = 0
    while chunk := file.read(_CHUNK):
        breaks = chunk.count("\n") or chunk.count("\r")
        if not breaks and len(chunk) == _CHUNK:
            raise DataError(f"{path} has a line over the limit of {_CHUNK >> 20} MB")
        size += len(chunk)
        lines += breaks
        separators += chunk.count(separator)
        limits.check_bytes(path, size)
        # Quoted line breaks inflate the first count, and quoted separators the second.
        cells_by_lines = (lines - layout.HEADER_WITHIN) * width
        limits.check_cells(path, min(cells_by_lines, separators + lines))


def _records(path: Path, file: IO[str], separator: str, width: int) -> Iterator[list[str]]:
    reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
    number = last_line = 0
    stray_quote = "a quote opens here and swallows the rows below; close or remove it"
    try:
        for number, row in enumerate(reader, 1):
            spans_lines = reader.line_num > last_line + 1
            if spans_lines and any(layout.holds_rows(cell, separator, width) for cell in row):
                raise DataError(f"{path}, row {number}: {stray_quote}")
            last_line = reader.line_num
            yield row
    except csv.Error as error:
        cause = stray_quote if reader.line_num > last_line + 1 else f"not valid CSV: {error}"
        raise DataError(f"{path}, row {number + 1}: {cause}") from None
