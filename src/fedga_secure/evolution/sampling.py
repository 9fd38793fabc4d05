"""Asking only `per_round` participants: standing groups take turns, in a new order in each pass.

A round's steps see only the groups whose turn it is, so those who rest are never absent or suspect.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from statistics import fmean

import numpy as np

from fedga_secure.evolution import grouping
from fedga_secure.evolution.grouping import Groups, Membership
from fedga_secure.evolution.guard import Guard
from fedga_secure.evolution.population import Report
from fedga_secure.settings.run import MAX_GROUPS, Settings


@dataclass(frozen=True)
class Rota:
    resting: Groups = ()  # the standing groups that are not in the current round
    turns: dict[str, int] = field(default_factory=dict)  # that each has had
    heard: dict[str, tuple[float, int]] = field(default_factory=dict)  # latest loss, and weight


def group_count(participants: int, settings: Settings, max_groups: int) -> int:
    """For so many participants, so that a round has about `max_groups`."""
    if not settings.per_round:
        return max_groups
    in_round = min(max_groups, settings.per_round // settings.min_group_size)
    fewest = 2 if participants > 1.25 * settings.per_round else 1
    return max(fewest, round(participants * in_round / settings.per_round))


def enrol(
    rota: Rota,
    samples: Mapping[str, int],
    settings: Settings,
    max_groups: int,
    random: np.random.Generator,
) -> Rota:
    """Newcomers form groups of their own if they are enough. Like sizes go together."""
    if not (new := sorted(samples.keys() - rota.turns.keys())):
        return rota
    groups = tuple(tuple(sorted(group)) for group in settings.groups if not rota.turns)
    if not settings.groups:
        by_size = sorted((new[i] for i in random.permutation(len(new))), key=samples.__getitem__)
        count = group_count(len(new), settings, max_groups)
        groups = grouping.split(by_size, settings.min_group_size, count)
    turns = dict.fromkeys(new, min((rota.turns[n] for n in samples if n in rota.turns), default=0))
    return replace(rota, resting=rota.resting + groups, turns=rota.turns | turns)


def draw(
    rota: Rota,
    last: Membership,
    members: Collection[str],
    too_few: Collection[str],
    settings: Settings,
    random: np.random.Generator,
) -> tuple[Rota, Membership, list[str]]:
    """The next round's groups, and whom to ask. Anyone without a group takes a turn alone.

    If those asked were `too_few`, they are asked again together with as many more.
    """
    standing = rota.resting + last.groups
    loners = sorted({*members}.difference(*standing))
    units = {group: [name for name in group if name in members] for group in standing}
    units |= {(name,): [name] for name in loners}
    waiting = [unit for unit in sorted(units) if units[unit]]
    waiting = [waiting[i] for i in random.permutation(len(waiting))]
    turn = {unit: min(rota.turns[name] for name in units[unit]) for unit in waiting}
    waiting.sort(key=lambda unit: (units[unit][0] not in too_few, turn[unit]))

    wanted = max(settings.per_round or 0, 2 * len(too_few))
    fewest = max(settings.fewest, len(too_few) + 1)
    asked, groups, turns = list[str](), list[tuple[str, ...]](), dict(rota.turns)
    for unit in waiting:
        is_full = len(groups) == MAX_GROUPS or len(asked) + len(units[unit]) / 2 >= wanted
        if is_full and len(asked) >= fewest:
            break
        asked += units[unit]
        groups += [unit] if unit in standing else []
        turns |= {name: turn[unit] + 1 for name in units[unit] if name not in too_few}

    resting = tuple(group for group in standing if group not in groups)
    rota, membership = (
        replace(rota, resting=resting, turns=turns),
        replace(last, groups=tuple(groups)),
    )
    return rota, membership, sorted(asked)


def follow(
    rota: Rota, guard: Guard, trained: int, bred_in: int, reports: Mapping[str, Report], leader: int
) -> tuple[Rota, Guard]:
    """The guard, having taken in everyone's latest loss.

    Sites' losses differ more than rounds' do, so each is held against its own at its last turn. A
    site that has had none is held against the others' mean.
    """
    heard = rota.heard | {n: (each.losses[leader], each.samples) for n, each in reports.items()}
    if guard.best:
        guard = replace(guard, best=dict.fromkeys(heard, fmean(guard.best.values())) | guard.best)
    latest = {name: Report(weight, (loss,), 0, 0) for name, (loss, weight) in heard.items()}
    own_loss = Guard().after(trained, bred_in, reports, leader).loss
    guard = replace(guard.after(trained, bred_in, latest, 0), loss=own_loss)
    return replace(rota, heard=heard), guard
