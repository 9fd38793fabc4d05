"""Which classes and categories may be named outside the site.

A config's lists reach every party and the model's files, so they hold only what many people share.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from xxhash import xxh64_intdigest

from fedga_secure.config.data import SPARE_CODES
from fedga_secure.data import cells
from fedga_secure.data.guessing import names
from fedga_secure.data.guessing.people import Identifiers, different_pairs
from fedga_secure.data.table import Column

MAX_LISTED = 100
MOST_SLOTS = 2048
# Where rows cannot be told apart by person, one person may have dozens of them. Only a value
# that fills this much of the table is then taken to be many people's.
SAFE_SHARE = 0.15
Parts = Sequence[tuple[Column, Identifiers]]  # one column, as it is at each site


@dataclass
class _Value:
    spellings: Counter[str] = field(default_factory=Counter)
    people: int = 0  # at least so many, as far as identifiers tell
    is_widespread: bool = False

    @property
    def spelling(self) -> str:
        return self.spellings.most_common(1)[0][0]

    @property
    def may_be_a_name(self) -> bool:
        is_name = any(map(names.is_like_a_persons_name, self.spellings))
        return is_name or names.is_capitalised_phrase(self.spelling)


def categories(parts: Parts, min_people: int) -> tuple[tuple[str, ...], int]:
    """Return a column's values to list, and how many slots the others need, if there are any."""
    values = _values(parts)
    counts_people = all(identifiers.tell_people_apart for _, identifiers in parts)
    first, _ = parts[0]
    can_list = len(values) <= MAX_LISTED and not names.may_name_someone(first.name)

    def is_shared(value: _Value) -> bool:
        # An unlisted category can still be learnt, so the bar is higher than for a class.
        if value.people < 2 * min_people:
            return False
        return counts_people or (value.is_widespread and not value.may_be_a_name)

    listed = {
        key: value.spelling
        for key, value in values.items()
        if (_is_answer(key) and len(values) <= 3) or (can_list and is_shared(value))
    }
    rest = {key: value.spellings.total() for key, value in values.items() if key not in listed}
    return tuple(listed.values()), _slots(rest) if rest else 0


def classes(parts: Parts, min_people: int) -> tuple[str, ...]:
    """Return those values of a target that enough people share."""
    every = _values(parts)
    signs = {"-"} if "+" in every else set()
    values = {key: each for key, each in every.items() if key in signs or not cells.is_unknown(key)}
    doubtful = {key for key, value in values.items() if not value.is_widespread}
    for column, identifiers in parts:
        if identifiers.tell_people_apart:
            doubtful -= column.values.keys()
        elif doubtful:
            doubtful -= _shown_to_be_shared(column, doubtful, min_people)
    return tuple(
        value.spelling
        for key, value in values.items()
        if _is_answer(key) or (value.people >= min_people and key not in doubtful)
    )


def peoples_names(column: Column, identifiers: Identifiers, min_people: int) -> set[str]:
    """Return the keys of a category that a run must never publish, however many rows hold them.

    A surgeon's name is one person's, although many patients have it in their rows. Without an
    identifier, a patient's own name may fill many rows too.
    """
    if names.names_someone(column.name):
        return {key for key in column.values if not _is_answer(key)}
    if identifiers.tell_people_apart:
        return set()
    written = zip(column.keys, map(cells.text, column.cells), strict=True)
    found = {key for key, text in written if names.is_like_a_persons_name(text)}
    if not found or len(found) > 0.8 * sum(not cells.is_unknown(key) for key in column.values):
        return found
    # Among other texts, "African American" is more likely than a name.
    return found - _shown_to_be_shared(column, found, min_people)


def _values(parts: Parts) -> dict[str, _Value]:
    """Gather a column's values over all sites by key, with yes and no under one key each."""
    rows = sum((column.values for column, _ in parts), Counter[str]())
    same = {key: key for key in rows}
    if cells.are_answers(rows):
        commonest = {cells.truth(key): key for key, _ in reversed(rows.most_common())}
        same |= {key: commonest[cells.truth(key)] for key in rows if _is_answer(key)}
    values = {key: _Value() for key in sorted(set(same.values()), key=_order)}
    place = {key: number for number, key in enumerate(values)}
    missing = len(place)
    for column, identifiers in parts:
        places = [place[same[key]] if key in same else missing for key in column.keys]
        holders = identifiers.people_holding(column.by_row(places), missing + 1).tolist()
        for value, count in zip(values.values(), holders[:missing], strict=True):
            value.people += count
        for cell, key, count in zip(column.cells, column.keys, column.counts.tolist(), strict=True):
            if key in same:
                values[same[key]].spellings[cells.text(cell).strip()] += count
    total = sum(len(column.at) for column, _ in parts)
    for value in values.values():
        value.is_widespread = value.spellings.total() >= SAFE_SHARE * total
    return values


def _order(key: str) -> tuple[float, str]:
    number = float(key) if cells.PLAIN["."](key) else 0.0
    return number, key


def _is_answer(key: str) -> bool:
    """Yes and no say nothing about anyone."""
    return cells.truth(key) is not None


def _slots(rows: dict[str, int]) -> int:
    """Leave room for other sites' values, in the number under which few collide when hashed."""
    hashes = np.array([xxh64_intdigest(key.encode()) for key in rows], np.uint64)
    weights = np.array(list(rows.values()), np.float64)

    def rows_kept_apart(slots: int) -> float:
        largest = np.zeros(slots)
        np.maximum.at(largest, hashes % slots, weights)
        return float(largest.sum())

    room = len(rows) * (2 if len(rows) <= MAX_LISTED else 4)
    least = min(max(SPARE_CODES, room), MOST_SLOTS)
    return max(range(least, least + min(64, 2 * least)), key=rows_kept_apart)


def _shown_to_be_shared(column: Column, keys: set[str], min_people: int) -> set[str]:
    """Return those of the keys that seem to be many people's, in a table without an identifier.

    A key is suspect if its many rows come down to a few rare values of another column, such as
    names or ages.
    """
    table = column.table
    place = {key: number for number, key in enumerate(sorted(keys & column.values.keys()))}
    count = len(place) + 1  # the last stands for all other keys
    row_keys = column.by_row([place.get(key, len(place)) for key in column.keys])
    rows = np.bincount(row_keys, minlength=count)
    is_suspect = np.zeros(count, bool)
    for other in map(table.as_written, table.names):
        if cells.fold(other.name) == cells.fold(column.name) or len(other.cells) < 2 * min_people:
            continue
        pair_keys, pair_cells = different_pairs(row_keys, other.at.astype(np.intp))
        different = np.bincount(pair_keys, minlength=count)
        # A blank or a usual value, such as a dose of 0, stands for nobody.
        is_usual = other.counts >= SAFE_SHARE * len(table)
        is_usual |= np.array([cell in ("", "0", 0.0) for cell in other.cells])
        has_usual = np.bincount(pair_keys, is_usual[pair_cells], count) > 0
        is_suspect |= (different < min_people) & (rows >= 4 * different) & ~has_usual
    return {key for key, number in place.items() if not is_suspect[number]}
