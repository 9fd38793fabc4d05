"""Classes and categories: which values a config may list, and the code of each value.

A list reaches every party and the model's files, so it holds only what many people share.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh64_intdigest

from fedga_secure.config.data import SPARE_CODES
from fedga_secure.data import cells, people
from fedga_secure.data.people import FEW, People
from fedga_secure.data.table import Column

MAX_LISTED = 100
MOST_BUCKETS = 2048
# Where rows cannot be told apart by person, one person may have dozens of them. Only a value
# that fills this much of the table is then taken to be many people's.
SAFE_SHARE = 0.15
UNLISTED = -1
Parts = Sequence[tuple[Column, People]]  # one column, at each site


@dataclass
class Value:
    spellings: Counter[str]
    people: int = 0  # at least so many, as far as identifiers tell
    is_widespread: bool = False

    @property
    def spelling(self) -> str:
        return self.spellings.most_common(1)[0][0]

    @property
    def rows(self) -> int:
        return self.spellings.total()


def census(parts: Parts) -> dict[str, Value]:
    """A column's values over all sites, by key, with yes and no under one spelling each."""
    rows = sum((column.values for column, _ in parts), Counter[str]())
    same = {key: key for key in rows}
    if cells.are_answers(rows):
        usual = {cells.truth(key): key for key, _ in reversed(rows.most_common())}
        same |= {key: usual[cells.truth(key)] for key in rows if cells.truth(key) is not None}
    values = {key: Value(Counter()) for key in sorted(set(same.values()), key=_order)}
    place = {key: at for at, key in enumerate(values)}
    for column, persons in parts:
        places = [place[same[key]] if key in same else len(place) for key in column.keys]
        held = persons.holding(column.by_row(places), len(place) + 1).tolist()
        for cell, key, count in zip(column.cells, column.keys, column.counts.tolist(), strict=True):
            if key in same:
                values[same[key]].spellings[cells.text(cell).strip()] += count
        for value, count in zip(values.values(), held, strict=False):
            value.people += count
    total = sum(len(column.at) for column, _ in parts)
    for value in values.values():
        value.is_widespread = value.rows >= SAFE_SHARE * total
    return values


def _order(key: str) -> tuple[float, str]:
    return float(key) if cells.PLAIN["."](key) else 0.0, key


def _is_answer(key: str) -> bool:
    """Yes and no say nothing about anyone."""
    return cells.truth(key) is not None


def categories(parts: Parts) -> tuple[tuple[str, ...], int | None]:
    """The values to list, and how many buckets the others need if the spare codes will not do."""
    values = census(parts)
    by_person = all(persons.are_known for _, persons in parts)
    can_list = len(values) <= MAX_LISTED and not people.may_name_someone(parts[0][0].name)

    def is_shared(value: Value) -> bool:
        """An unlisted category is used all the same, so the bar can be higher than for a class."""
        like_a_name = " " in value.spelling and value.spelling.istitle()
        return value.people >= 2 * FEW and (by_person or (value.is_widespread and not like_a_name))

    listed = {
        key: value.spelling
        for key, value in values.items()
        if (_is_answer(key) and len(values) <= 3) or (can_list and is_shared(value))
    }
    rest = {key: value.rows for key, value in values.items() if key not in listed}
    return tuple(listed.values()), _buckets(rest) if rest else None


def _buckets(rows: dict[str, int]) -> int:
    """Of some counts that leave room for other sites' values, the one with fewest collisions."""
    hashes = np.array([xxh64_intdigest(key.encode()) for key in rows], np.uint64)
    weights = np.array(list(rows.values()), np.float64)

    def apart(count: int) -> float:
        largest = np.zeros(count)
        np.maximum.at(largest, hashes % count, weights)
        return float(largest.sum())

    room = len(rows) * (2 if len(rows) <= MAX_LISTED else 4)
    least = min(max(SPARE_CODES, room), MOST_BUCKETS)
    return max(range(least, least + min(64, 2 * least)), key=apart)


def classes(parts: Parts) -> tuple[str, ...]:
    every = census(parts)
    signs = {"-"} if "+" in every else set()
    values = {key: each for key, each in every.items() if key in signs or not cells.is_unknown(key)}
    doubtful = {key for key, each in values.items() if not each.is_widespread}
    for column, persons in parts:
        if persons.are_known:
            doubtful -= column.values.keys()
        elif doubtful:
            doubtful -= _shown_to_be_shared(column, doubtful)
    return tuple(
        each.spelling
        for key, each in values.items()
        if _is_answer(key) or (each.people >= FEW and key not in doubtful)
    )


def _shown_to_be_shared(target: Column, keys: set[str]) -> set[str]:
    """Without an identifier, a class is suspect if its many rows come down to a few rare values
    of another column, such as names or ages."""
    table, ordered = target.table, sorted(keys & target.values.keys())
    place = {key: at for at, key in enumerate(ordered)}
    label = target.by_row([place.get(key, len(place)) for key in target.keys])
    rows = np.bincount(label, minlength=len(place) + 1)
    suspect = np.zeros(len(rows), bool)
    for name in table.names:
        other = table.as_written(name)
        if cells.fold(name) == cells.fold(target.name) or len(other.cells) < 2 * FEW:
            continue
        which, cell = people.pairs(label, other.at.astype(np.intp))
        different = np.bincount(which, minlength=len(rows))
        # A blank or a usual value, such as a dose of 0, stands for nobody.
        common = other.counts >= SAFE_SHARE * len(table)
        common[[at for at, each in enumerate(other.cells) if each in ("", "0")]] = True
        anonymous = np.bincount(which, common[cell], len(rows)) > 0
        suspect |= (different < FEW) & (rows >= 4 * different) & ~anonymous
    return {key for key, at in place.items() if not suspect[at]}


def places(column: Column, listed: Sequence[str]) -> NDArray[np.intp]:
    """For each of the column's different cells, its place in the list, or UNLISTED."""
    place = {cells.key(value): at for at, value in enumerate(listed)}
    answers = {}
    if cells.are_answers(place):
        answers = {cells.truth(key): at for key, at in place.items() if _is_answer(key)}
    return np.array(
        [place.get(key, answers.get(cells.truth(key), UNLISTED)) for key in column.keys]
    )


def codes(column: Column, listed: Sequence[str], count: int) -> NDArray[np.int32]:
    """For each different cell, one of `count` codes: see `Schema.codes`."""
    found, first_bucket = places(column, listed) + 1, len(listed) + 1
    for at in np.flatnonzero(found == 0).tolist():
        if not cells.is_missing(key := column.keys[at]):
            found[at] = first_bucket + xxh64_intdigest(key.encode()) % (count - first_bucket)
    return found.astype(np.int32)
