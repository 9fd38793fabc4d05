"""What may be published of held-out scores.

A score is an equation in its people's outcomes. The final model is published, and the initial one
follows from the seed, so someone who knows the inputs could solve a few exact scores for those.
Throughout, `people` is how many a score rests on, or None if no rule for small counts applies.
"""

import math
from collections.abc import Iterable

_SHOWN_FROM = 2  # times `min_people`, as in a band of test people


def people_in_all(people: Iterable[int | None]) -> int | None:
    """Return how many people a mean of several sites' scores rests on."""
    counted = [each for each in people if each is not None]
    return sum(counted) if counted else None


def is_shown(people: int | None, min_people: int) -> bool:
    """Say whether one site's scores rest on enough people to be published under its name."""
    return people is None or people >= _SHOWN_FROM * min_people


def coarse_score(score: float, people: int | None) -> float:
    """Round a score to a step of at least 1 / `people`, about what one outcome can move it by."""
    if people is None:
        return score
    least = 1 / max(1, people)
    decimals = -math.floor(math.log10(least))
    steps = (each / math.pow(10, decimals) for each in (1, 2, 5, 10))
    step = next(each for each in steps if each >= least)
    return round(round(score / step) * step, decimals)
