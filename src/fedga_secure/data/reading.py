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
from fedga_secure.data import cells, people, quantities
from fedga_secure.data.table import Column, Table

log = logging.getLogger("fedga_secure.reading")
_SHOWN = 6


class Reading(NamedTuple):
    name: str
    kind: str
    missing: int
    values: str
    odd: Sequence[str] = ()


def show(table: Table, readings: Sequence[Reading]) -> None:
    wide = min(30, max(len(name) for name in ["column", *(each.name for each in readings)]))
    lines = [
        f"{table.path}: {len(table):,} rows",
        f"  {'column':{wide}}  {'read as':8}  missing  values",
    ]
    for name, kind, missing, values, odd in readings:
        lines.append(f"  {name:{wide}}  {kind:8}  {missing:7,}  {values}")
        lines += [f"  {'':{wide}}  ! {remark}" for remark in odd]
    used = {cells.fold(each.name) for each in readings}
    if unused := [name for name in table.names if cells.fold(name) not in used]:
        lines.append(f"  not read: {some(unused, 30)}")
    log.debug("\n".join(lines))


def some(texts: Sequence[str], most: int = _SHOWN) -> str:
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(" ".join(text.split())[:50] for text in texts[:most]) + rest


def of_numbers(name: str, kind: str, found: quantities.Quantities) -> Reading:
    filled = found.values[~np.isnan(found.values)]
    if not len(filled):
        return Reading(name, kind, len(found.values), "", ["no row has a value"])
    odd = [
        f"{(filled == code).sum():,} rows hold {cells.text(code)}, far from the rest; if it means "
        f"missing, say --recode '{name}:{cells.text(code)}='"
        for code in quantities.missing_codes(filled)
    ]
    odd = odd or _outliers(filled)
    is_long = filled.min() >= 1e5 and not (filled % 1).any()
    if kind == "number" and is_long and len(np.unique(filled)) == len(filled) >= people.MANY:
        odd.append(f"each row has a long number of its own; if it names a row, --ignore {name!r}")
    if found.blanks:
        odd.append(f"taken as missing: {some(found.blanks)}")
    if found.at_limit:
        odd.append(f"{found.at_limit:,} rows with < or > are read at their limit")
    unit = {"": "", "%": " (from %)"}.get(found.unit, f" {found.unit}")
    span = f"{filled.min():.10g} to {filled.max():.10g}{unit}, median {np.median(filled):.10g}"
    return Reading(name, kind, len(found.values) - len(filled), span, odd)


def _outliers(values: Floats) -> list[str]:
    low, middle, high = np.quantile(values, [0.1, 0.5, 0.9])
    wild = int((abs(values - middle) > 20 * (high - low)).sum()) if high > low else 0
    return [f"{wild:,} rows lie far from the rest"] if wild else []


def of_dates(name: str, days: Floats) -> Reading:
    filled = days[~np.isnan(days)]
    if not len(filled):
        return Reading(name, "date", len(days), "", ["no row has a value"])
    first, last = (np.datetime64(int(np.floor(day)), "D") for day in (filled.min(), filled.max()))
    return Reading(name, "date", len(days) - len(filled), f"{first} to {last}", _outliers(filled))


def _counted(names: Sequence[str], counts: NDArray[np.intp]) -> list[str]:
    return [f"{name} ({count:,.0f})" for name, count in zip(names, counts, strict=False)]


def _cells(column: Column, chosen: NDArray[np.bool_]) -> str:
    commonest = sorted(np.flatnonzero(chosen), key=lambda at: -column.counts[at])
    return some([f"{cells.text(column.cells[at])} ({column.counts[at]:,})" for at in commonest])


def of_categories(
    column: Column, listed: Sequence[str], codes: NDArray[np.int32], expects_others: bool
) -> Reading:
    counts = np.bincount(codes, column.counts, len(listed) + 1)
    others = codes > len(listed)
    values, odd = [some(_counted(listed, counts[1:]))] if listed else [], []
    if others.any() and expects_others:
        different = len({column.keys[at] for at in np.flatnonzero(others)})
        values.append(f"{different:,} {'more' if listed else 'values'}, not listed but used")
    elif others.any():
        odd.append(f"not listed: {_cells(column, others)}; --recode gives them listed names")
    return Reading(column.name, "category", int(counts[0]), "; ".join(values), odd)


def of_classes(
    column: Column, schema: Schema, places: NDArray[np.intp], strange: NDArray[np.bool_]
) -> Reading:
    counts = np.bincount(places + 1, column.counts, len(schema.classes) + 1)
    values = some(_counted(schema.classes, counts[1:]), 12)
    if schema.positive:
        values += f"; positive is {schema.positive}"
    unknown = (places < 0) & ~strange & np.array(list(map(bool, column.keys)))
    odd = [f"taken as missing: {_cells(column, unknown)}"] if unknown.any() else []
    if strange.any():
        odd.append(f"not among the classes, so left out: {_cells(column, strange)}")
    return Reading(column.name, "target", int(counts[0]), values, odd)


def of_events(name: str, happened: Floats) -> Reading:
    values = f"{(happened == 1).sum():,} events, {(happened == 0).sum():,} censored"
    return Reading(name, "event", int(np.isnan(happened).sum()), values)


def of_groups(name: str, groups: Labels, blank: int) -> Reading:
    counts = np.unique(groups, return_counts=True)[1]
    values = f"{len(counts):,} people with up to {counts.max():,} rows, which stay together"
    return Reading(name, "person", blank, values)
