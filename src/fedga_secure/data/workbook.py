"""The rows of an xlsx sheet, as a person sees them in a spreadsheet."""

import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import iterparse

from fedga_secure.data import limits
from fedga_secure.data.cells import UNCALCULATED, Cell, fold
from fedga_secure.errors import DataError, require

Row = list[Cell]
Range = tuple[int, int, int, int]  # first column and row, last column and row; from 1


def sheet_rows(
    path: Path, sheet: str | None, is_wanted: Callable[[Iterator[Row]], bool]
) -> Iterator[Row]:
    """The named sheet, or else the only one that `is_wanted`."""
    require("openpyxl", "formats", "Reading xlsx")
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:  # XML takes several times the room of its cells
            limits.check_bytes(path, sum(entry.file_size for entry in archive.infolist()) // 4)
        with path.open("rb") as file:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            named = [
                each for each in book.worksheets if not sheet or fold(each.title) == fold(sheet)
            ]
            found = [each for each in named if is_wanted(_stored(each))] or named[:1]
            if len(found) != 1:
                titles = ", ".join(repr(each.title) for each in found or book.worksheets)
                raise DataError(f"{path}: set the sheet to one of {titles}")
            yield from _shown(_stored(found[0]), *_survey(path, found[0]))
    except (DataError, OSError):
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise DataError(f"{path} is not a valid xlsx file: {error}") from None


def _stored(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # some writers state them wrongly
    for row in sheet.iter_rows(values_only=True):
        yield ["" if cell is None else cell if type(cell) is float else str(cell) for cell in row]


def _survey(path: Path, sheet: Any) -> tuple[list[Range], list[Range]]:
    """Merged ranges, and formulas without a value: openpyxl's streaming reader tells neither."""
    from openpyxl.utils import range_boundaries

    merged, uncalculated, count = [], [], 0
    with sheet._get_source() as source:
        for _, element in iterparse(source):
            tag = element.tag.rpartition("}")[2]
            if tag == "mergeCell":
                merged.append(range_boundaries(element.get("ref")))
            elif tag == "c" and len(element) and element[0].tag.endswith("}f"):
                if not element.findtext("{*}v") and element.get("t") != "str":
                    uncalculated.append(range_boundaries(element.get("r")))
            elif tag == "row":
                limits.check_cells(path, count := count + len(element))
                element.clear()
    return merged, uncalculated


def _shown(rows: Iterator[Row], merged: list[Range], uncalculated: list[Range]) -> Iterator[Row]:
    """A merged range stores its value in its first cell alone."""
    starting = defaultdict(list)
    for ranges, stated in ((uncalculated, UNCALCULATED), (merged, None)):
        for left, top, right, bottom in ranges:
            starting[top].append((left, right, bottom, stated))
    open_ranges: list[tuple[int, int, int, Cell]] = []
    for number, row in enumerate(rows, 1):
        open_ranges = [each for each in open_ranges if each[2] >= number]
        for left, right, bottom, stated in starting.pop(number, []):
            row += [""] * (left - len(row))
            row[left - 1] = row[left - 1] if stated is None else stated
            open_ranges.append((left, right, bottom, row[left - 1]))
        for left, right, _, value in open_ranges:
            row += [""] * (right - len(row))
            row[left - 1 : right] = [value] * (right - left + 1)
        yield row
