"""How a participant trains."""

import math
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import Field, PlainSerializer, ValidationInfo, field_validator

from fedga_secure.errors import ConfigError
from fedga_secure.records import Section

# Parties can compare a function only by its name.
Function = Annotated[
    Callable[..., Any], PlainSerializer(lambda f: getattr(f, "__qualname__", type(f).__name__))
]
_SCHEDULES: dict[str, Callable[[float], float]] = {  # from the share of rounds that are done
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "linear": lambda done: 1 - done,
}
_NAMES = {"optimizer": ("adam", "adamw", "sgd"), "schedule": tuple(_SCHEDULES)}


class Training(Section):
    """A participant's local training in one round. The optimiser starts afresh each round."""

    optimizer: str | Function = "adam"
    lr: float = Field(0.001, gt=0)
    momentum: float = Field(0.0, ge=0, lt=1)
    eps: float = Field(1e-8, gt=0)  # Adam's
    weight_decay: float = Field(0.0, ge=0)
    batch_size: int = Field(32, ge=1)
    local_steps: int = Field(20, ge=0)
    epochs: int | None = Field(None, ge=1)
    holdout: float = Field(0.2, gt=0, lt=1)
    schedule: str | Function | None = None
    proximal: float | None = Field(None, ge=0)
    max_grad_norm: float | None = Field(None, gt=0)
    mixed_precision: Literal["bf16", "fp16"] | None = None
    local: tuple[str, ...] | None = None  # patterns for what each site keeps to itself

    @field_validator("local", mode="before")
    @classmethod
    def _one_or_more(cls, value: object) -> object:
        return (value,) if isinstance(value, str) else value

    @field_validator("optimizer", "schedule")
    @classmethod
    def _known_name(cls, value: object, info: ValidationInfo) -> object:
        names = _NAMES[str(info.field_name)]
        if isinstance(value, str) and value not in names:
            raise ValueError(f"should be one of {', '.join(map(repr, names))} (got {value!r})")
        return value

    def lr_factor(self, round: int, rounds: int | None) -> float:
        """What the schedule multiplies the learning rate by.

        A round that makes up for one that trained nothing counts as the last.
        """
        if self.schedule is None:
            return 1.0
        if rounds is None:
            raise ConfigError("a schedule needs the run's number of rounds")
        round = min(round, rounds)
        if isinstance(self.schedule, str):
            return _SCHEDULES[self.schedule]((round - 1) / rounds)
        factor = float(self.schedule(round))
        if not 0 <= factor < math.inf:
            raise ConfigError(f"schedule gave {factor} for round {round}, not a factor from 0 up")
        return factor
