"""Telling a site how each of its columns was read.

This text quotes cells. It goes to a log of its own, which the commands print, and is never
stored or sent.
"""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedga_secure.arrays import Floats, Labels
from fedga_secure.config.data import Schema
from fedga_secure.data import cells
from fedga_secure.data.guessing import doubts
from fedga_secure.data.quantities import Numbers
from fedga_secure.data.table import Column, Table

log = logging.getLogger("fedga_secure.reading")


class Line(NamedTuple):
    """What the account says about one column."""

    name: str
    read_as: str
    missing: int  # rows
    values: str
    remarks: Sequence[str] = ()


def show(table: Table, lines: Sequence[Line]) -> None:
    """Log the account of a table, and name the columns that it leaves out."""
    width = min(30, max(len(name) for name in ["column", *(line.name for line in lines)]))
    text = [
        f"{table.path}: {len(table):,} rows",
        f"  {'column':{width}}  {'read as':8}  missing  values",
    ]
    for line in lines:
        text.append(f"  {line.name:{width}}  {line.read_as:8}  {line.missing:7,}  {line.values}")
        text += [f"  {'':{width}}  ! {remark}" for remark in line.remarks]
    used = {cells.fold(line.name) for line in lines}
    if unused := [name for name in table.names if cells.fold(name) not in used]:
        text.append(f"  not read: {_some(unused, 30)}")
    log.debug("\n".join(text))


def of_numbers(column: Column, role: str, numbers: Numbers) -> Line:
    """Describe a column of numbers, whose `role` is "number", "target" or "time"."""
    values = column.by_row(numbers.by_cell)
    filled = values[~np.isnan(values)]
    if not len(filled):
        return Line(column.name, role, len(values), "", ["no row has a value"])
    remarks = [
        f"{(filled == code).sum():,} rows hold {cells.text(code)}, far from the rest; if it means "
        f"missing, say --recode '{column.name}:{cells.text(code)}='"
        for code in doubts.missing_codes(filled)
    ] or _outliers(filled)
    if role == "number" and doubts.may_identify_rows(filled):
        remarks.append(
            f"each row has a long number of its own; if it names a row, --ignore {column.name!r}"
        )
    gaps = {cells.text(column.cells[gap]) for gap in np.flatnonzero(np.isnan(numbers.by_cell))}
    if unusual := sorted(gap for gap in gaps if not cells.is_missing(cells.key(gap))):
        remarks.append(f"taken as missing: {_some(unusual)}")
    if numbers.rows_at_limit:
        remarks.append(f"{numbers.rows_at_limit:,} rows with < or > are read at their limit")
    span = f"{filled.min():.10g} to {filled.max():.10g}"
    if numbers.unit:
        span += " (from %)" if numbers.unit == "%" else f" {numbers.unit}"
    span += f", median {np.median(filled):.10g}"
    return Line(column.name, role, len(values) - len(filled), span, remarks)


def of_dates(column: Column, days_by_cell: Floats) -> Line:
    """Describe a column of dates."""
    days = column.by_row(days_by_cell)
    filled = days[~np.isnan(days)]
    if not len(filled):
        return Line(column.name, "date", len(days), "", ["no row has a value"])
    first, last = (np.datetime64(int(np.floor(day)), "D") for day in (filled.min(), filled.max()))
    missing = len(days) - len(filled)
    return Line(column.name, "date", missing, f"{first} to {last}", _outliers(filled))


def of_category(
    column: Column, listed: Sequence[str], codes: NDArray[np.int32], expects_others: bool
) -> Line:
    """Describe a categorical column, given the code of each different cell."""
    counts = np.bincount(codes, column.counts, len(listed) + 1)
    is_unlisted = codes > len(listed)
    values = [_some(_with_counts(listed, counts[1:]))] if listed else []
    remarks = []
    if is_unlisted.any() and expects_others:
        different = len({column.keys[place] for place in np.flatnonzero(is_unlisted)})
        values.append(f"{different:,} {'more' if listed else 'values'}, not listed")
    elif is_unlisted.any():
        unlisted = _commonest(column, is_unlisted)
        remarks.append(f"not listed: {unlisted}; --recode gives them listed names")
    return Line(column.name, "category", int(counts[0]), "; ".join(values), remarks)


def of_classes(
    column: Column, schema: Schema, places: NDArray[np.intp], is_gap: NDArray[np.bool_]
) -> Line:
    """Describe a target, given each different cell's class, and whether the cell is missing."""
    counts = np.bincount(places + 1, column.counts, len(schema.classes) + 1)
    values = _some(_with_counts(schema.classes, counts[1:]), 12)
    if schema.positive:
        values += f"; positive is {schema.positive}"
    remarks = []
    is_written_gap = is_gap & np.array([key != "" for key in column.keys])
    if is_written_gap.any():
        remarks.append(f"taken as missing: {_commonest(column, is_written_gap)}")
    is_other = (places < 0) & ~is_gap
    if is_other.any():
        remarks.append(f"not among the classes, so left out: {_commonest(column, is_other)}")
    return Line(column.name, "target", int(counts[0]), values, remarks)


def of_events(name: str, happened: Floats) -> Line:
    """Describe the column that says whether each row's event happened."""
    values = f"{(happened == 1).sum():,} events, {(happened == 0).sum():,} censored"
    return Line(name, "event", int(np.isnan(happened).sum()), values)


def of_groups(name: str, groups: Labels, blank: int) -> Line:
    """Describe the column that says whose each row is. `blank` rows do not say."""
    _, rows = np.unique(groups, return_counts=True)
    values = f"{len(rows):,} people with up to {rows.max():,} rows, which stay together"
    return Line(name, "person", blank, values)


def of_sites(name: str, sites: Sequence[str]) -> Line:
    """Describe the column that names each row's site."""
    return Line(name, "site", 0, _some(sites))


def _some(texts: Sequence[str], most: int = 6) -> str:
    shown = ", ".join(" ".join(text.split())[:50] for text in texts[:most])
    return f"{shown} and {len(texts) - most:,} more" if len(texts) > most else shown


def _outliers(values: Floats) -> list[str]:
    count = doubts.outliers(values)
    return [f"{count:,} rows lie far from the rest"] if count else []


def _with_counts(names: Sequence[str], counts: NDArray[np.intp]) -> list[str]:
    return [f"{name} ({count:,.0f})" for name, count in zip(names, counts, strict=False)]


def _commonest(column: Column, chosen: NDArray[np.bool_]) -> str:
    places = sorted(np.flatnonzero(chosen), key=lambda place: -column.counts[place])
    texts = [cells.text(column.cells[place]) for place in places]
    return _some(_with_counts(texts, column.counts[places]))
