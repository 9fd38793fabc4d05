"""Dividing rows: stratified by label, and with groups of rows kept together."""

import numpy as np

from fedga_secure.arrays import Indices, Labels
from fedga_secure.errors import DataError

MAX_HELD_OUT = 1000  # more adds scoring time in every round, and little precision


def units(count: int, groups: Labels | None) -> Indices:
    """Number each of `count` rows' group from 0. Without groups, a row is its own."""
    if groups is None:
        return np.arange(count)
    return np.unique(groups, return_inverse=True)[1]


def _ranks(labels: Labels, groups: Labels | None, random: np.random.Generator) -> Indices:
    """Give each row its place in a random order that is sorted by label. A group has one place."""
    unit = units(len(labels), groups)
    mean_label = np.bincount(unit, labels) / np.bincount(unit)
    order = np.lexsort((random.random(len(mean_label)), mean_label))
    return np.argsort(order)[unit]


def carve(
    labels: Labels,
    fraction: float,
    random: np.random.Generator,
    groups: Labels | None = None,
    fewest: int = 1,
) -> tuple[Indices, Indices]:
    """Return the rows that remain, and a `fraction` of them that is evenly spread over the labels.

    At least `fewest` rows or groups are taken, as far as one remains.
    """
    ranks = _ranks(labels, groups, random)
    total = int(ranks.max()) + 1
    if total < 2:
        raise DataError("at least 2 rows (or groups) are needed, so that one can be held out")
    count = min(max(fewest, round(fraction * total)), total - 1)
    evenly_spaced = (np.arange(count) + random.random()) * total / count
    taken = np.isin(ranks, evenly_spaced.astype(int))
    return np.flatnonzero(~taken), np.flatnonzero(taken)


def hold_out(
    labels: Labels,
    fraction: float,
    random: np.random.Generator,
    groups: Labels | None = None,
    fewest: int = 1,
) -> tuple[Indices, Indices]:
    """Do as `carve` does, but set aside no more than about `MAX_HELD_OUT` rows."""
    return carve(labels, min(fraction, MAX_HELD_OUT / len(labels)), random, groups, fewest)


def evenly(
    labels: Labels, parts: int, random: np.random.Generator, groups: Labels | None = None
) -> list[Indices]:
    """Return the row numbers of so many `parts`, alike in their size and their labels."""
    owner = _ranks(labels, groups, random) % parts
    return [np.flatnonzero(owner == part) for part in range(parts)]


def dirichlet(
    labels: Labels,
    parts: int,
    alpha: float,
    random: np.random.Generator,
    groups: Labels | None = None,
) -> list[Indices]:
    """Return the row numbers of so many `parts`, with skewed labels.

    Each class is shared out in proportions drawn from Dirichlet(`alpha`), so a smaller `alpha` is
    more skewed. Rows with the same value in `groups` stay together.
    """
    ranks = _ranks(labels, groups, random)
    unit_labels = labels[np.unique(ranks, return_index=True)[1]]
    owner = np.empty(len(unit_labels), int)
    fewest = min(20, max(2, len(owner) // parts // 4))
    for _ in range(200):
        for label in np.unique(unit_labels):
            members = unit_labels == label
            shares = random.dirichlet([alpha] * parts)
            owner[members] = random.choice(parts, members.sum(), p=shares)
        if np.bincount(owner, minlength=parts).min() >= fewest:
            return [np.flatnonzero(owner[ranks] == part) for part in range(parts)]
    raise DataError(f"alpha = {alpha} leaves some of {parts} participants without data; raise it")
