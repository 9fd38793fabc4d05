"""What unequal sites count for, once `max_share` has capped them.

A capped sum gives small sites more than their due, and so is noisier. Its *worth* is the number of
equally weighted samples whose mean would be as precise.
"""

from collections.abc import Mapping, Sequence

from fedga_secure.aggregation import group_rule
from fedga_secure.errors import ConfigError, bullets
from fedga_secure.evolution import grouping
from fedga_secure.evolution.grouping import Groups
from fedga_secure.settings.run import Settings

_NEARLY = 0.95  # of one group's worth, which several groups must keep


def worth(names: Sequence[str], samples: Mapping[str, int], settings: Settings) -> float:
    """Return the number of equally weighted samples that these sites' capped mean is worth."""
    weights = group_rule.weights({name: samples[name] for name in names}, settings)
    return sum(weights.values()) ** 2 / sum(w * w / samples[name] for name, w in weights.items())


def groups_by_size(samples: Mapping[str, int], settings: Settings, most: int) -> Groups:
    """Return up to `most` groups of like sizes; fewer, where the cap would bite in small ones."""
    names = sorted(samples, key=lambda name: (samples[name], name))
    enough = max(_NEARLY * worth(names, samples, settings), *samples.values())
    for count in range(most, 1, -1):
        groups = grouping.split(names, settings.min_group_size, count)
        if sum(worth(group, samples, settings) for group in groups) >= enough:
            return groups
    return grouping.split(names, settings.min_group_size, 1)


def check(samples: Mapping[str, int], settings: Settings) -> None:
    """Refuse a run that would be worth less than its largest site alone."""
    largest = max(samples, key=lambda name: samples[name])
    groups = [group for group in settings.groups if set(group) <= samples.keys()] or [(*samples,)]
    if not any(largest in group for group in groups):
        return  # its pinned group is not complete yet

    def worth_at(share: float) -> int:
        changed = settings.model_copy(update={"max_share": share})
        return round(sum(worth(group, samples, changed) for group in groups))

    if (now := worth_at(settings.max_share)) >= samples[largest]:
        return
    shares = (percent / 100 for percent in range(50, 101))
    needed = next(share for share in shares if worth_at(share) >= samples[largest])
    title = (
        f"the sites are too unequal for max_share = {settings.max_share:g}. With their weights "
        f"capped, all together would be worth {now:,} samples, and {largest} alone has "
        f"{samples[largest]:,}. Choose one"
    )
    choices = [
        f"set max_share = {needed:g} or more at every party, if {largest} accepts that the others "
        "in its group learn that much more of its updates",
        f"have {largest} train alone, or with sites nearer to its size",
    ]
    if settings.groups:
        choices.append("pin groups whose members are nearer in size")
    raise ConfigError(bullets(title, choices))
