"""Asking only `per_round` participants: standing groups take turns, in a new order in each pass.

A round's steps see only the groups whose turn it is, so those who wait are never absent or suspect.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import NamedTuple

import numpy as np

from fedga_secure.evolution import grouping
from fedga_secure.evolution.grouping import Groups, Membership
from fedga_secure.evolution.loss_tracker import LossTracker
from fedga_secure.evolution.population import Report, Reports
from fedga_secure.settings.run import MAX_GROUPS, Settings


class WeightedLoss(NamedTuple):
    """A site's held-out loss, and what that counts for in the mean."""

    loss: float
    weight: int


@dataclass(frozen=True)
class Schedule:
    """Who waits for a turn, and what each site last reported."""

    waiting: Groups = ()  # the standing groups that are not in the current round
    turns: dict[str, int] = field(default_factory=dict)  # that each site has had
    latest_losses: dict[str, WeightedLoss] = field(default_factory=dict)


def group_count(participants: int, settings: Settings, max_groups: int) -> int:
    """Return how many groups these participants form, so that a round has about `max_groups`."""
    if not settings.per_round:
        return max_groups
    in_round = min(max_groups, settings.per_round // settings.min_group_size)
    fewest = 2 if participants > 1.25 * settings.per_round else 1
    return max(fewest, round(participants * in_round / settings.per_round))


def enrol(
    schedule: Schedule,
    samples: Mapping[str, int],
    settings: Settings,
    max_groups: int,
    random: np.random.Generator,
) -> Schedule:
    """Add newcomers. If they are enough, they form groups of their own, by size."""
    newcomers = sorted(samples.keys() - schedule.turns.keys())
    if not newcomers:
        return schedule
    if not settings.groups:
        by_size = sorted(grouping.shuffled(newcomers, random), key=lambda name: samples[name])
        count = group_count(len(newcomers), settings, max_groups)
        groups = grouping.split(by_size, settings.min_group_size, count)
    elif not schedule.turns:
        groups = tuple(tuple(sorted(group)) for group in settings.groups)
    else:
        groups = ()  # the pinned groups are all in the schedule already
    fewest_turns = min((schedule.turns[n] for n in samples if n in schedule.turns), default=0)
    turns = schedule.turns | dict.fromkeys(newcomers, fewest_turns)
    return replace(schedule, waiting=schedule.waiting + groups, turns=turns)


def draw(
    schedule: Schedule,
    last: Membership,
    members: Collection[str],
    too_few: Collection[str],
    settings: Settings,
    random: np.random.Generator,
) -> tuple[Schedule, Membership, list[str]]:
    """Return the next round's groups, and whom to ask. A site without a group takes a turn alone.

    If those asked were `too_few`, they are asked again together with as many more.
    """
    standing = schedule.waiting + last.groups
    loners = sorted(set(members).difference(*standing))
    # A unit takes its turn as one. It is listed with those of its sites that can be asked.
    units = {group: [name for name in group if name in members] for group in standing}
    units |= {(name,): [name] for name in loners}
    queue = grouping.shuffled([unit for unit in sorted(units) if units[unit]], random)
    turns_had = {unit: min(schedule.turns[name] for name in units[unit]) for unit in queue}
    queue.sort(key=lambda unit: (units[unit][0] not in too_few, turns_had[unit]))

    wanted = max(settings.per_round or 0, 2 * len(too_few))
    fewest = max(settings.fewest, len(too_few) + 1)
    asked: list[str] = []
    groups: list[tuple[str, ...]] = []
    turns = dict(schedule.turns)
    for unit in queue:
        is_full = len(groups) == MAX_GROUPS or len(asked) + len(units[unit]) / 2 >= wanted
        if is_full and len(asked) >= fewest:
            break
        asked += units[unit]
        if unit in standing:
            groups.append(unit)
        turns |= {name: turns_had[unit] + 1 for name in units[unit] if name not in too_few}

    waiting = tuple(group for group in standing if group not in groups)
    schedule = replace(schedule, waiting=waiting, turns=turns)
    return schedule, replace(last, groups=tuple(groups)), sorted(asked)


def track_losses(
    schedule: Schedule,
    tracker: LossTracker,
    trained: int,
    bred_in: int,
    reports: Reports,
    leader: int,
) -> tuple[Schedule, LossTracker]:
    """Take in the sample's losses, beside everyone else's latest.

    Sites' losses differ more than rounds' do, so each is held against its own at its last turn. A
    site that has had none is held against the others' mean.
    """
    latest = schedule.latest_losses | {
        name: WeightedLoss(report.losses[leader], report.samples)
        for name, report in reports.items()
    }
    if tracker.best:
        best = dict.fromkeys(latest, fmean(tracker.best.values())) | tracker.best
        tracker = replace(tracker, best=best)
    everyone = {
        name: Report(samples=weight, losses=(loss,), pick=0, fitness=0)
        for name, (loss, weight) in latest.items()
    }
    loss_of_sample = LossTracker().after(trained, bred_in, reports, leader).loss
    tracker = replace(tracker.after(trained, bred_in, everyone, 0), loss=loss_of_sample)
    return replace(schedule, latest_losses=latest), tracker
