"""Who is averaged with whom, and with what weights."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from fedga_secure.evolution.privacy import MAX_SHARE


def split(names: Sequence[str], min_size: int, max_groups: int) -> list[list[str]]:
    """Consecutive runs of nearly equal length, the longer ones first.

    Sorted by size, those are the smallest participants, whose sizes differ most.
    """
    count = max(1, min(max_groups, len(names) // min_size))
    return [[names[i] for i in part] for part in np.array_split(np.arange(len(names)), count)]


def separate(
    groups: list[list[str]], strikes: Mapping[str, int], random: np.random.Generator
) -> list[list[str]]:
    """Groups of the same sizes, with the suspects dealt out so that the next strike tells more."""
    names = [name for group in groups for name in group]
    shuffled = [names[i] for i in random.permutation(len(names))]
    ranked = sorted(shuffled, key=lambda name: -strikes.get(name, 0))
    return [ranked[index :: len(groups)] for index in range(len(groups))]


def weights_for(samples: Mapping[str, float], total: int) -> dict[str, int]:
    """Weights by sample count, the largest lowered only as far as the privacy rule demands."""
    scale = total / sum(samples.values())
    weights = {name: max(1, round(count * scale)) for name, count in samples.items()}
    if len(weights) >= 3:
        rest = sum(sorted(weights.values())[:-2])
        cap = int(rest * MAX_SHARE / (1 - MAX_SHARE) + 1e-9)
        weights = {name: min(weight, cap) for name, weight in weights.items()}
    divisor = math.gcd(*weights.values())
    return {name: weight // divisor for name, weight in weights.items()}
