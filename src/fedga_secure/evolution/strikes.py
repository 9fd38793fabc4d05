"""Finding a participant whose uploads do harm, from how others score the children without it."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from fedga_secure.evolution.population import Report, influence, trimmed_mean

MARGIN = 0.25  # how much better than the first candidate a sibling must be, on one sample
MAJORITY = 0.65  # and for what share of the participants that it does not omit
LIMIT = 3


def winning_sibling(
    reports: Mapping[str, Report], omitted: Sequence[set[str]], first_losses: Mapping[str, float]
) -> int | None:
    """The sibling, if any, that is clearly better for having `omitted` some participants."""
    weights = list(influence(reports).values())
    losses = np.array([report.losses for report in reports.values()])
    gains = losses[:, :1] - losses
    means = {k: trimmed_mean(gains[:, k], weights) for k in range(1, len(omitted)) if omitted[k]}
    # Chance differences shrink with the amount of data. The first round's loss gives their scale.
    start = trimmed_mean([first_losses.get(name, 0) for name in reports], weights)
    needed = MARGIN * abs(start) / math.sqrt(sum(weights))

    def is_clear(k: int) -> bool:
        others = gains[[name not in omitted[k] for name in reports], k]
        return means[k] > needed and int((others > 0).sum()) >= MAJORITY * len(others)

    return max(filter(is_clear, means), key=lambda k: means[k], default=None)


@dataclass
class Strikes:
    counts: dict[str, int] = field(default_factory=dict)
    excluded: list[str] = field(default_factory=list)

    def update(self, struck: set[str], exempt: Collection[str]) -> None:
        """Strike some and clear the others; if nobody is struck, all counts fall by one."""
        if not struck:
            self.counts = {name: count - 1 for name, count in self.counts.items() if count > 1}
            return
        self.counts = {name: self.counts.get(name, 0) + 1 for name in sorted(struck)}
        most = max(self.counts.values())
        leaders = [name for name, count in self.counts.items() if count == most]
        if most >= LIMIT and len(leaders) == 1:
            self.excluded += [name for name in leaders if name not in exempt]
            self.counts = {}
