"""A column as numbers or dates. Where it can be read in two ways, it is refused."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fedga_secure.arrays import Floats
from fedga_secure.data import cells
from fedga_secure.data.table import Column

_UNREADABLE = np.inf
_OTHERWISE = "declare it with --missing or --recode, or make the column a category in [columns]"
_MISSING_CODE = re.compile(r"-?(9+[789]|9{2,}\.9+|7{2,}|8{2,})|-[1789]|9")
_MONEY = re.compile(r"\(.*\)|.*\d[., ']\d{3}[.,]\d\d|[^.,]*[.,]\d\d")
_MONEY_NAME = re.compile(
    r"(?i)amount|amt|arrears|balance|(?<!dis)charge|cost|debt|expense|fees?\b|income|paid|payment|price"
    r"|refund|revenue|salary|sales|spend"
)


class Quantities(NamedTuple):
    values: Floats  # for each row; NaN if missing
    unit: str = ""
    at_limit: int = 0  # rows
    blanks: Sequence[str] = ()  # the less usual ways in which it says "missing"


def numbers(column: Column) -> Quantities:
    # Among typed numbers, other columns' texts do not show how a stray text is meant.
    is_typed = float in set(map(type, column.cells))
    usual = column.table.spelling.decimal if is_typed else column.table.decimal_mark
    readings = {usual: _parse(column, usual)} if usual else {}
    if not usual or (np.isinf(readings[usual][0]).any() and not column.table.spelling.decimal):
        readings |= {mark: _parse(column, mark) for mark in ".," if mark != usual}
    mark = _settle(
        column,
        {mark: values for mark, (values, _) in readings.items()},
        usual,
        f"is not a number; {_OTHERWISE}",
        "set decimal to '.' or ','",
    )
    values, amounts = readings[mark]
    _refuse_dash_in_money(column, values, amounts)
    at_limit = sum(int(column.counts[at]) for at, each in amounts.items() if each.at_limit)
    missing = {cells.text(column.cells[at]).strip() for at in np.flatnonzero(np.isnan(values))}
    blanks = sorted(each for each in missing if not cells.is_missing(cells.key(each)))
    return Quantities(column.by_row(values), _unit(column, values, amounts), at_limit, blanks)


def dates(column: Column) -> Quantities:
    chosen = column.table.spelling.date_order
    readings = {}
    for order in [chosen] if chosen else ["day-first", "month-first"]:
        days = (cells.date(cell, order) for cell in column.cells)
        readings[order] = np.array([_UNREADABLE if day is None else day for day in days])
    order = _settle(
        column,
        readings,
        None,
        f"is not a date with a four-digit year and a clear time zone; {_OTHERWISE}",
        "set date_order to 'day-first' or 'month-first'",
    )
    return Quantities(column.by_row(readings[order]))


def missing_codes(values: Floats) -> list[float]:
    """Values such as 999 and -9 that lie well outside the others, and so may mean "missing"."""
    distinct = np.unique(values[~np.isnan(values)])
    ends = {*distinct[:3].tolist(), *distinct[-3:].tolist()}
    suspects = [each for each in sorted(ends) if _MISSING_CODE.fullmatch(cells.text(each))]
    rest = distinct[~np.isin(distinct, suspects)]
    if len(rest) < 2:
        return []
    low, high = float(rest[0]), float(rest[-1])
    return [
        each
        for each in suspects
        if each > 2 * high - low or each < 2 * low - high or (each < 0 <= low and len(rest) > 10)
    ]


def _parse(column: Column, mark: str) -> tuple[Floats, dict[int, cells.Amount]]:
    """Each cell's value, and the details of those that are more than plain digits."""
    plain = cells.PLAIN[mark]

    def quickly(cell: cells.Cell) -> float:
        if not isinstance(cell, str):
            return cell
        return float(cell.replace(",", ".")) if plain(cell) else _UNREADABLE

    values, amounts = np.array(list(map(quickly, column.cells)), np.float64), {}
    for at in np.flatnonzero(np.isinf(values)).tolist():
        if found := cells.amount(column.cells[at], mark):
            values[at], amounts[at] = found.value, found
    return values, amounts


def _settle(
    column: Column, readings: Mapping[str, Floats], usual: str | None, unreadable: str, fix: str
) -> str:
    """The convention that fits every cell; of two that do, the file's usual one."""
    ranked = sorted(readings, key=lambda each: (np.isinf(readings[each]).sum(), each != usual))
    best, other = readings[ranked[0]], readings[ranked[-1]]
    if np.isinf(best).any():
        raise column.complain(int(np.isinf(best).argmax()), unreadable)
    differs = (best != other) & ~np.isnan(best)
    if usual is None and not np.isinf(other).any() and differs.any():
        raise column.complain(int(differs.argmax()), f"can be read in two ways; {fix}")
    return ranked[0]


def _refuse_dash_in_money(
    column: Column, values: Floats, amounts: Mapping[int, cells.Amount]
) -> None:
    """Elsewhere a dash is a gap, but spreadsheets write it for a sum of zero."""
    blank = np.flatnonzero(np.isnan(values)).tolist()
    dash = next((at for at in blank if cells.fold(column.cells[at]) in cells.DASHES), None)
    if dash is None:
        return
    written = [cells.fold(column.cells[at]) for at in np.flatnonzero(~np.isnan(values))]
    padded = cells.text(column.cells[dash]).endswith("  ")
    like_sums = written and all(map(_MONEY.fullmatch, written)) and 0 not in values
    grouped = any(re.search(r"\d[,']\d{3}\b", each) for each in written) and 0 not in values
    in_currency = any(cells.CURRENCY.fullmatch(each.unit) for each in amounts.values())
    in_currency |= bool(_MONEY_NAME.search(column.name)) and 0 not in values
    if padded or like_sums or (grouped and column.table.decimal_mark != ",") or in_currency:
        sign = cells.fold(column.cells[dash])
        raise column.complain(
            dash,
            f"may be zero or missing; say which with --recode '{column.name}:{sign}=0' "
            f"or --missing={sign}",
        )


def _unit(column: Column, values: Floats, amounts: Mapping[int, cells.Amount]) -> str:
    """The column's one unit. Bare numbers are taken to share it, if it is a known unit."""
    marked = {at: each.unit for at, each in amounts.items() if each.unit}
    if not marked:
        return ""
    unit = Counter(marked.values()).most_common(1)[0][0]
    bare = [at for at in np.flatnonzero(~np.isnan(values)).tolist() if at not in marked]
    for at, own in marked.items():
        if bare and not cells.is_unit(own):
            raise column.complain(at, f"is not a number; {_OTHERWISE}")
        if own != unit:
            raise column.complain(at, f"is in another unit than others ({unit}); convert to one")
    if unit == "%" and (large := [at for at in bare if abs(values[at]) > 1]):
        raise column.complain(large[0], "has no % sign, where others do; write all in one way")
    return unit
