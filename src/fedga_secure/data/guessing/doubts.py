"""Cells that can be read, but may not mean what they seem to.

A wrong input is tamed in training, but a wrong outcome is learnt. So most doubts about an input
are remarks, and a doubt about an outcome is a refusal. Recoding a value settles it.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np

from fedga_secure.arrays import Floats
from fedga_secure.data import cells
from fedga_secure.data.guessing import names
from fedga_secure.data.guessing.people import MANY_VALUES
from fedga_secure.data.quantities import Numbers
from fedga_secure.data.table import Column
from fedga_secure.errors import DataError

_MISSING_CODE = re.compile(r"-?(9+[789]|9{2,}\.9+|7{2,}|8{2,})|-[1789]|9")
_SUM_OF_MONEY = re.compile(r"\(.*\)|.*\d[., ']\d{3}[.,]\d\d|[^.,]*[.,]\d\d")
_THOUSANDS = re.compile(r"\d[,']\d{3}\b")
_NUMBERING = re.compile(r"^\d+ ?[-=:.,)] ?(?=\D)")  # as in "1 - Yes"
_IN_BETWEEN = re.compile(r"maybe|possibly|probably|partly|partial(ly)?|sometimes|borderline")
_FEW_CLASSES = 6  # among more, one name may well begin another


class _Doubt(NamedTuple):
    key: str
    why: str
    likely_meaning: str = ""  # missing, if empty


def missing_codes(values: Floats) -> list[float]:
    """Return values such as 999 and -9 that lie well outside the others, and may mean "missing"."""
    different = np.unique(values[~np.isnan(values)])
    ends = {*different[:3].tolist(), *different[-3:].tolist()}
    suspects = [each for each in sorted(ends) if _MISSING_CODE.fullmatch(cells.text(each))]
    rest = different[~np.isin(different, suspects)]
    if len(rest) < 2:
        return []
    low, high = float(rest[0]), float(rest[-1])
    has_no_negatives = low >= 0 and len(rest) > 10
    return [
        each
        for each in suspects
        if each > 2 * high - low or each < 2 * low - high or (each < 0 and has_no_negatives)
    ]


def outliers(values: Floats) -> int:
    """Count the values that lie very far from the rest."""
    low, middle, high = np.quantile(values, [0.1, 0.5, 0.9])
    if high == low:
        return 0
    return int((abs(values - middle) > 20 * (high - low)).sum())


def may_identify_rows(values: Floats) -> bool:
    """Tell whether each of many rows has a long whole number of its own."""
    are_long = values.min() >= 1e5 and not (values % 1).any()
    return are_long and len(values) >= MANY_VALUES and len(np.unique(values)) == len(values)


def refuse_dash_in_money(column: Column, numbers: Numbers) -> None:
    """Refuse a dash among sums of money, where spreadsheets write it for zero."""
    gaps = np.flatnonzero(np.isnan(numbers.by_cell)).tolist()
    dash = next((gap for gap in gaps if cells.fold(column.cells[gap]) in cells.DASHES), None)
    if dash is None:
        return
    filled = np.flatnonzero(~np.isnan(numbers.by_cell))
    written = [cells.fold(column.cells[place]) for place in filled]
    is_accounting_format = cells.text(column.cells[dash]).endswith("  ")
    has_currency = cells.CURRENCY.fullmatch(numbers.unit)
    looks_like_money = (
        names.says(column.name, names.MONEY)
        or (written and all(map(_SUM_OF_MONEY.fullmatch, written)))
        or (any(map(_THOUSANDS.search, written)) and column.table.decimal_mark != ",")
    )
    if is_accounting_format or has_currency or (looks_like_money and 0 not in numbers.by_cell):
        sign = cells.fold(column.cells[dash])
        raise column.error(
            dash,
            f"may be zero or missing; say which with --recode '{column.name}:{sign}=0' "
            f"or --missing={sign}",
        )


def refuse_inverted_events(column: Column) -> None:
    """Refuse a yes or a 1 in an event column that is named like `censored` or `alive`.

    Such columns are coded in both ways, so the user has to say which it is.
    """
    if not names.says(column.name, names.NO_EVENT):
        return
    vouched = _vouched(column)
    answers = [key for key in column.values if cells.truth(key) is not None and key not in vouched]
    if answers:
        meanings = {key: "censored" if cells.truth(key) else "event" for key in answers}
        cure = " ".join(f"--recode '{column.name}:{key}={new}'" for key, new in meanings.items())
        raise DataError(
            f"{column.table.path}, column {column.name!r}: by its name, a 1 or a yes may mean that "
            f"the event did not happen. If it does, say {cure}; if not, swap those words"
        )


def refuse_missing_codes(columns: Sequence[Column]) -> None:
    """Refuse a target, given as it is at each site, that holds a likely code for "missing"."""
    for column in map(Column.without_labels, columns):
        plain = [float(key) if cells.PLAIN["."](key) else np.nan for key in column.keys]
        for code in missing_codes(np.array(plain)):
            _refuse(columns, _Doubt(cells.key(code), "looks like a code for a missing outcome"))


def refuse_stray_classes(columns: Sequence[Column], classes: Sequence[str]) -> None:
    """Refuse a class that may be another in other words, or no class at all."""
    if len(classes) > 2:
        keys = [cells.key(name) for name in classes]
        for doubt in [*_synonyms(keys), *_strays(keys)]:
            _refuse(columns, doubt)


def _synonyms(keys: list[str]) -> Iterator[_Doubt]:
    if len(keys) > _FEW_CLASSES:
        return
    signs = {"+": "pos", "-": "neg"}
    words = {key: signs.get(key, _NUMBERING.sub("", key)) for key in keys}
    for short, long in permutations(keys, 2):
        start, word = words[short], words[long]
        is_abbreviation = word.isalpha() and len(word) > 3 and word.startswith(start)
        if start and (is_abbreviation or start == word):
            yield _Doubt(short, f"may be the class {long!r} in other words", long)


def _strays(keys: list[str]) -> Iterator[_Doubt]:
    if sum(map(cells.is_number, keys)) > 1:
        usual = "numbered classes"
        strays = [key for key in keys if not any(map(str.isdecimal, key))]
    elif {True, False} <= set(map(cells.truth, keys)):
        usual = "yes and no"
        strays = [key for key in keys if cells.truth(key) is None]
    else:
        return
    if len(strays) <= 3:
        for key in strays:
            if not _IN_BETWEEN.fullmatch(key):
                yield _Doubt(key, f"stands among {usual}")


def _vouched(column: Column) -> set[str]:
    """The keys that the user has recoded something to, and so vouches for."""
    return {cells.key(new) for new in column.table.recoding(column.name).values()}


def _refuse(columns: Sequence[Column], doubt: _Doubt) -> None:
    for column in columns:
        if doubt.key in column.keys and doubt.key not in _vouched(column):
            rule = f"--recode '{column.name}:{doubt.key}="
            cure = f"{rule}{doubt.likely_meaning}'"
            if not doubt.likely_meaning:
                cure += " if it means missing"
            raise column.error(
                column.keys.index(doubt.key),
                f"{doubt.why}; say {cure}, or {rule}{doubt.key}' to keep it as it is",
            )
