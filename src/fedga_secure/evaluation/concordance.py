"""Harrell's C-index: of the pairs whose order of events is known, the share ranked rightly.

A pair's order is known if one row had the event before the other's time, or at the very time at
which the other was censored. Equal risks count as half. Only rows of one site are paired, since
pairing across sites would need their times.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedga_secure.evaluation.predictions import Flags
from fedga_secure.recipe import Floats


def pairs(times: Floats, events: Flags, risks: Floats) -> tuple[Floats, Floats]:
    """For each row, how many of its pairs are ranked rightly, and how many it has."""
    when = 2 * _ranks(times) + ~events  # at one time, events come before censoring
    risk, everyone = _ranks(risks), np.ones(len(times), bool)
    as_first = _later(when, risk, everyone) * events
    as_second = _later(when.max(initial=0) - when, risk.max(initial=0) - risk, events)
    right, known = as_first + as_second
    return right, known


def _ranks(values: NDArray[Any]) -> NDArray[np.intp]:
    return np.unique(values, return_inverse=True)[1]


def _later(when: NDArray[np.intp], risk: NDArray[np.intp], among: Flags) -> Floats:
    """For each row, the later rows `among` those given: those of lower risk, and all of them."""
    span = when.max(initial=0) + 1

    def later_in(block: NDArray[np.intp], wanted: NDArray[np.intp]) -> NDArray[np.intp]:
        keys = np.sort((block * span + when)[among])
        ends = np.searchsorted(keys, (wanted + 1) * span)
        return np.asarray(ends - np.searchsorted(keys, wanted * span + when, side="right"))

    # The ranks below r form one block for each bit that is set in r, so no pair is visited.
    lower = later_in(risk, risk) / 2
    for bit in range(int(risk.max(initial=0)).bit_length()):
        block = risk >> bit
        lower += (block & 1) * later_in(block, block - 1)
    nowhere = np.zeros_like(risk)
    return np.array([lower, later_in(nowhere, nowhere)])
