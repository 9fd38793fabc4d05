"""A forward pass may write to its model, as a running maximum does. None of that may last."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn

from fedga_secure.learning import models

_OWN = {*vars(nn.Module())} - {"_parameters", "_buffers"}  # what every module has


def stand_in(model: nn.Module) -> nn.Module:
    """Return a copy for the data to meet, in place of the model that is uploaded or stored."""
    return models.clone(model, share_frozen=True)


@contextmanager
def forgetting(model: nn.Module, *, weights: bool = True) -> Iterator[None]:
    """Within, layers have copies of their tensors and containers, so no sample meets another.

    Trained `weights` may be left out by a caller that swaps in copies of its own.
    """
    copies: dict[int, Tensor] = {}

    def copied(value: Any) -> Any:
        if isinstance(value, Tensor):
            is_left = (value.requires_grad and not weights) or models.is_shared(value)
            if not (is_left or id(value) in copies):
                copies[id(value)] = value.clone()
            return copies.get(id(value), value)
        if type(value) is dict:
            return {name: copied(item) for name, item in value.items()}
        return type(value)(map(copied, value)) if type(value) in (list, set) else value

    states = [(vars(layer), dict(vars(layer))) for layer in model.modules()]
    for state, before in states:
        state.update({name: copied(value) for name, value in before.items() if name not in _OWN})
    try:
        yield
    finally:
        for state, before in states:
            state.clear()
            state.update(before)
