"""Whether the event happened, and whether the rows that lack an outcome may be left out."""

import re

import numpy as np
from numpy.typing import NDArray

from fedga_secure.arrays import Floats
from fedga_secure.data import cells
from fedga_secure.data.table import Column

_HAPPENED = re.compile(r"(?:\d:)?(?:event|dead|died|death|deceased|uncensored|not censored)")
_CENSORED = re.compile(r"(?:\d:)?(?:censored|alive|living|no event)")
# One outcome may lose this much more of its rows than the other, before the rest is too skewed.
_UNEVEN_LOSS = 0.25
_CHANCE_LOSS = 4  # rows; so few may all have one outcome by chance


def events(column: Column) -> Floats:
    """Return, for each row, 1 if the event happened, 0 if it is censored, and NaN if unknown."""
    happened = np.full(len(column.cells), np.nan)
    for place, key in enumerate(column.keys):
        if cells.truth(key) is True or _HAPPENED.fullmatch(key):
            happened[place] = 1
        elif cells.truth(key) is False or _CENSORED.fullmatch(key):
            happened[place] = 0
        elif not cells.is_unknown(key):
            raise column.error(
                place, "is neither 1 (the event) nor 0 (censored); give its meaning with --recode"
            )
    return column.by_row(happened)


def refuse_uneven_gaps(column: Column, times: Floats, happened: Floats) -> None:
    """Refuse a time `column` that one outcome lacks far more often than the other.

    That is the mark of an export which keeps the survivors' time in another column.
    """
    lacking = np.isnan(times)
    sides = {"censored rows": happened == 0, "rows with the event": happened == 1}
    shares = {name: lacking[side].mean() for name, side in sides.items() if side.any()}
    for name, share in shares.items():
        lost = lacking & sides[name]
        if lost.sum() > _CHANCE_LOSS and share - min(shares.values()) > _UNEVEN_LOSS:
            raise column.error(
                int(column.at[lost.argmax()]),
                f"is no time, as in {lost.sum():,} of the {sides[name].sum():,} {name}. Leaving "
                "them out would remove much of one outcome; put everyone's time, to the event or "
                "to the last follow-up, in this one column, and --ignore any other that holds it",
            )


def refuse_unwritten_outcome(
    column: Column, outcomes: Floats, is_gap: NDArray[np.bool_], example: str
) -> None:
    """Refuse a column of two outcomes that holds only one, beside many gaps.

    The gaps are then likely to be the other outcome, which is `example`.
    """
    is_many = is_gap.sum() > max(_CHANCE_LOSS, len(outcomes) / 10)
    if is_many and len(np.unique(outcomes[~np.isnan(outcomes)])) == 1:
        place = int(column.at[is_gap.argmax()])
        raise column.error(
            place,
            f"is no outcome, as in {is_gap.sum():,} rows, and all other rows have the same one. "
            "Leaving them out may remove the other outcome; if they have it, say "
            f"--recode '{column.name}:{column.keys[place]}={example}', and otherwise delete them",
        )
