"""Which columns say whose a row is, and how many people share a value."""

import re
from dataclasses import dataclass
from enum import IntEnum, auto
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from fedga_secure.config.data import Data
from fedga_secure.data import cells
from fedga_secure.data.table import Column, Table

FEW = 5  # a value that fewer people hold never leaves its site
MANY = 20  # different values, before a column that is not named for a person can identify one

_WHO = (
    r"(patient|pat|pt|subject|subj|participant|person|individual|respondent|customer|client|user"
    r"|member|employee|student|donor|child|animal)"
)
_NUMBER = r"(id|identifier|uid|nbr|no|nr|num|number|code|key|ref|barcode)"
_PERSON = re.compile(
    rf"(.* )?{_WHO} ?{_NUMBER}|(id )?{_WHO}"
    rf"|(.* )?(mrn|ssn|nhs|usubjid|pid|eid|medical record|social security)( ?{_NUMBER})?"
)
_RECORD = re.compile(rf"id|(record|study|case|hospital|chart) ?{_NUMBER}")  # a person's, or a row's
_CONTACT = re.compile(
    rf"({_WHO}|first|last|full|given|family|middle|maiden|sur|fore)? ?name"
    r"|(.* )?(e ?mail|phone|telephone|address)( address| number| no| ?\d)?"
)
_OTHER = re.compile(
    r"(.* )?(id|uuid|guid)|id .*|unnamed \d+|index level \d+"
    rf"|(.* )?(encounter|account|accession|sample|serial|row|episode|invoice|policy) ?{_NUMBER}"
)
_NUMBERED = re.compile(  # an identifier if its numbers are long
    rf".* {_NUMBER}|.*(nummer|numero|nr)|[a-z]{{1,2}}id"
    r"|accession|account|admission|case|chart|csn|encounter|episode|record|sample|seqn|visit"
)
_NAMES_SOMEONE = re.compile(r".*name|(.* )?(doctor|physician|surgeon|nurse|clinician|provider|by)")
_CONTACT_CELL = re.compile(
    r"\S+@\S+\.\w+|\d{3}-\d\d-\d{4}|(\+\d{1,3} )?\(?\d{3}\)?[ -]\d{3}-\d{4}|\+\d[\d ()-]{9,}"
    rf"|[\da-f]{{8}}(-?[\da-f]{{4}}){{3}}-?[\da-f]{{12,}}|{_WHO}[ _-]?\d+"
)


class _Rank(IntEnum):
    """How surely an identifier stands for a person, the surest first."""

    PERSON = auto()
    RECORD = auto()
    CONTACT = auto()
    OTHER = auto()
    NONE = auto()


def words(name: str) -> str:
    """A column's name as lower-case words, however it is joined."""
    return cells.fold(re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name))


def is_named_as_identifier(name: str) -> bool:
    return any(kind.fullmatch(words(name)) for kind in (_PERSON, _RECORD, _CONTACT, _OTHER))


def may_name_someone(name: str) -> bool:
    """A surgeon's name is one person's, however many patients have it in their rows."""
    return is_named_as_identifier(name) or bool(_NAMES_SOMEONE.fullmatch(words(name)))


@dataclass(frozen=True)
class People:
    identifiers: list[str]  # no model may learn from these
    group: str | None  # keeps each person's rows together
    keys: list[NDArray[np.intp]]  # ways to number each row's person
    are_known: bool  # if not, a key may number visits, and so count one person many times
    suspect: str | None = None  # might identify people, but might as well be a code

    @property
    def notes(self) -> list[str]:
        if self.group:
            return [f"Rows with the same {self.group!r} stay on one side of every split."]
        if self.suspect:
            return [f"If {self.suspect!r} says whose each row is, give it as --group-column."]
        return []

    def holding(self, values: NDArray[np.intp], count: int) -> NDArray[np.intp]:
        """For each of `count` values, the fewest people that its rows can be from."""
        known = (np.bincount(pairs(values, key)[0], minlength=count) for key in self.keys)
        return reduce(np.minimum, known, np.bincount(values, minlength=count))


def pairs(one: NDArray[np.intp], other: NDArray[np.intp]) -> tuple[NDArray[np.intp], ...]:
    """The different pairs that two numberings of the same rows form. -1 counts as a number."""
    base = int(other.max()) + 2
    first, second = np.divmod(np.unique(one.astype(np.int64) * base + other + 1), base)
    return first, second - 1


