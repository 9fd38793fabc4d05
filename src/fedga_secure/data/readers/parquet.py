"""A Parquet file, or a folder of them as Spark, Hive and DuckDB write it."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from fedga_secure.config.data import Spelling
from fedga_secure.data.cells import Cell
from fedga_secure.data.readers import grid, limits
from fedga_secure.data.table import Table, pack
from fedga_secure.errors import DataError, require

SUFFIXES = (".parquet", ".pq", ".parq")
# These folders keep the files of earlier versions too, and a log that says which ones count.
_VERSION_LOGS = ("_delta_log", ".hoodie", "metadata/*.metadata.json")
_EMPTY_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def read(path: Path, spelling: Spelling) -> Table:
    """Read a file, or a folder's files in the order of their names, as one table."""
    require("pyarrow", "formats", "Reading Parquet")
    import pyarrow

    parts = _parts(path) if path.is_dir() else {path: {}}
    try:
        _check_size(path, parts)
        return _joined(path, parts, spelling)
    except (pyarrow.ArrowException, ValueError, OverflowError) as error:
        raise DataError(f"{path} is not a valid Parquet table: {error}") from None


def _parts(folder: Path) -> dict[Path, dict[str, str]]:
    """Find the folder's files, each with the cells that subfolders such as `site=north` give it."""
    if any(any(folder.glob(log)) for log in _VERSION_LOGS):
        raise DataError(
            f"{folder} is a Delta, Hudi or Iceberg table, whose files may hold deleted rows; "
            "export it as plain Parquet"
        )
    parts = {}
    for file in sorted(folder.rglob("*")):
        steps = file.relative_to(folder).parts
        is_hidden = any(step.startswith((".", "_")) and "=" not in step for step in steps)
        if file.is_file() and not is_hidden and file.suffix.lower() in ("", *SUFFIXES):
            pairs = (step.split("=", 1) for step in steps[:-1] if "=" in step)
            parts[file] = {
                unquote(name): "" if value == _EMPTY_PARTITION else unquote(value)
                for name, value in pairs
            }
    if not parts:
        raise DataError(
            f"{folder} holds neither Parquet files, nor IDX files such as train-images-idx3-ubyte"
        )
    return parts


def _check_size(path: Path, parts: dict[Path, dict[str, str]]) -> None:
    import pyarrow.parquet

    cells = size = 0
    for part, partition in parts.items():
        with pyarrow.parquet.ParquetFile(part) as file:
            metadata, fields = file.metadata, file.schema_arrow
        groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
        limits.check_columns(path, len(fields))
        cells += sum(group.num_rows for group in groups) * (len(fields) + len(partition))
        limits.check_cells(path, cells)
        names = {field.name for field in fields if _is_flat(field.type)}
        for number, group in enumerate(groups):
            for chunk in map(group.column, range(group.num_columns)):
                if chunk.path_in_schema not in names:
                    continue
                limits.check_bytes(path, size + chunk.total_uncompressed_size)
                for more in _unpacked_sizes(part, metadata, number, chunk):
                    size += more
                    limits.check_bytes(path, size)


def _unpacked_sizes(part: Path, metadata: Any, group: int, chunk: Any) -> Iterator[int]:
    """Measure one column of a row group, piece by piece, without ever unpacking it whole.

    Its stated size counts a text once, however many cells repeat it or begin with it.
    """
    import pyarrow.compute
    import pyarrow.parquet

    name = chunk.path_in_schema
    if chunk.physical_type != "BYTE_ARRAY":
        yield chunk.total_uncompressed_size
    elif any(encoding.startswith("DELTA") for encoding in chunk.encodings):
        # These cannot be read as a dictionary, but no text is longer than the stated size.
        rows = max(1, limits.MAX_BYTES // 4 // max(1, chunk.total_uncompressed_size))
        with pyarrow.parquet.ParquetFile(part, metadata=metadata) as file:
            for batch in file.iter_batches(rows, [group], [name], use_threads=False):
                yield batch.nbytes
    else:
        with pyarrow.parquet.ParquetFile(part, metadata=metadata, read_dictionary=[name]) as file:
            for piece in file.read_row_group(group, [name]).column(0).chunks:
                if not pyarrow.types.is_dictionary(piece.type):
                    yield piece.nbytes
                    continue
                lengths = pyarrow.compute.binary_length(piece.dictionary).take(piece.indices)
                yield pyarrow.compute.sum(lengths).as_py() or 0


def _joined(path: Path, parts: dict[Path, dict[str, str]], spelling: Spelling) -> Table:
    import pyarrow.parquet

    header: list[str] = []
    left_out: set[str] = set()
    for part, partition in parts.items():
        fields = pyarrow.parquet.read_schema(part)
        stored = [field.name for field in fields if _is_flat(field.type)]
        if not stored:
            raise DataError(f"{part} has no column of single values")
        left_out |= set(fields.names) - set(stored)
        names = [*stored, *(name for name in partition if name not in stored)]
        header = header or names
        if sorted(names) != sorted(header):
            raise DataError(
                f"{part} has the columns {names!r:.200}, but the files before it have "
                f"{header!r:.200}; keep one table in a folder"
            )

    # Blocks are filled across small files, since guesses are made from the first block.
    blocks = []
    waiting: list[list[Cell]] = [[] for _ in header]
    count = 0
    for part, partition in parts.items():
        for columns in _batches(part, partition, header):
            count += len(columns[0])
            limits.check_cells(path, count * len(header))
            waiting = [earlier + more for earlier, more in zip(waiting, columns, strict=True)]
            if len(waiting[0]) >= limits.block_rows(len(header)):
                blocks.append(pack(waiting))
                waiting = [[] for _ in header]
    blocks.append(pack(waiting))
    notes = [
        f"Column {name!r} is left out: it holds lists, records or bytes."
        for name in sorted(left_out)
    ]
    return grid.finished(Table(path, header, blocks, range(1, count + 1), spelling, None, notes))


def _batches(
    part: Path, partition: dict[str, str], header: list[str]
) -> Iterator[list[list[Cell]]]:
    """Yield some rows at a time, by column in the header's order."""
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(part) as file:
        stored = {field.name for field in file.schema_arrow if _is_flat(field.type)}
        for batch in file.iter_batches(limits.block_rows(len(header)), columns=sorted(stored)):
            by_name = defaultdict(list)  # several columns may share a name
            for field, column in zip(batch.schema, batch.columns, strict=True):
                if _is_flat(field.type):
                    by_name[field.name].append(_cells(column))
            for name, value in partition.items():
                by_name[name].append([value] * len(batch))
            yield [by_name[name].pop(0) for name in header]


def _is_flat(kind: Any) -> bool:
    return not (kind.num_fields or "binary" in str(kind) or str(kind).startswith("extension"))


def _cells(column: Any) -> list[Cell]:
    """Fractions stay numbers. The rest becomes text that can be read in only one way."""
    import pyarrow

    if pyarrow.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pyarrow.types.is_duration(column.type):
        per_second = _TICKS_PER_SECOND[column.type.unit]
        return [
            "" if ticks is None else str(timedelta(seconds=ticks / per_second))
            for ticks in column.cast("int64").to_pylist()
        ]
    if not (pyarrow.types.is_floating(column.type) or pyarrow.types.is_decimal(column.type)):
        return list(column.cast("string").fill_null("").to_pylist())
    if column.type != pyarrow.float64():  # through its digits, so that a float32 4.8 stays 4.8
        column = column.cast("string").cast("float64")
    return ["" if value is None or value != value else value for value in column.to_pylist()]
