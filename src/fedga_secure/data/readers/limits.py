"""How large a table may be. The limits hold for what a file unpacks to, however small it is."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

from fedga_secure.data.cells import Cell
from fedga_secure.errors import DataError

MAX_BYTES = 1 << 30
MAX_CELLS = 50_000_000
MAX_COLUMNS = 100_000
BLOCK_CELLS = 200_000  # read at a time


def check_bytes(path: Path, size: int, limit: int | None = None) -> None:
    """Refuse `size` bytes if they are over the limit, which is by default that of a table."""
    limit = limit or MAX_BYTES
    if size > limit:
        raise DataError(
            f"{path} is over the limit of {limit / (1 << 30):g} GB when unpacked; "
            "export fewer rows, or only the columns that are needed"
        )


def check_cells(path: Path, cells: int) -> None:
    """Refuse a table of too many cells."""
    if cells > MAX_CELLS:
        raise DataError(f"{path} is over the limit of {MAX_CELLS:,} cells")


def check_columns(path: Path, columns: int) -> None:
    """Refuse a table of too many columns."""
    if columns > MAX_COLUMNS:
        raise DataError(f"{path} is over the limit of {MAX_COLUMNS:,} columns")


def check_archive(path: Path, limit: int | None = None) -> None:
    """Refuse a zip file, such as xlsx or npz, that unpacks to more than the limit."""
    with zipfile.ZipFile(path) as archive:
        entries = archive.infolist()
    # Only under these methods does zipfile stop unpacking at the size that an entry declares.
    if {entry.compress_type for entry in entries} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        raise DataError(f"{path} is compressed in an unusual way; save it again")
    check_bytes(path, sum(entry.file_size for entry in entries), limit)


def block_rows(width: int) -> int:
    """Return how many rows of `width` cells to read at a time."""
    return max(100, BLOCK_CELLS // max(width, 1))


class Meter:
    """Adds up the cells that a file yields, and refuses the file as soon as they are too much."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._cells = 0
        self._characters = 0

    def count(self, cells: Sequence[Cell]) -> None:
        """Count one row or column. A text that is stored once counts in every cell that has it."""
        self._cells += len(cells)
        self._characters += sum(len(cell) for cell in cells if isinstance(cell, str))
        check_cells(self._path, self._cells)
        check_bytes(self._path, self._characters)
