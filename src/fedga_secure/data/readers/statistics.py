"""The files of Stata, SPSS and SAS, with their value labels, missing codes and dates."""

import re
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fedga_secure.config.data import Spelling
from fedga_secure.data.cells import Cell
from fedga_secure.data.readers import grid, limits
from fedga_secure.data.table import Table, pack
from fedga_secure.errors import DataError, require

# A compressed file is unpacked from its start for each read, so reads are large.
_BYTES_AT_ONCE = 32 << 20
_DAY = 86400
_SAS_AND_STATA_EPOCH = datetime(1960, 1, 1)
_SPSS_EPOCH = datetime(1582, 10, 14)


class _Clock(NamedTuple):
    """The display formats that make a stored number a date or a duration."""

    formats: str  # a pattern for their names, without the width
    seconds: float  # in one unit of the number
    epoch: datetime | None  # None for a duration


# pyreadstat's own conversion knows only some widths of each format, and drops a duration's days.
_STATA = [
    _Clock(r"%-?tc[+_]?(hh|mm:)[^cydn]*", 0.001, None),
    _Clock(r"%-?tc.*", 0.001, _SAS_AND_STATA_EPOCH),
    _Clock(r"%-?t?d.*", _DAY, _SAS_AND_STATA_EPOCH),
]
_SPSS = [
    _Clock(r"[dm]?time", 1, None),
    _Clock(r"[aejs]?date|datetime|qyr|moyr|wkyr|ymdhms", 1, _SPSS_EPOCH),
]
_SAS = [
    _Clock(r"time(ampm)?|hhmm|mmss|tod|(e|b|is)8601t[mz]", 1, None),
    _Clock(r"date(time|ampm)|dtdate|mdyampm|nldatm|(e|b|is)8601d[tnz]", 1, _SAS_AND_STATA_EPOCH),
    _Clock(
        r"(nl)?date|(ddmmyy|mmddyy|yymmdd|yymm|mmyy)[bcdnps]?|monyy|yymon|(week|word)dat[ex]"
        r"|(e|b|is)8601da",
        _DAY,
        _SAS_AND_STATA_EPOCH,
    ),
]
FORMATS = {  # by suffix: pyreadstat's function, and the program's clocks
    ".dta": ("read_dta", _STATA),
    ".sav": ("read_sav", _SPSS),
    ".zsav": ("read_sav", _SPSS),
    ".por": ("read_por", _SPSS),
    ".sas7bdat": ("read_sas7bdat", _SAS),
    ".xpt": ("read_xport", _SAS),
}


def read(path: Path, spelling: Spelling) -> Table:
    """Read a file of one of the `FORMATS`. The codes that it declares as missing become empty."""
    require("pyreadstat", "formats", "Reading Stata, SPSS and SAS files")
    import pyreadstat

    try:
        return _read(path, spelling)
    except (
        pyreadstat.ReadstatError,
        pyreadstat.PyreadstatError,
        ValueError,
        OverflowError,
    ) as error:
        raise DataError(
            f"{path} is not a valid {path.suffix} file: {error}. "
            "If its text is at fault, set the encoding (such as cp1252)"
        ) from None


def _read(path: Path, spelling: Spelling) -> Table:
    import pyreadstat

    function, clocks = FORMATS[path.suffix.lower()]
    options: dict[str, Any] = {"output_format": "dict", "disable_datetime_conversion": True}
    if spelling.encoding != Spelling().encoding and function != "read_por":
        options["encoding"] = spelling.encoding
    read_rows = partial(getattr(pyreadstat, function), path, **options)
    _, metadata = read_rows(metadataonly=True)

    # Stata's strL has no width: any number of cells may point at one text of any length.
    widths = metadata.variable_storage_width
    unbounded = [name for name in widths if function == "read_dta" and not widths[name]]
    header = [name for name in metadata.column_names if name and name not in unbounded]
    if not header:
        raise DataError(f"{path} has no column of single values")
    limits.check_columns(path, len(header))
    converters = [_converter(metadata, name, clocks) for name in header]
    row_bytes = sum(max(8, widths[name]) for name in header)

    def check_size(rows: int) -> None:
        limits.check_cells(path, rows * len(header))
        limits.check_bytes(path, rows * row_bytes)

    check_size(metadata.number_rows or 0)  # not every format states it
    blocks = []
    count = 0
    for columns in _batches(partial(read_rows, usecols=header), header, row_bytes):
        count += len(columns[0])
        check_size(count)
        converted = zip(converters, columns, strict=True)
        blocks.append(pack(list(map(convert, column)) for convert, column in converted))
    notes = [
        f"Column {name!r} is left out: it holds long text (strL). Stata's `recast` can shorten it."
        for name in unbounded
    ]
    labels = _value_labels(path, metadata, header)
    rows = range(1, count + 1)
    return grid.finished(Table(path, header, blocks, rows, spelling, None, notes, labels))


def _batches(
    read_rows: Callable[..., Any], header: list[str], row_bytes: int
) -> Iterator[list[list[Any]]]:
    """Yield the values of one block of rows after another, by column."""
    rows_at_once = max(1, _BYTES_AT_ONCE // row_bytes)
    step = limits.block_rows(len(header))
    offset = 0
    while True:
        values, _ = read_rows(row_offset=offset, row_limit=rows_at_once)
        count = len(values[header[0]])
        for start in range(0, count, step):
            yield [values[name][start : start + step] for name in header]
        if count < rows_at_once:
            return
        offset += count


def _converter(metadata: Any, name: str, clocks: list[_Clock]) -> Callable[[Any], Cell]:
    """Return the function that turns this column's stored values into cells."""
    display = (metadata.original_variable_types[name] or "").lower().rstrip("0123456789.")
    clock = next((each for each in clocks if re.fullmatch(each.formats, display)), None)
    is_single_precision = metadata.readstat_variable_types[name] == "float"

    def convert(value: Any) -> Cell:
        if value is None or value != value:
            return ""
        if isinstance(value, str):
            return value
        if clock:
            elapsed = timedelta(seconds=value * clock.seconds)
            return str(clock.epoch + elapsed if clock.epoch else elapsed)
        if is_single_precision:  # through its digits, so that 4.8 stays 4.8
            return float(str(np.float32(value)))
        return float(value)

    return convert


def _value_labels(path: Path, metadata: Any, header: list[str]) -> dict[int, dict[Cell, str]]:
    """Return each column's labels by its place. SAS keeps them in a catalog beside the file."""
    import pyreadstat

    label_sets = metadata.value_labels
    if path.suffix.lower() == ".sas7bdat":
        for catalog in path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat"):
            if catalog.exists():
                limits.check_bytes(catalog, catalog.stat().st_size)
                label_sets = pyreadstat.read_sas7bcat(catalog, output_format="dict")[1].value_labels
                break
    return {
        place: label_sets[label_set]
        for place, name in enumerate(header)
        if (label_set := metadata.variable_to_label.get(name)) in label_sets
    }
