"""The names of the codes that a model gets weights for."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fedga_secure.analyses.sums import Analysis
from fedga_secure.analyses.union import LONGEST, union


class Vocabulary(NamedTuple):
    """One column's names, in the order of their slots."""

    names: tuple[str, ...]
    left_out: int  # how many more there were than slots


def vocabularies(
    offered: Sequence[Mapping[str, int]], slots: Sequence[int]
) -> Analysis[list[Vocabulary]]:
    """Find each column's vocabulary: the names that any site offers, as far as its slots go.

    `offered` maps, for each column, the names that this site may publish to their numbers of rows.
    Those numbers are summed only where a column has too few slots, to keep the commonest names.
    """
    if not any(slots):
        return [Vocabulary((), 0)] * len(slots)
    tagged = {f"{at} {name}" for at, own in enumerate(offered) if slots[at] for name in own}
    tagged = {each for each in tagged if len(each) <= LONGEST}  # anything longer is no code
    by_column: dict[str, list[str]] = {}
    for each in sorted((yield from union(tagged))):
        tag, _, name = each.partition(" ")
        by_column.setdefault(tag, []).append(name)
    columns = [by_column.get(str(at), []) for at in range(len(slots))]

    if full := [at for at, names in enumerate(columns) if len(names) > slots[at]]:
        sums = yield [np.array([offered[at].get(name, 0) for name in columns[at]]) for at in full]
        for at, rows in zip(full, sums, strict=True):
            columns[at] = [columns[at][place] for place in np.argsort(-rows, kind="stable")]
    return [
        Vocabulary(tuple(sorted(names[:room])), left_out=len(names[room:]))
        for names, room in zip(columns, slots, strict=True)
    ]
