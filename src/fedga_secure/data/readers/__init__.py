"""Files as tables of cells, with one module for each format. None of them interprets a column."""

import zlib
from collections.abc import Collection
from pathlib import Path

from fedga_secure.config.data import Spelling
from fedga_secure.data.cells import fold
from fedga_secure.data.readers import limits, parquet, statistics, text, workbook
from fedga_secure.data.table import Table
from fedga_secure.errors import DataError


def read_table(path: Path, wanted: Collection[str | None], spelling: Spelling) -> Table:
    """Read a file, or a folder of Parquet files, in the format that its suffix names.

    `wanted` are column names to look for: in a text file or a workbook, the header is the row that
    holds most of them. Raises `DataError` if the file cannot be read or is over a limit.
    """
    names = {fold(name) for name in wanted if name}
    suffix = path.suffix.lower()
    try:
        limits.check_bytes(path, path.stat().st_size)
        if path.is_dir() or suffix in parquet.SUFFIXES:
            return parquet.read(path, spelling)
        if suffix in statistics.FORMATS:
            return statistics.read(path, spelling)
        if suffix in (".xlsx", ".xlsm"):
            return workbook.read(path, names, spelling)
        if suffix in (".xls", ".ods", ".rds", ".rda", ".rdata"):
            raise DataError(f"{path}: this format is not read; save it as xlsx or CSV")
        return text.read(path, names, spelling)
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror or error}") from None
    except (EOFError, zlib.error) as error:
        raise DataError(f"cannot read {path}: {error}") from None
    except MemoryError:
        raise DataError(f"{path} does not fit into this machine's memory") from None
