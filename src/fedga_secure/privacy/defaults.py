"""Training settings that suit noise. They follow from public figures, and what is set stays."""

import math
from typing import Any

from fedga_secure.settings.training import Training

CLIP = 1.0


def training_for(given: Training, size: int = 256, steps: int = 10, lr: float = 0.006) -> Training:
    """Few, large steps."""
    suited: dict[str, Any] = {"batch_size": size, "local_steps": steps}
    if "lr" not in given.model_fields_set:
        suited |= {"lr": lr, "schedule": "linear"}
    unset = {name: value for name, value in suited.items() if name not in given.model_fields_set}
    return given.changed(**unset)


def table_training(given: Training, people: int, epsilon: float) -> Training:
    """The more of a step is noise, the shorter it is, or the hidden layers would fill with it."""
    return training_for(given, 512, 5, 0.012 * min(1.0, (people * epsilon / 5000) ** 0.25))


def table_clip(people: int, epsilon: float) -> float:
    """Clipping makes a rare outcome look rarer, so it is as mild as the noise allows."""
    return min(5.0, max(CLIP, math.sqrt(people * epsilon) / 30))
