"""Training settings that suit noise. They follow from public figures, and what is set stays."""

import math
from typing import Any

from fedga_secure.settings.training import Training

CLIP = 1.0


def training_for(given: Training, *, table_model: bool = False) -> Training:
    """Few, large steps."""
    size, steps, lr = (512, 5, 0.012) if table_model else (256, 10, 0.006)
    suited: dict[str, Any] = {"batch_size": size, "local_steps": steps}
    if "lr" not in given.model_fields_set:
        suited |= {"lr": lr, "schedule": "linear"}
    unset = {name: value for name, value in suited.items() if name not in given.model_fields_set}
    return given.changed(**unset)


def table_clip(people: int, epsilon: float) -> float:
    """Clipping makes a rare outcome look rarer, so it is as mild as the noise allows."""
    return min(12.0, max(CLIP, math.sqrt(people * epsilon) / 20))
