"""Which columns say whose a row is."""

import re
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedga_secure.config.data import Data
from fedga_secure.data import cells
from fedga_secure.data.guessing import names
from fedga_secure.data.table import Column, Table

# How many different values a column needs to be an identifier: if it is named for a person, and
# if it is not. These do not follow `min_people`, since that setting must not move anyone's rows.
_SOME_VALUES = 5
MANY_VALUES = 20
_CONTACT_CELL = re.compile(
    r"\S+@\S+\.\w+|\d{3}-\d\d-\d{4}|(\+\d{1,3} )?\(?\d{3}\)?[ -]\d{3}-\d{4}|\+\d[\d ()-]{9,}"
    rf"|[\da-f]{{8}}(-?[\da-f]{{4}}){{3}}-?[\da-f]{{12,}}|{names.WHO}[ _-]?\d+"
)


class _Rank(IntEnum):
    """How surely an identifier stands for a person, the surest first."""

    PERSON = auto()
    RECORD = auto()
    CONTACT = auto()
    OTHER = auto()
    NONE = auto()


class _Identifier(NamedTuple):
    rank: _Rank
    column: Column


class _Grouping(NamedTuple):
    group: str | None
    suspect: str | None = None


@dataclass(frozen=True)
class Identifiers:
    """What a table shows about whose its rows are."""

    columns: list[str]  # no model may learn from these
    group: str | None  # the column that keeps each person's rows together
    numberings: list[NDArray[np.intp]]  # ways to number each row's person
    tell_people_apart: bool  # if not, a numbering may count one person's visits as many people
    suspect: str | None = None  # a column that might identify people, or might as well be a code

    @property
    def notes(self) -> list[str]:
        """What to tell the user about the grouping."""
        if self.group:
            return [f"Rows with the same {self.group!r} stay on one side of every split."]
        if self.suspect:
            return [f"If {self.suspect!r} says whose each row is, give it as --group-column."]
        return []

    def people_holding(self, values: NDArray[np.intp], count: int) -> NDArray[np.intp]:
        """Return, for each of `count` values, the fewest people that its rows can be from."""
        fewest = np.bincount(values, minlength=count)
        for numbering in self.numberings:
            held, _ = different_pairs(values, numbering)
            fewest = np.minimum(fewest, np.bincount(held, minlength=count))
        return fewest


