"""Who is in which group. Groups stay as they are if they can: a change lets rounds be compared."""

from collections.abc import Collection
from dataclasses import dataclass, field

Groups = list[list[str]]


@dataclass
class Membership:
    groups: Groups = field(default_factory=list)
    absent: list[str] = field(default_factory=list)  # from the last round
    stalled: bool = False  # no group was complete in the last round

    def still_fits(self, present: Collection[str], selected: Collection[str]) -> bool:
        """False once the selection has changed, or an absence has lasted two rounds."""
        absent = self._absent(present)
        lasting = not absent.isdisjoint(self.absent) or (
            self.stalled and not self._complete(absent)
        )
        return not lasting and set(selected) == self._members() - absent

    def everyone_came(self, present: Collection[str]) -> bool:
        return not self._absent(present)

    def convene(self, present: Collection[str], new: Groups | None) -> Groups:
        """The groups that breed in this round; one that misses a member sits it out."""
        absent = self._absent(present)
        self.groups = new or self.groups
        complete = self._complete(absent) if new is None else new
        self.absent, self.stalled = sorted(absent), not complete
        return complete

    def _members(self) -> set[str]:
        return {name for group in self.groups for name in group}

    def _absent(self, present: Collection[str]) -> set[str]:
        return self._members().difference(present)

    def _complete(self, absent: set[str]) -> Groups:
        return [group for group in self.groups if absent.isdisjoint(group)]

    def as_sets(self) -> set[frozenset[str]]:
        return set(map(frozenset, self.groups))
