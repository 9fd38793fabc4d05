"""The steps that decide who trains, who uploads, and with whom."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedga_secure.errors import ConfigError, PrivacyError
from fedga_secure.evolution import defence, grouping, sampling, weighing
from fedga_secure.evolution.grouping import Groups
from fedga_secure.evolution.parents import Plan
from fedga_secure.evolution.population import Population, Reports
from fedga_secure.evolution.state import Algorithm, EvolutionState

INCOMPLETE = "its group was incomplete"
RESTING = "it missed its last uploads, and is asked again later"


@dataclass(frozen=True)
class Assignment:
    """What the sites that reported are asked to do."""

    plan: Plan
    left_out: dict[str, str]  # name -> reason
    regrouped: bool  # the plan gives some site other partners than in its last sum
    bound: float | None  # on the length of an update
    flagged: dict[str, str]


def draw(
    algorithm: Algorithm,
    state: EvolutionState,
    round: int,
    samples: Mapping[str, int],
    too_few: Collection[str] = (),
) -> tuple[EvolutionState, list[str]]:
    """Return whom to ask, of the members in `samples`; more, if `too_few` were asked before."""
    settings = algorithm.settings
    if not settings.per_round:
        return state, sorted(samples)
    random = algorithm.random(round, "draw")
    schedule = sampling.enrol(
        state.schedule, samples, settings, algorithm.strategy.max_groups, random
    )
    # One who is excluded is asked a last time, so that its group is made anew at once.
    grouped = state.membership.members.union(*schedule.waiting)
    members = [name for name in samples if name in grouped or name not in state.defence.excluded]
    schedule, membership, asked = sampling.draw(
        schedule, state.membership, set(members), too_few, settings, random
    )
    return replace(state, schedule=schedule, membership=membership), asked


def assign(
    algorithm: Algorithm,
    state: EvolutionState,
    round: int,
    reports: Reports,
    samples: Mapping[str, int],
) -> tuple[EvolutionState, Assignment]:
    """Select who uploads, and in which groups. `samples` also has those who did not report."""
    settings = algorithm.settings
    random = algorithm.random(round, "assign")
    selected = _select(algorithm, round, state.defence.admitted(reports), random)
    resting = state.membership.resting(selected, round, settings)
    uploading = [name for name in selected if name not in resting]

    updated, trial_groups = defence.search(state.defence, uploading, settings, random)
    standing = trial_groups or _standing_groups(algorithm, state, uploading, samples, random)
    plan = Plan.of(standing, set(uploading), samples, settings, () if trial_groups else resting)
    groups = [group.names for group in plan.groups]
    planned = {name for group in groups for name in group}

    def reason(name: str) -> str:
        if name in updated.excluded:
            return updated.excluded[name]
        if name in resting:
            return RESTING
        if name not in selected:
            return algorithm.strategy.reason
        return defence.TRIED_WITHOUT if trial_groups else INCOMPLETE

    bound = None
    if algorithm.strategy.audited:
        updated, bound = defence.bound(updated, updated.counted(reports, settings))
    assignment = Assignment(
        plan=plan,
        left_out={name: reason(name) for name in reports if name not in planned},
        regrouped=state.membership.changes_partners(groups),
        bound=bound,
        flagged=defence.shortened({name: reports[name] for name in sorted(planned)}, bound),
    )
    membership = replace(state.membership, groups=standing)
    return replace(state, membership=membership, defence=updated), assignment


def attend(
    state: EvolutionState, round: int, uploaded: Collection[str], missed: Collection[str]
) -> EvolutionState:
    """Take in who made its upload, and who was asked for one in vain."""
    return replace(state, membership=state.membership.after(round, uploaded, missed))


def note_sums(
    state: EvolutionState, summed: Sequence[tuple[str, ...]]
) -> tuple[EvolutionState, bool]:
    """Take in the groups that were summed, and tell whether any site had other partners before."""
    membership = state.membership
    last_summed = membership.last_summed | {name: group for group in summed for name in group}
    state = replace(state, membership=replace(membership, last_summed=last_summed))
    return state, membership.changes_partners(summed)


def _select(
    algorithm: Algorithm, round: int, reports: Reports, random: np.random.Generator
) -> list[str]:
    fewest = algorithm.settings.min_group_size
    if len(reports) < fewest:
        return []  # too many of those who came are excluded
    names = set(algorithm.strategy.select(Population(round, dict(reports), fewest, random)))
    if unknown := names - reports.keys():
        raise ConfigError(f"selection returned {unknown.pop()!r}, who is not in the population")
    names |= reports.keys() & set(algorithm.settings.exempt)
    if len(names) < fewest:
        raise PrivacyError(
            f"selection kept {len(names)} uploads, and a group needs {fewest} (min_group_size)"
        )
    return sorted(names)


def _standing_groups(
    algorithm: Algorithm,
    state: EvolutionState,
    uploading: Sequence[str],
    samples: Mapping[str, int],
    random: np.random.Generator,
) -> Groups:
    """The pinned groups, or random ones, or the last round's for as long as they can serve."""
    settings, membership = algorithm.settings, state.membership
    if settings.groups and not settings.per_round:
        return tuple(tuple(sorted(group)) for group in settings.groups)
    if settings.groups or not uploading:
        return membership.groups  # under per_round, those whose turn it is

    fewest = settings.min_group_size
    most = sampling.group_count(len(uploading), settings, algorithm.strategy.max_groups)
    if algorithm.strategy.random_groups:
        return grouping.split(grouping.shuffled(uploading, random), fewest, most)
    gone = state.defence.excluded.keys() | (membership.members - samples.keys())
    if membership.still_fits(uploading, gone, fewest):
        return membership.groups
    return weighing.groups_by_size({name: samples[name] for name in uploading}, settings, most)
