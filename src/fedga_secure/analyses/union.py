"""The union of the sites' sets of names, found without saying whose a name is.

Each site enters its names in an invertible Bloom lookup table (Goodrich and Mitzenmacher, 2011), in
which a name is added to a few cells that its hash picks. The sum of such tables is the table of all
names. A cell that holds only one name can be read, and taking that name out frees further cells.
The sites learn each name and how many sites have it.
"""

import hashlib
from collections.abc import Set

import numpy as np

from fedga_secure.analyses.sums import Analysis, together
from fedga_secure.arrays import Integers
from fedga_secure.errors import DataError

LONGEST = 1000  # characters of a name
_WIDTHS = 16 * 2 ** np.arange(9)  # in bytes; a table for each, so that one long name costs little
_PARTS = 4  # of a table; a name has one cell in each
_CELLS_PER_NAME, _SPARE_CELLS = 1.6, 8  # the spare ones are in each part
_SITES_WORTH = 3  # of names, that the first table has room for
_ATTEMPTS = 14
_LARGEST = 2**38 - 1  # that a site can add to a sum


def union(names: Set[str]) -> Analysis[set[str]]:
    """Find every name that any site has, usually in two stages.

    A table that turns out too small is summed again at twice the size, so no name is ever lost. No
    name may be over `LONGEST`.
    """
    by_width: list[list[bytes]] = [[] for _ in _WIDTHS]
    for name in names:
        # The closing byte tells the name from the zeros that pad it.
        closed = name.encode(errors="replace") + b"\1"
        at = int(_WIDTHS.searchsorted(len(closed)))
        by_width[at].append(closed.ljust(_WIDTHS[at], b"\0"))
    (counts,) = yield [np.array([1, *map(len, by_width)])]
    sites, totals = counts[0], counts[1:]
    tables = {
        at: _union_of_width(by_width[at], int(_WIDTHS[at]), int(totals[at]), int(sites))
        for at in np.flatnonzero(totals)
    }
    found = yield from together(tables)
    items = (item for each in found.values() for item in each)
    return {item.rstrip(b"\0")[:-1].decode(errors="replace") for item in items}


def _union_of_width(items: list[bytes], width: int, total: int, sites: int) -> Analysis[set[bytes]]:
    """`total` counts an item once for each site that has it, and so bounds the table's size."""
    expected = _SITES_WORTH * total // sites + _SPARE_CELLS  # sites mostly have the same names
    for attempt in range(_ATTEMPTS):
        capacity = min(total, expected * 2**attempt)
        size = int(capacity * _CELLS_PER_NAME / _PARTS) + _SPARE_CELLS * (attempt + 1)
        table = np.zeros((_PARTS * size, 2 + width // 4), np.int64)
        for item in items:
            cells, entry = _entry(item, size, attempt)
            table[cells] += entry
        # Only a table that is far too small has such a crowded cell. It then fails to be read.
        (summed,) = yield [table.clip(max=_LARGEST)]
        if (found := _read(summed.copy(), size, attempt)) is not None:
            return found
    raise DataError("the sites' tables of names do not add up; a site must have sent a faulty one")


def _entry(item: bytes, size: int, salt: int) -> tuple[Integers, Integers]:
    """An item's cells, and what it adds to each: a count, a check value, and its own words."""
    digest = hashlib.sha256(bytes([salt]) + item).digest()
    words = np.frombuffer(digest, "<u4").astype(np.int64)
    cells = np.arange(_PARTS) * size + words[:_PARTS] % size
    return cells, np.array([1, words[-1], *np.frombuffer(item, "<u4")], np.int64)


def _read(table: Integers, size: int, salt: int) -> set[bytes] | None:
    """All items in a summed table, or None if some of them could not be freed."""
    found = set[bytes]()
    to_try = list(range(len(table)))
    while to_try:
        cell = table[to_try.pop()]
        if (sites := cell[0]) <= 0:
            continue
        item = (cell[2:] // sites).astype("<u4").tobytes()
        cells, entry = _entry(item, size, salt)
        if item not in found and (cell == sites * entry).all():
            found.add(item)
            table[cells] -= sites * entry
            to_try += cells.tolist()
    return None if table.any() else found
