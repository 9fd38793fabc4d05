"""How large a table may be."""

from pathlib import Path

from fedga_secure.errors import DataError

MAX_BYTES = 1 << 30
MAX_CELLS = 50_000_000
MAX_COLUMNS = 100_000
BLOCK_CELLS = 200_000  # read at a time


def check_bytes(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise DataError(f"{path} is over the limit of {MAX_BYTES >> 30} GB")


def check_cells(path: Path, cells: int) -> None:
    if cells > MAX_CELLS:
        raise DataError(f"{path} is over the limit of {MAX_CELLS:,} cells")


def check_columns(path: Path, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise DataError(f"{path} is over the limit of {MAX_COLUMNS:,} columns")


def block_rows(width: int) -> int:
    return max(100, BLOCK_CELLS // max(width, 1))
