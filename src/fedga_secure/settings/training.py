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
    """How each site trains in one round. The optimiser starts afresh in every round.

    The built-in table model, and `Privacy`, choose their own values for some that are left out.

    Args:
        optimizer: "adam", "adamw", "sgd", or a function from the parameters to an optimiser.
        lr: The learning rate.
        momentum: SGD's momentum.
        eps: What Adam adds to its denominator.
        weight_decay: The penalty on the weights' size.
        batch_size: The samples in one step. A `DataLoader` keeps its own.
        local_steps: The steps in one round.
        epochs: Whole passes over the data in one round, in place of `local_steps`.
        holdout: The share of a site's samples on which it scores the candidates.
        schedule: "cosine", "linear", or a function from the round to a factor on `lr`.
        proximal: FedProx's mu, which pulls towards the model that the round began with.
        max_grad_norm: The length to which each step's gradient is clipped.
        mixed_precision: "bf16" or "fp16", for the forward pass.
        local: Patterns for the tensors, layers or classes of layer that a site never uploads.

    Example:
        fedga.train(model, sites, training=fedga.Training(optimizer="sgd", lr=0.1, epochs=1))
    """

    optimizer: str | Function = "adam"
    lr: float = Field(0.001, gt=0)
    momentum: float = Field(0.0, ge=0, lt=1)
    eps: float = Field(1e-8, gt=0)
    weight_decay: float = Field(0.0, ge=0)
    batch_size: int = Field(32, ge=1)
    local_steps: int = Field(20, ge=0)
    epochs: int | None = Field(None, ge=1)
    holdout: float = Field(0.2, gt=0, lt=1)
    schedule: str | Function | None = None
    proximal: float | None = Field(None, ge=0)
    max_grad_norm: float | None = Field(None, gt=0)
    mixed_precision: Literal["bf16", "fp16"] | None = None
    local: tuple[str, ...] | None = None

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
        """Return what the schedule multiplies the learning rate by in this round.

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
