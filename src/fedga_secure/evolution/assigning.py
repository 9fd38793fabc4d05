"""The steps that decide who trains, who uploads, and with whom."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedga_secure.errors import ConfigError, PrivacyError
from fedga_secure.evolution import grouping, sampling, watch, weighing
from fedga_secure.evolution.grouping import Groups
from fedga_secure.evolution.parents import Plan
from fedga_secure.evolution.population import Population, Reports
from fedga_secure.evolution.state import Memory, Rules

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
    rules: Rules,
    memory: Memory,
    round: int,
    samples: Mapping[str, int],
    too_few: Collection[str] = (),
) -> tuple[Memory, list[str]]:
    """Return whom to ask, of the members in `samples`; more, if `too_few` were asked before."""
    settings = rules.settings
    if not settings.per_round:
        return memory, sorted(samples)
    random = rules.random(round, "draw")
    schedule = sampling.enrol(memory.schedule, samples, settings, rules.strategy.max_groups, random)
    # One who is excluded is asked a last time, so that its group is made anew at once.
    grouped = memory.membership.members.union(*schedule.waiting)
    members = [name for name in samples if name in grouped or name not in memory.watch.excluded]
    schedule, membership, asked = sampling.draw(
        schedule, memory.membership, set(members), too_few, settings, random
    )
    return replace(memory, schedule=schedule, membership=membership), asked


def assign(
    rules: Rules, memory: Memory, round: int, reports: Reports, samples: Mapping[str, int]
) -> tuple[Memory, Assignment]:
    """Select who uploads, and in which groups. `samples` also has those who did not report."""
    settings = rules.settings
    random = rules.random(round, "assign")
    selected = _select(rules, round, memory.watch.admitted(reports), random)
    resting = memory.membership.resting(selected, round, settings)
    uploading = [name for name in selected if name not in resting]

    updated, trial_groups = watch.search(memory.watch, uploading, settings, random)
    standing = trial_groups or _standing_groups(rules, memory, uploading, samples, random)
    plan = Plan.of(standing, set(uploading), samples, settings)
    groups = [group.names for group in plan.groups]
    planned = {name for group in groups for name in group}

    def reason(name: str) -> str:
        if name in updated.excluded:
            return updated.excluded[name]
        if name in resting:
            return RESTING
        if name not in selected:
            return rules.strategy.reason
        return watch.TRIED_WITHOUT if trial_groups else INCOMPLETE

    bound = None
    if rules.strategy.watchful:
        updated, bound = watch.bound(updated, updated.counted(reports, settings))
    assignment = Assignment(
        plan=plan,
        left_out={name: reason(name) for name in reports if name not in planned},
        regrouped=memory.membership.changes_partners(groups),
        bound=bound,
        flagged=watch.shortened({name: reports[name] for name in sorted(planned)}, bound),
    )
    membership = replace(memory.membership, groups=standing)
    return replace(memory, membership=membership, watch=updated), assignment


def attend(
    memory: Memory, round: int, uploaded: Collection[str], missed: Collection[str]
) -> Memory:
    """Take in who made its upload, and who was asked for one in vain."""
    return replace(memory, membership=memory.membership.after(round, uploaded, missed))


def note_sums(memory: Memory, summed: Sequence[tuple[str, ...]]) -> tuple[Memory, bool]:
    """Take in the groups that were summed, and tell whether any site had other partners before."""
    membership = memory.membership
    last_summed = membership.last_summed | {name: group for group in summed for name in group}
    memory = replace(memory, membership=replace(membership, last_summed=last_summed))
    return memory, membership.changes_partners(summed)


def _select(rules: Rules, round: int, reports: Reports, random: np.random.Generator) -> list[str]:
    fewest = rules.settings.min_group_size
    if len(reports) < fewest:
        return []  # too many of those who came are excluded
    names = set(rules.strategy.select(Population(round, dict(reports), fewest, random)))
    if unknown := names - reports.keys():
        raise ConfigError(f"selection returned {unknown.pop()!r}, who is not in the population")
    names |= reports.keys() & set(rules.settings.exempt)
    if len(names) < fewest:
        raise PrivacyError(
            f"selection kept {len(names)} uploads, and a group needs {fewest} (min_group_size)"
        )
    return sorted(names)


def _standing_groups(
    rules: Rules,
    memory: Memory,
    uploading: Sequence[str],
    samples: Mapping[str, int],
    random: np.random.Generator,
) -> Groups:
    """The pinned groups, or random ones, or the last round's for as long as they can serve."""
    settings, membership = rules.settings, memory.membership
    if settings.groups and not settings.per_round:
        return tuple(tuple(sorted(group)) for group in settings.groups)
    if settings.groups or not uploading:
        return membership.groups  # under per_round, those whose turn it is

    fewest = settings.min_group_size
    most = sampling.group_count(len(uploading), settings, rules.strategy.max_groups)
    if rules.strategy.random_groups:
        return grouping.split(grouping.shuffled(uploading, random), fewest, most)
    gone = memory.watch.excluded.keys() | (membership.members - samples.keys())
    if membership.still_fits(uploading, gone, fewest):
        return membership.groups
    return weighing.groups_by_size({name: samples[name] for name in uploading}, settings, most)
