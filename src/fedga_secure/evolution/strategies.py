"""The three strategies, each a choice of operators."""

from dataclasses import dataclass
from functools import partial

from fedga_secure.evolution import crossover, mutation, selection
from fedga_secure.evolution.population import Crossover, Mutate, Selection
from fedga_secure.settings.evolution import Pick
from fedga_secure.settings.run import Settings


@dataclass(frozen=True)
class Strategy:
    select: Selection
    cross: Crossover
    mutate: Mutate
    reason: str = "not selected"  # shown for an upload that selection leaves out
    max_groups: int = 1
    random_groups: bool = False
    momentum: float = 0.0
    guarded: bool = False  # drop momentum while the loss is not improving
    watchful: bool = False  # keep strikes, and step back from a spoilt candidate
    pick: Pick = "before_training"


def strategy_for(settings: Settings) -> Strategy:
    knobs = settings.evolution
    if settings.strategy == "genetic":
        return Strategy(
            selection.gate,
            crossover.mean_and_siblings,
            partial(mutation.of_siblings, noise=knobs.noise or 0.0, jitter=knobs.jitter),
            reason="loss over twice the median, and well above its first round's",
            max_groups=knobs.max_groups or 3,
            momentum=0.9 if knobs.momentum is None else knobs.momentum,
            guarded=True,
            watchful=True,
            pick=knobs.pick or "before_training",
        )
    if settings.strategy == "patent":
        return Strategy(
            partial(selection.fittest, keep=knobs.keep),
            partial(crossover.arithmetic, children=knobs.children),
            partial(mutation.of_all, noise=1e-4 if knobs.noise is None else knobs.noise),
            reason="not among the fittest",
            max_groups=knobs.max_groups or 3,
            random_groups=True,
            momentum=knobs.momentum or 0.0,
            pick=knobs.pick or "after_training",
        )
    return Strategy(
        selection.everyone,
        crossover.mean,
        partial(mutation.of_all, noise=knobs.noise or 0.0),
        max_groups=knobs.max_groups or 1,
        momentum=knobs.momentum or 0.0,
        pick=knobs.pick or "before_training",
    )
