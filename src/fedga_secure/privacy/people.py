"""Whose each row is, and dividing people so that nobody's lot depends on anyone else's data.

A stratified split moves other people when one label changes, and a split by position does when the
file is sorted. Here a hash of a person's own rows decides.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from xxhash import xxh64_intdigest

from fedga_secure.config.file import Config
from fedga_secure.data import sources
from fedga_secure.data.rows import Rows
from fedga_secure.data.sources import Loaded
from fedga_secure.errors import DataError
from fedga_secure.learning import splits
from fedga_secure.learning.splits import Indices, Labels
from fedga_secure.privacy.mechanism import uniform
from fedga_secure.recipe import Floats


class People:
    def __init__(self, rows: int, groups: Labels | None = None) -> None:
        whose = splits.units(rows, groups)
        self._rows, self._counts = np.argsort(whose, kind="stable"), np.bincount(whose)
        self._starts = self._counts.cumsum() - self._counts

    def __len__(self) -> int:
        return len(self._counts)

    def one_row_each(self, people: Indices | slice = slice(None)) -> Indices:
        """Drawn anew each time. So a person weighs the same, however many rows they have."""
        counts = self._counts[people]
        places = (uniform(len(counts)).numpy() * counts).astype(np.intp)
        return np.asarray(self._rows[self._starts[people] + np.minimum(places, counts - 1)])


@dataclass(frozen=True)
class Part(Rows):
    """A site's training or test rows."""

    # Its share of the public head count. The true number would tell of the hashes.
    expected: int = 0


def load(config: Config) -> Loaded:
    """In place of `sources.load`."""
    data = config.data
    loaded = sources.load(config.changed(data=data.changed(test_fraction=0)))
    sites, sizes = loaded.sites, {name: rows.people for name, rows in loaded.sites.items()}
    if not (data.sites or data.site_column) and data.split == "iid":
        whole = Rows.joined([*sites.values()])
        owners = (lots(whole, f"site {config.seed}") * len(sites)).astype(int)
        sites = {name: whole.take(np.flatnonzero(owners == at)) for at, name in enumerate(sites)}

    fraction = 0 if loaded.test else data.test_fraction
    kept, tests = dict[str, Rows](), dict(loaded.tests)
    for name, rows in sites.items():
        is_test = lots(rows, f"test {config.seed}") < fraction
        tested = round(fraction * sizes[name])
        kept[name] = _part(rows, ~is_test, sizes[name] - tested)
        if kept[name].people < 2:
            raise DataError(f"{name} has too few people to train on; use fewer participants")
        if fraction:
            tests[name] = _part(rows, is_test, tested)
    test = Rows.joined([*tests.values()]) if fraction else loaded.test
    return replace(
        loaded, sites=kept, tests=tests, test=test, notes=[*loaded.notes, *_notes(config)]
    )


def _notes(config: Config) -> Iterator[str]:
    if not (config.columns.features or config.columns.shape):
        yield "The columns' names and kinds and the classes, as read, count as public."
    if config.columns.categories:
        yield (
            "The listed categories count as public. If `fedga init` found them in people's rows, "
            "run it again with --epsilon, which lists none."
        )
    if config.data.split == "dirichlet" or config.data.site_column:
        yield "Which site has whom counts as public: the guarantee is of each site's own rows."


def lots(rows: Rows, occasion: str) -> Floats:
    """For each row, its person's number from 0 to 1. Look-alikes get one each, in any order."""
    whose, marks = splits.units(len(rows), rows.groups), Counter[int]()
    numbers = np.where(np.isnan(rows.numbers), np.nan, rows.numbers + 0)  # one NaN, and one zero
    for person, *cells in zip(whose.tolist(), numbers, rows.codes, rows.y, strict=True):
        marks[person] += xxh64_intdigest(b"".join(each.tobytes() for each in cells))
    seen, drawn = Counter[int](), np.empty(len(marks))
    for person, mark in marks.items():
        seen[mark] += 1
        drawn[person] = (xxh64_intdigest(f"{occasion} {mark} {seen[mark]}".encode()) >> 12) / 2**52
    return drawn[whose]


def _part(rows: Rows, chosen: Labels, expected: int) -> Part:
    return Part(**vars(rows.take(np.flatnonzero(chosen))), expected=expected)
