"""A column as numbers or as dates. Where it can be read in two ways, it is refused."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fedga_secure.arrays import Floats
from fedga_secure.data import cells
from fedga_secure.data.table import Column

_UNREADABLE = np.inf
_OTHERWISE = "declare it with --missing or --recode, or make the column a category in [columns]"


class Numbers(NamedTuple):
    """A column that was read as numbers."""

    by_cell: Floats  # for each of the column's different cells; NaN if missing
    unit: str
    rows_at_limit: int  # as in "<0.5"
    has_durations: bool


class _Parsed(NamedTuple):
    values: Floats
    amounts: dict[int, cells.Amount]  # of the cells that are more than plain digits, by place


def numbers(column: Column) -> Numbers:
    """Read a column under the one decimal mark that fits all its cells, and in one unit."""
    column = column.without_labels()
    stated = column.table.spelling.decimal
    # Among typed numbers, other columns' texts do not show how a stray text is meant.
    is_typed = any(isinstance(cell, float) for cell in column.cells)
    usual = stated if is_typed else column.table.decimal_mark
    readings = {usual: _parse(column, usual)} if usual else {}
    if not usual or (not stated and np.isinf(readings[usual].values).any()):
        readings |= {mark: _parse(column, mark) for mark in ".," if mark != usual}
    mark = _convention(
        column,
        {mark: parsed.values for mark, parsed in readings.items()},
        usual,
        unreadable=f"is not a number; {_OTHERWISE}",
        cure="set decimal to '.' or ','",
    )
    parsed = readings[mark]
    at_limit = [place for place, amount in parsed.amounts.items() if amount.at_limit]
    rows_at_limit = int(column.counts[at_limit].sum())
    has_durations = any(amount.is_duration for amount in parsed.amounts.values())
    return Numbers(parsed.values, _unit(column, parsed), rows_at_limit, has_durations)


def dates(column: Column) -> Floats:
    """Read a column's different cells as days since 1970, in the one order that fits them all."""
    stated = column.table.spelling.date_order
    readings = {}
    for order in [stated] if stated else ["day-first", "month-first"]:
        days = (cells.date(cell, order) for cell in column.cells)
        readings[order] = np.array([_UNREADABLE if day is None else day for day in days])
    order = _convention(
        column,
        readings,
        None,
        unreadable=f"is not a date with a four-digit year and a clear time zone; {_OTHERWISE}",
        cure="set date_order to 'day-first' or 'month-first'",
    )
    return readings[order]


def _parse(column: Column, mark: str) -> _Parsed:
    is_plain = cells.PLAIN[mark]

    def quickly(cell: cells.Cell) -> float:
        if not isinstance(cell, str):
            return cell
        return float(cell.replace(",", ".")) if is_plain(cell) else _UNREADABLE

    values = np.array([quickly(cell) for cell in column.cells], np.float64)
    amounts = {}
    for place in np.flatnonzero(np.isinf(values)).tolist():
        if amount := cells.amount(column.cells[place], mark):
            values[place] = amount.value
            amounts[place] = amount
    return _Parsed(values, amounts)


def _convention(
    column: Column, readings: Mapping[str, Floats], usual: str | None, *, unreadable: str, cure: str
) -> str:
    """Choose the convention that fits every cell. Of two that do, it is the file's usual one."""
    ranked = sorted(readings, key=lambda each: (np.isinf(readings[each]).sum(), each != usual))
    best, other = readings[ranked[0]], readings[ranked[-1]]
    if np.isinf(best).any():
        raise column.error(int(np.isinf(best).argmax()), unreadable)
    differs = (best != other) & ~np.isnan(best)
    if usual is None and not np.isinf(other).any() and differs.any():
        raise column.error(int(differs.argmax()), f"can be read in two ways; {cure}")
    return ranked[0]


def _unit(column: Column, parsed: _Parsed) -> str:
    """Return the column's one unit. Bare numbers are taken to share it, if it is a known unit."""
    units = {place: amount.unit for place, amount in parsed.amounts.items() if amount.unit}
    if not units:
        return ""
    unit, _ = Counter(units.values()).most_common(1)[0]
    filled = np.flatnonzero(~np.isnan(parsed.values)).tolist()
    bare = [place for place in filled if place not in units]
    for place, own in units.items():
        if bare and not cells.is_unit(own):
            raise column.error(place, f"is not a number; {_OTHERWISE}")
        if own != unit:
            raise column.error(place, f"is in another unit than others ({unit}); convert to one")
    if unit == "%":
        for place in bare:
            if abs(parsed.values[place]) > 1:
                raise column.error(place, "has no % sign, where others do; write all in one way")
    return unit
