"""Following the held-out loss, to know when momentum is safe and which round was best."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from fedga_secure.evolution.population import Report, influence, trimmed_mean

TOLERANCE = 0.05
PATIENCE = 5


def leading(reports: Mapping[str, Report]) -> int:
    """The candidate with the lowest loss over all participants."""
    losses = np.array([report.losses for report in reports.values()])
    weights = list(influence(reports).values())
    return int(np.argmin([trimmed_mean(column - losses[:, 0], weights) for column in losses.T]))


@dataclass
class Guard:
    """Losses are kept by participant, so that rounds compare even when who took part differs."""

    best_round: int = 0  # the round that bred the best candidate; 0 is the initial model
    best: dict[str, float] = field(default_factory=dict)
    previous: dict[str, float] = field(default_factory=dict)
    above_best: float = 0.0
    was_above_best: float = 0.0
    above_previous: float = 0.0

    def update(self, bred_in: int, reports: Mapping[str, Report], candidate: int) -> bool:
        """Take in a candidate's losses. True if it is the best so far."""
        losses = {name: report.losses[candidate] for name, report in reports.items()}
        weights = influence(reports)
        self.was_above_best = self.above_best
        self.above_best = _rise(losses, self.best, weights)
        self.above_previous = _rise(losses, self.previous, weights)
        self.previous = losses
        if self.above_best < 0:
            self.best_round, self.best = bred_in, losses
        return self.above_best < 0

    @property
    def near_best(self) -> bool:
        return self.above_best <= TOLERANCE

    def trusts_momentum(self, bred_in: int) -> bool:
        """One bad round is forgiven: under skew, the loss at an extrapolated point is noisy."""
        return (
            min(self.above_best, self.was_above_best) <= TOLERANCE
            and bred_in - self.best_round < PATIENCE
        )


def _rise(now: dict[str, float], then: dict[str, float], weights: dict[str, float]) -> float:
    """The relative rise in loss among those who reported both times."""
    common = [name for name in now if name in then]
    if not common:
        return -1.0
    shares = [weights[name] for name in common]
    rise = trimmed_mean([now[name] - then[name] for name in common], shares)
    return rise / (abs(trimmed_mean([then[name] for name in common], shares)) + 1e-12)
