"""Whether the sites have enough people between them to hide each one in a sum.

A site can subtract its own part from any sum, so only the people at the other sites count.
"""

from dataclasses import dataclass

import numpy as np

from fedga_secure.analyses.metrics.predictions import Predictions
from fedga_secure.analyses.metrics.results import FEWEST
from fedga_secure.analyses.sums import Analysis

_FEWEST_SITES = 3  # with rows; of two, each would learn the other's figures


@dataclass(frozen=True)
class Crowd:
    rows: int
    people: int
    alone: bool  # there is one party, and so nobody to hide from
    enough: bool


def crowd_of(rows: Predictions) -> Analysis[Crowd]:
    """The first stage of any sum over rows. It says nothing but how many there are."""
    own = rows.people.count
    (counts,) = yield [np.array([len(rows), own, 1, min(1, own), min(FEWEST, own)])]
    total, people, sites, sites_with_rows, capped = counts.tolist()
    if sites == 1:
        return Crowd(total, people, alone=True, enough=people >= FEWEST)
    # No site adds over FEWEST to `capped`, so with any one taken out, FEWEST people remain.
    enough = capped >= 2 * FEWEST and sites_with_rows >= min(sites, _FEWEST_SITES)
    return Crowd(total, people, alone=False, enough=enough)