def different_pairs(
    one: NDArray[np.intp], other: NDArray[np.intp]
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the different pairs that two numberings of the same rows form. -1 is a number too."""
    base = int(other.max()) + 2
    first, second = np.divmod(np.unique(one.astype(np.int64) * base + other + 1), base)
    return first, second - 1


def find(table: Table, data: Data, features: list[str]) -> Identifiers:
    """Find a table's identifiers. The `features` that a config states are taken to be none."""
    taken = {cells.fold(name) for name in (data.target, data.event, data.site_column) if name}
    free = [name for name in table.names if cells.fold(name) not in taken]
    stated = set(map(cells.fold, features))
    found = {}
    for name in free:
        if cells.fold(name) not in stated and (rank := _rank(table, name)) != _Rank.NONE:
            found[name] = _Identifier(rank, table.as_written(name))
    personal = [each for each in found.values() if each.rank in (_Rank.PERSON, _Rank.CONTACT)]

    group, suspect = data.group_column, None
    if group is None:
        group, suspect = _by_rank(found, personal) or _by_pattern(table, free, data)
    numberings = [each.column.ranks for each in personal if _is_filled(each.column)]
    is_sure = group in found and found[group].rank < _Rank.OTHER
    tell_people_apart = bool(numberings or data.group_column or is_sure)
    if group and group in table:
        numberings.append(table.as_written(group).ranks)
    return Identifiers(list(found), group or None, numberings, tell_people_apart, suspect)


def _by_rank(found: dict[str, _Identifier], personal: list[_Identifier]) -> _Grouping | None:
    """Group by the surest identifier that repeats. Return None if the identifiers leave it open."""
    # A person's own column that never repeats shows that everyone has one row.
    unique = min((each.rank for each in personal if _is_unique(each.column)), default=_Rank.NONE)
    repeating = [
        (rank, len(column.values), name)
        for name, (rank, column) in found.items()
        if rank <= unique and _SOME_VALUES <= len(column.values) < column.values.total()
    ]
    if repeating:
        rank, _, surest = min(repeating)
        if rank < _Rank.OTHER:
            return _Grouping(surest)
    if unique != _Rank.NONE:
        return _Grouping(None)
    if repeating:
        _, _, finest = max(repeating)
        return _Grouping(finest)
    return None


def _is_unique(column: Column) -> bool:
    return _is_filled(column) and len(column.values) == column.values.total()


def _is_filled(column: Column) -> bool:
    return column.values.total() > 0.9 * len(column.at)


def _rank(table: Table, name: str) -> _Rank:
    start = table.sample.as_written(name)
    sample = [cell for cell in start.cells[:50] if cell != ""]
    like_contacts = [cell for cell in sample if _CONTACT_CELL.fullmatch(cells.fold(cell))]
    is_contact = len(like_contacts) > len(sample) / 2 or names.says(name, names.CONTACT)
    has_long_numbers = all(len(key) > 5 and key.isdecimal() for key in map(cells.key, sample))
    is_numbered = has_long_numbers and names.says(name, names.NUMBERED)
    if not (is_contact or is_numbered or names.is_identifier(name)):
        counts_rows = _numbers_rows(start) and _counts_rows(table.as_written(name))
        return _Rank.OTHER if counts_rows else _Rank.NONE

    values = table.as_written(name).values
    if not values or cells.are_answers(values):
        return _Rank.NONE
    if names.says(name, names.PERSON_OR_COUNT) and len(values) < MANY_VALUES and "0" in values:
        return _Rank.NONE
    if names.says(name, names.PERSON):
        return _Rank.PERSON
    if names.says(name, names.RECORD):
        return _Rank.RECORD
    if is_contact and len(values) >= _SOME_VALUES:
        return _Rank.CONTACT
    never_repeats = len(values) == values.total()
    are_all_rare = len(values) >= MANY_VALUES and max(values.values()) < len(table) / 10
    return _Rank.OTHER if never_repeats or are_all_rare else _Rank.NONE


def _numbers_rows(column: Column) -> bool:
    """Tell whether every row has a whole number of its own."""
    if len(column.cells) < max(len(column.at), MANY_VALUES):
        return False
    return all(len(key) < 16 and key.isdecimal() for key in map(cells.key, column.cells))


def _counts_rows(column: Column) -> bool:
    """A running number gives the label away when the rows are sorted by class."""
    return _numbers_rows(column) and np.ptp(list(map(int, column.keys))) < 1.2 * len(column.at)


def _by_pattern(table: Table, free: list[str], data: Data) -> _Grouping:
    """Find an identifier under any name, or else a suspect whose rows agree on less.

    An identifier's rows agree on what does not change about a person. They either stand together,
    or agree on two things of which one is a number, such as age.
    """
    outcome = [name for name in (data.target, data.event) if name and name in table]
    columns = [table.sample.as_written(name) for name in [*free, *outcome]]
    rows = len(table.sample)
    grid = np.stack([column.at for column in columns], axis=1)
    varies = np.array([column.counts.max() <= 0.9 * rows for column in columns])
    is_numeric = np.array([cells.is_number(each.cells[each.counts.argmax()]) for each in columns])
    is_numeric[len(free) :] = False
    found, suspect = [], None
    for place, column in enumerate(columns[: len(free)]):
        count = len(column.cells)
        repeats = rows - count
        if count < MANY_VALUES // 2 or repeats < MANY_VALUES or column.counts.max() > rows / 5:
            continue
        stand_together = np.count_nonzero(np.diff(column.at)) == count - 1
        if not _could_identify(column, stand_together):
            continue
        agreeing = _constant_within(column, grid) & varies
        agreeing[place] = False
        agree_on_enough = agreeing.sum() > 1 and (agreeing & is_numeric).any()
        if agreeing.any() and (stand_together or agree_on_enough):
            found.append((not is_numeric[place], count, column.name))
        elif agreeing.any() and count >= MANY_VALUES and not is_numeric[place]:
            suspect = column.name
    if not found:
        return _Grouping(None, suspect)
    _, _, likeliest = max(found)
    return _Grouping(likeliest)


def _constant_within(column: Column, grid: NDArray[np.int32]) -> NDArray[np.bool_]:
    """Mark the grid's columns in which rows agree whenever they agree in `column`."""
    _, first_rows = np.unique(column.at, return_index=True)
    first = first_rows[column.at]
    later = np.flatnonzero(first != np.arange(len(grid)))
    later = later[:: len(later) // 300 + 1]
    return np.asarray((grid[later] == grid[first[later]]).all(axis=0))


def _could_identify(column: Column, stand_together: bool) -> bool:
    """Dates and measurements cannot. Whole numbers can only if they are long, or count up."""
    sample = [cells.key(cell) for cell in column.cells[:50]]
    if all(key.isdecimal() and len(key) < 30 for key in sample):
        count_up = bool((np.diff([float(key) for key in sample]) == 1).all())
        return min(map(len, sample)) > 4 or (stand_together and count_up)
    measured = [key for key in sample if cells.is_number(key) or cells.looks_like_date(key)]
    return len(measured) < len(sample) / 2
