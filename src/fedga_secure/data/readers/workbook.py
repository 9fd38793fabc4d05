"""An xlsx sheet, as a person sees it in a spreadsheet."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import iterparse

from fedga_secure.config.data import Spelling
from fedga_secure.data.cells import UNCALCULATED, Cell, fold
from fedga_secure.data.guessing import layout
from fedga_secure.data.readers import grid, limits
from fedga_secure.data.table import Table
from fedga_secure.errors import DataError, require

_LAST_ROW = 1 << 20  # of any sheet
Row = list[Cell]


class _Range(NamedTuple):
    """A rectangle of cells, counted from 1."""

    left: int
    top: int
    right: int
    bottom: int


def read(path: Path, names: set[str], spelling: Spelling) -> Table:
    """Read the sheet that `spelling` names, or else the only one with some of the `names`."""
    require("openpyxl", "formats", "Reading xlsx")
    return grid.as_table(path, _rows(path, names, spelling.sheet), names, spelling, None)


def _rows(path: Path, names: set[str], title: str | None) -> Iterator[Row]:
    import openpyxl

    try:
        limits.check_archive(path)
        with path.open("rb") as file:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheet = _choose(path, book.worksheets, names, title)
            merged, uncalculated = _ranges(path, sheet)
            yield from _metered(path, _as_shown(_as_stored(sheet), merged, uncalculated))
    except (DataError, OSError, MemoryError):
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise DataError(f"{path} is not a valid xlsx file: {error}") from None


def _choose(path: Path, sheets: list[Any], names: set[str], title: str | None) -> Any:
    def has_names(sheet: Any) -> bool:
        return layout.best_match(_metered(path, _as_stored(sheet)), names).names > 0

    allowed = [sheet for sheet in sheets if not title or fold(sheet.title) == fold(title)]
    found = list(filter(has_names, allowed)) or allowed[:1]
    if len(found) != 1:
        titles = ", ".join(repr(sheet.title) for sheet in found or sheets)
        raise DataError(f"{path}: set the sheet to one of {titles}")
    return found[0]


def _metered(path: Path, rows: Iterator[Row]) -> Iterator[Row]:
    """Shared texts and merged ranges are stored once, so the file's size does not bound them."""
    meter = limits.Meter(path)
    for number, row in enumerate(rows, 1):
        if number > _LAST_ROW:
            raise DataError(f"{path} is over the limit of {_LAST_ROW:,} rows in a sheet")
        meter.count(row)
        yield row


def _as_stored(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # some writers state them wrongly
    for row in sheet.iter_rows(values_only=True):
        yield [_cell(value) for value in row]


def _cell(value: object) -> Cell:
    """Fractions stay numbers. Python's text for a date or a duration can be read in one way."""
    if value is None:
        return ""
    return value if isinstance(value, float) else str(value)


def _ranges(path: Path, sheet: Any) -> tuple[list[_Range], list[_Range]]:
    """Find merged ranges, and formulas without a value. openpyxl's stream tells of neither."""
    from openpyxl.utils import range_boundaries

    merged, uncalculated = [], []
    count = 0
    with sheet._get_source() as source:
        for _, element in iterparse(source):
            tag = element.tag.rpartition("}")[2]
            if tag == "mergeCell":
                merged.append(_Range(*range_boundaries(element.get("ref"))))
            elif tag == "c" and len(element) and element[0].tag.endswith("}f"):
                if not element.findtext("{*}v") and element.get("t") != "str":
                    uncalculated.append(_Range(*range_boundaries(element.get("r"))))
            elif tag == "row":
                count += len(element)
                limits.check_cells(path, count)
                element.clear()
    return merged, uncalculated


def _as_shown(
    rows: Iterator[Row], merged: list[_Range], uncalculated: list[_Range]
) -> Iterator[Row]:
    """Mark the formulas that have no value, and give each merged cell its range's first value."""
    marked, starting = _by_first_row(uncalculated), _by_first_row(merged)
    filling: dict[_Range, Cell] = {}
    for number, row in enumerate(rows, 1):
        filling = {each: value for each, value in filling.items() if each.bottom >= number}
        for each in marked[number]:
            _fill(row, each, UNCALCULATED)
        for each in starting[number]:
            filling[each] = row[each.left - 1] if each.left <= len(row) else ""
        for each, value in filling.items():
            _fill(row, each, value)
        yield row


def _by_first_row(ranges: list[_Range]) -> defaultdict[int, list[_Range]]:
    found = defaultdict(list)
    for each in ranges:
        found[each.top].append(each)
    return found


def _fill(row: Row, columns: _Range, value: Cell) -> None:
    row.extend([""] * (columns.right - len(row)))
    row[columns.left - 1 : columns.right] = [value] * (columns.right - columns.left + 1)
