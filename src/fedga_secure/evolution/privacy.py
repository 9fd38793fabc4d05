"""The rule that every plan must meet before it is carried out.

Children are combinations of group sums by construction, so the rule is about the groups alone.
"""

from collections.abc import Collection, Sequence

from fedga_secure.errors import PrivacyError
from fedga_secure.evolution.population import Group

MAX_SHARE = 0.6


def check(groups: Sequence[Group], uploads: Collection[str], min_size: int) -> None:
    members = [name for group in groups for name in group.weights]
    if len(set(members)) != len(members) or not set(members) <= set(uploads):
        raise PrivacyError("an upload may enter only one group, and only in its own round")
    for group in groups:
        weights = sorted(group.weights.values())
        if len(weights) < min_size or weights[0] < 1:
            raise PrivacyError(
                f"a group has fewer than {min_size} members (min_group_size), "
                "so its aggregate would show too much of one upload"
            )
        # The second largest member, taking out its own upload, learns most about the largest.
        if min_size >= 3 and weights[-1] > MAX_SHARE * (group.total - weights[-2]) + 1e-9:
            raise PrivacyError(f"one member would hold over {MAX_SHARE:.0%} of the rest of a group")