def find(table: Table, data: Data, features: list[str]) -> People:
    """`features` are those that the config states: they are taken to identify nobody."""
    taken = {cells.fold(name) for name in (data.target, data.event, data.site_column) if name}
    free = [name for name in table.names if cells.fold(name) not in taken]
    stated = set(map(cells.fold, features))
    found: dict[str, tuple[_Rank, Column]] = {}
    for name in free:
        if cells.fold(name) not in stated and (rank := _rank(table, name)) is not None:
            found[name] = rank, table.as_written(name)
    certain = {
        name: column
        for name, (rank, column) in found.items()
        if rank in (_Rank.PERSON, _Rank.CONTACT)
    }

    group, suspect = data.group_column, None
    if group is None:
        # A person's own column that never repeats shows that everyone has one row.
        best = min(
            (found[name][0] for name, each in certain.items() if _is_unique(each)),
            default=_Rank.NONE,
        )
        repeating = [
            (rank, len(column.values), name)
            for name, (rank, column) in found.items()
            if rank <= best and FEW <= len(column.values) < column.values.total()
        ]
        if repeating and min(repeating)[0] < _Rank.OTHER:
            group = min(repeating)[2]
        elif best == _Rank.NONE and repeating:
            group = max(repeating)[2]
        elif best == _Rank.NONE:
            group, suspect = _by_pattern(table, free, data)
    keys = [column.ranks for column in certain.values() if _is_filled(column)]
    is_sure = group in found and found[group][0] < _Rank.OTHER
    are_known = bool(keys or data.group_column or is_sure)
    if group and group in table:
        keys.append(table.as_written(group).ranks)
    return People(list(found), group or None, keys, are_known, suspect)


def _is_unique(column: Column) -> bool:
    return _is_filled(column) and len(column.values) == column.values.total()


def _is_filled(column: Column) -> bool:
    return column.values.total() > 0.9 * len(column.at)


def _rank(table: Table, name: str) -> _Rank | None:
    start = table.start.as_written(name)
    sample = [cell for cell in start.cells[:50] if cell != ""]
    by_form = sum(bool(_CONTACT_CELL.fullmatch(cells.fold(cell))) for cell in sample)
    is_contact = by_form > len(sample) / 2 or _CONTACT.fullmatch(words(name))
    is_long = all(len(key := cells.key(cell)) > 5 and key.isdecimal() for cell in sample)
    is_numbered = is_long and _NUMBERED.fullmatch(words(name))
    if not (is_contact or is_numbered or is_named_as_identifier(name)):
        return (
            _Rank.OTHER if _numbers_rows(start) and _counts_rows(table.as_written(name)) else None
        )
    values = table.as_written(name).values
    if not values or cells.are_answers(values):
        return None
    is_count = len(values) < MANY and "0" in values  # as under "child"
    if is_count and re.fullmatch(_WHO, words(name)):
        return None
    if _PERSON.fullmatch(words(name)):
        return _Rank.PERSON
    if _RECORD.fullmatch(words(name)):
        return _Rank.RECORD
    if is_contact and len(values) >= FEW:
        return _Rank.CONTACT
    unique = len(values) == values.total()
    return (
        _Rank.OTHER
        if unique or (len(values) >= MANY and max(values.values()) < len(table) / 10)
        else None
    )


def _numbers_rows(column: Column) -> bool:
    whole = (len(key) < 16 and key.isdecimal() for key in map(cells.key, column.cells))
    return len(column.cells) == len(column.at) >= MANY and all(whole)


def _counts_rows(column: Column) -> bool:
    """A running number gives the label away when the rows are sorted by class."""
    return _numbers_rows(column) and np.ptp(list(map(int, column.keys))) < 1.2 * len(column.at)


def _by_pattern(table: Table, names: list[str], data: Data) -> tuple[str | None, str | None]:
    """An identifier under any name. Its rows agree on what does not change about a person, and
    either stand together, or agree on two things of which one is a number, such as age.

    Returns that column, or else one whose rows agree on less."""
    outcome = [name for name in (data.target, data.event) if name and name in table]
    columns = [table.start.as_written(name) for name in [*names, *outcome]]
    rows, at = len(table.start), np.stack([column.at for column in columns], axis=1)
    varies = np.array([column.counts.max() <= 0.9 * rows for column in columns])
    numeric = np.array([cells.is_number(c.cells[c.counts.argmax()]) for c in columns])
    numeric[len(names) :] = False
    found, suspect = [], None
    for place, column in enumerate(columns[: len(names)]):
        count = len(column.cells)
        if count < MANY // 2 or rows - count < MANY or column.counts.max() > rows / 5:
            continue
        together = np.count_nonzero(np.diff(column.at)) == count - 1
        if not _could_identify(column, together):
            continue
        first = np.unique(column.at, return_index=True)[1][column.at]
        later = np.flatnonzero(first != np.arange(rows))
        later = later[:: len(later) // 300 + 1]
        fixed = (at[later] == at[first[later]]).all(axis=0) & varies
        fixed[place] = False
        if fixed.any() if together else fixed.sum() > 1 and (fixed & numeric).any():
            found.append((not numeric[place], count, column.name))
        elif fixed.any() and count >= MANY and not numeric[place]:
            suspect = column.name
    return (max(found)[2], None) if found else (None, suspect)


def _could_identify(column: Column, together: bool) -> bool:
    """Not dates or measurements; whole numbers only if they are long, or count up."""
    sample = [cells.key(cell) for cell in column.cells[:50]]
    if all(key.isdecimal() and len(key) < 30 for key in sample):
        steps = np.diff([float(key) for key in sample])
        return min(map(len, sample)) > 4 or (together and bool((steps == 1).all()))
    return (
        sum(cells.is_number(key) or cells.looks_like_date(key) for key in sample) < len(sample) / 2
    )
