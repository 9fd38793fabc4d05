"""Harrell's C-index: of the pairs whose order of events is known, the share ranked rightly.

A pair's order is known if one row had the event before the other's time, or at the very time at
which the other was censored. Equal risks count as half. Only rows of one site are paired, since
pairing across sites would need their times.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedga_secure.arrays import Flags, Floats


def pairs(times: Floats, events: Flags, risks: Floats) -> tuple[Floats, Floats]:
    """Return for each row how many of its pairs are ranked rightly, and how many it has."""
    when = 2 * _ranks(times) + ~events  # at one time, events come before censoring
    risk, everyone = _ranks(risks), np.ones(len(times), bool)
    # Each pair is counted at its earlier row, which had the event, and again at its later one.
    counts = _later(when.max(initial=0) - when, risk.max(initial=0) - risk, everyone, events)
    counts[:, events] += _later(when, risk, events, everyone)
    right, known = counts
    return right, known


def _ranks(values: NDArray[Any]) -> NDArray[np.intp]:
    return np.unique(values, return_inverse=True)[1]


def _later(when: NDArray[np.intp], risk: NDArray[np.intp], asked: Flags, among: Flags) -> Floats:
    """For each row `asked`, the later rows `among` those given: those of lower risk, and all."""
    span = when.max(initial=0) + 1
    # In order of risk, searches stay close together in memory.
    order = np.argsort(risk[asked])
    own_risk, own_when = risk[asked][order], when[asked][order]
    their_risk, their_when = risk[among], when[among]

    def later_in(blocks: NDArray[np.intp], wanted: NDArray[np.intp], at: Any) -> NDArray[np.intp]:
        keys, start = np.sort(blocks * span + their_when), wanted[at] * span
        ends = np.searchsorted(keys, start + span)
        return np.asarray(ends - np.searchsorted(keys, start + own_when[at], side="right"))

    # The ranks below r form one block for each bit that is set in r, so no pair is visited.
    lower = later_in(their_risk, own_risk, ...) / 2
    for bit in range(int(risk.max(initial=0)).bit_length()):
        is_set = (own_risk >> bit) % 2 == 1
        lower[is_set] += later_in(their_risk >> bit, (own_risk >> bit) - 1, is_set)
    return np.array([lower, later_in(0 * their_risk, 0 * own_risk, ...)])[:, np.argsort(order)]
