"""Who is averaged with whom. Groups stay if they can, as a change lets rounds be compared."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

Groups = tuple[tuple[str, ...], ...]


def split(names: Sequence[str], min_size: int, max_groups: int) -> Groups:
    """Consecutive runs of nearly equal length, the longer ones first; none if names are too few.

    Sorted by size, those are the smallest participants, whose sizes differ most.
    """
    if not (count := min(max_groups, len(names) // min_size)):
        return ()
    parts = np.array_split(np.arange(len(names)), count)
    return tuple(tuple(sorted(names[i] for i in part)) for part in parts)


@dataclass(frozen=True)
class Membership:
    groups: Groups = ()
    absent: tuple[str, ...] = ()  # from the last round
    stalled: bool = False  # no group was complete in the last round

    @property
    def members(self) -> set[str]:
        return {name for group in self.groups for name in group}

    def complete(self, present: Collection[str]) -> Groups:
        """One that misses a member sits the round out."""
        return tuple(group for group in self.groups if set(group) <= set(present))

    def still_fits(self, present: Collection[str], selected: Collection[str]) -> bool:
        """False once the selection has changed, or an absence has lasted two rounds."""
        absent = self.members.difference(present)
        stalls_again = self.stalled and not self.complete(present)
        is_lasting = stalls_again or not absent.isdisjoint(self.absent)
        return not is_lasting and set(selected) == self.members - absent

    def after(self, uploaded: Collection[str], present: Collection[str]) -> "Membership":
        """`present` are those who did all that they were asked in the round."""
        absent = tuple(sorted(self.members.difference(present)))
        return Membership(self.groups, absent, stalled=not self.complete(uploaded))
