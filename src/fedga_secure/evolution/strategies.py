"""The three strategies, each a choice of operators."""

from dataclasses import dataclass, replace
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
    refining: bool = False  # sites even out the last step before they train
    refining_from: int = 0  # samples in all; with fewer, the weak directions are their own noise
    watchful: bool = False  # bound and audit updates, and follow each site's conduct
    guarded: bool = False  # drop momentum while the loss is not improving
    margin: float = 0.0  # how much better than the first a candidate must be, to get picked
    lead: float = 0.0  # and over all sites, to become the global model
    pick: Pick = "before_training"


def strategy_for(
    settings: Settings,
    *,
    selection: Selection | None = None,
    crossover: Crossover | None = None,
    mutation: Mutate | None = None,
) -> Strategy:
    """The named strategy, with any of the user's own operators in place of its own."""
    named = _named(settings)
    if settings.per_round:  # a site can refine only if it saw the round before
        named = replace(named, refining=False)
    if selection:
        named = replace(named, select=selection, reason="not selected")
    return replace(named, cross=crossover or named.cross, mutate=mutation or named.mutate)


def _named(settings: Settings) -> Strategy:
    knobs = settings.evolution
    if settings.strategy == "genetic":
        return Strategy(
            selection.everyone,
            crossover.mean_and_siblings,
            partial(mutation.of_siblings, noise=knobs.noise or 0.0, jitter=knobs.jitter),
            max_groups=knobs.max_groups or 3,
            momentum=0.8 if knobs.momentum is None else knobs.momentum,
            # The weak directions of a private step are noise, and gain nothing from refining.
            refining=not settings.privacy if knobs.refinement is None else knobs.refinement,
            refining_from=0 if knobs.refinement else 4000,
            # Two bounds on one candidate can tell a group's members apart, which pinning forbids.
            watchful=not settings.groups if knobs.audit is None else knobs.audit,
            guarded=True,
            margin=0.5,  # under skew, a small lead only means that a sibling is closer to home
            lead=0.05,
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
        refining=bool(knobs.refinement),
        watchful=bool(knobs.audit),
        pick=knobs.pick or "before_training",
    )
