"""How a participant trains."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field, PlainSerializer, field_validator

from fedga_secure.records import Section

Factory = Annotated[
    Callable[..., Any], PlainSerializer(lambda f: getattr(f, "__qualname__", type(f).__name__))
]


class Training(Section):
    """A participant's local training in one round. The optimiser starts afresh each round."""

    optimizer: str | Factory = "adam"
    lr: float = Field(0.001, gt=0)
    momentum: float = Field(0.0, ge=0, lt=1)
    weight_decay: float = Field(0.0, ge=0)
    batch_size: int = Field(32, ge=1)
    local_steps: int = Field(20, ge=0)
    epochs: int | None = Field(None, ge=1)
    holdout: float = Field(0.2, gt=0, lt=1)

    @field_validator("optimizer")
    @classmethod
    def _known_optimizer(cls, value: object) -> object:
        if isinstance(value, str) and value not in ("adam", "adamw", "sgd"):
            raise ValueError(f"should be 'adam', 'adamw' or 'sgd' (got {value!r})")
        return value
