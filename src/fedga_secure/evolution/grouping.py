"""Who is averaged with whom. Groups stay if they can, as a change lets rounds be compared."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from fedga_secure.settings.run import MAX_GROUP_SIZE, Settings

T = TypeVar("T")
Groups = tuple[tuple[str, ...], ...]

_LONGEST_REST = 8  # rounds


def shuffled(items: Sequence[T], random: np.random.Generator) -> list[T]:
    """Return the items in a random order."""
    return [items[index] for index in random.permutation(len(items))]


def split(names: Sequence[str], min_size: int, max_groups: int) -> Groups:
    """Cut the names into runs of nearly equal length, the longer ones first; none if too few.

    Sorted by size, those are the smallest participants, whose sizes differ most.
    """
    count = min(max_groups, len(names) // min_size)
    if not count:
        return ()
    parts = np.array_split(np.arange(len(names)), count)
    return tuple(tuple(sorted(names[i] for i in part)) for part in parts)


def mended(groups: Groups, present: Collection[str], settings: Settings) -> Groups:
    """Return the groups without those who are missing, changed as little as that allows.

    Members of a group that has become too small form new groups, or join the smallest others.
    Pinned groups are never changed, so one that misses a member sits out.
    """
    if settings.groups:
        return tuple(group for group in groups if set(group) <= set(present))
    fewest = settings.min_group_size
    remaining = [[name for name in group if name in present] for group in groups]
    kept = [group for group in remaining if len(group) >= fewest]
    rest = [name for group in remaining if len(group) < fewest for name in group]
    if len(rest) >= fewest:
        kept += map(list, split(rest, fewest, math.ceil(len(rest) / MAX_GROUP_SIZE)))
    elif kept:
        for name in rest:
            min(kept, key=len).append(name)
    return tuple(tuple(sorted(group)) for group in kept)


@dataclass(frozen=True)
class Membership:
    """The standing groups, whom each site was last summed with, and who keeps missing uploads."""

    groups: Groups = ()
    last_summed: dict[str, tuple[str, ...]] = field(default_factory=dict)  # each site's last group
    misses: dict[str, int] = field(default_factory=dict)  # uploads in a row
    resting_until: dict[str, int] = field(default_factory=dict)  # the round of its next try

    @property
    def members(self) -> set[str]:
        """Everyone who is in a standing group."""
        return {name for group in self.groups for name in group}

    def still_fits(self, selected: Collection[str], gone: Collection[str], fewest: int) -> bool:
        """Tell whether the standing groups can serve those selected, given who is gone for good."""
        chosen = set(selected)
        are_enough = all(len(chosen.intersection(group)) >= fewest for group in self.groups)
        return are_enough and chosen <= self.members and self.members.isdisjoint(gone)

    def changes_partners(self, groups: Sequence[tuple[str, ...]]) -> bool:
        """Tell whether these groups give some site other partners than it had in its last sum."""
        return any(self.last_summed.get(name, group) != group for group in groups for name in group)

    def resting(self, selected: Sequence[str], round: int, settings: Settings) -> set[str]:
        """Return who is not asked to upload after missed uploads.

        Nobody rests if the others would be too few, or if its pinned group would rest with it.
        """
        resting = {name for name in selected if self.resting_until.get(name, 0) > round}
        if settings.groups or len(selected) - len(resting) < settings.fewest:
            return set()
        return resting

    def after(self, round: int, uploaded: Collection[str], missed: Collection[str]) -> "Membership":
        """Take in a round. A miss costs the others a wait, so a site that goes on missing rests."""
        misses = {name: count for name, count in self.misses.items() if name not in uploaded}
        misses |= {name: self.misses.get(name, 0) + 1 for name in missed}
        resting_until = {name: self.resting_until.get(name, 0) for name in misses}
        for name in missed:
            if misses[name] >= 2:
                resting_until[name] = round + min(_LONGEST_REST, 2 ** (misses[name] - 1))
        return replace(self, misses=misses, resting_until=resting_until)
