"""The rule for a group, which the server plans by and each site checks for itself."""

from collections.abc import Collection, Mapping

from fedga_secure.errors import PrivacyError
from fedga_secure.settings.run import Settings

WHOLE = 1 << 16  # a group's share is counted in these parts, so that adding shares up is exact


def weights(samples: Mapping[str, int], settings: Settings) -> dict[str, int]:
    """Sample counts, the largest lowered only as far as `max_share` demands.

    With groups of at least k, any k - 2 members may collude and take their uploads out of the sum.
    Even then, nobody may hold more than `max_share` of what is left.
    """
    colluders, most = settings.min_group_size - 2, settings.max_share
    if colluders < 1 or most == 1:
        return dict(samples)
    smallest = sum(sorted(samples.values())[: -(colluders + 1)])
    cap = int(smallest * most / (1 - most) + 1e-6)
    return {name: min(count, cap) for name, count in samples.items()}


def check_size(names: Collection[str], settings: Settings) -> None:
    """Refuse a group whose sum would not hide each member."""
    if len(set(names)) < len(names):
        raise PrivacyError("a group names one member twice")
    if len(names) < settings.min_group_size:
        raise PrivacyError(
            f"a group has fewer than {settings.min_group_size} members (min_group_size), "
            "so its sum would show too much of one upload"
        )


def check(names: Collection[str], settings: Settings) -> None:
    """Refuse a group that may not be averaged: it is too small, or not one of those pinned."""
    check_size(names, settings)
    if settings.groups and set(names) not in map(set, settings.groups):
        raise PrivacyError("a group is not one of those that the settings pin")
