"""Undoing what a learner does to a module besides changing its values.

The sites of a local run share one module, and the genome holds on to its tensors. So hooks must
not reach the next site, and new values must end up in the original tensors.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from fedga_secure.errors import ConfigError

_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
_PARTS = ("_parameters", "_buffers", "_modules")
_TENSOR_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")


@contextmanager
def structure_restored(model: nn.Module) -> Iterator[None]:
    """Afterwards, remove new hooks and gradients, and put the original tensors back in place.

    They get their successors' values. Raises ConfigError if a parameter was removed or reshaped.
    """
    layers = [_Layer(layer) for layer in model.modules()]
    parameters = {name: _Parameter(p) for name, p in model.named_parameters()}
    buffers = dict(model.named_buffers())
    try:
        yield
    finally:
        new_parameters = dict(model.named_parameters(remove_duplicate=False))
        new_buffers = dict(model.named_buffers(remove_duplicate=False))
        hooked = any(layer.has_new_hooks() for layer in layers)
        for layer in layers:
            layer.restore(drop_new_attributes=hooked)
        for name, buffer in buffers.items():
            _take_over(buffer, new_buffers.get(name))
        lost = [n for n, kept in parameters.items() if not kept.restore(new_parameters.get(n))]
    if lost:
        raise ConfigError(
            f"the learner removed or reshaped the parameter {lost[0]!r}; "
            "change the model's structure before the run"
        )


class _Layer:
    def __init__(self, layer: nn.Module) -> None:
        self._state = vars(layer)
        self._attributes = set(self._state)
        # A scripted module's parts are no dicts, and cannot be replaced either.
        tables = (name for name in _HOOKS + _PARTS if isinstance(self._state.get(name), dict))
        self._tables = {name: self._state[name].copy() for name in tables}

    def has_new_hooks(self) -> bool:
        return any(self._state[name].keys() - self._tables[name].keys() for name in _HOOKS)

    def restore(self, drop_new_attributes: bool) -> None:
        """A library that adds hooks notes that on the module, and would not add them again."""
        for name, table in self._tables.items():
            self._state[name].clear()
            self._state[name].update(table)
        if drop_new_attributes:
            for name in self._state.keys() - self._attributes:
                del self._state[name]


class _Parameter:
    def __init__(self, parameter: nn.Parameter) -> None:
        self._parameter, self._trainable = parameter, parameter.requires_grad
        self._shape, self._place = parameter.shape, (parameter.device, parameter.dtype)
        self._hooks = {name: set(self._table(name)) for name in _TENSOR_HOOKS}

    def _table(self, name: str) -> dict[int, Any]:
        return getattr(self._parameter, name) or {}

    def restore(self, successor: Tensor | None) -> bool:
        parameter = self._parameter
        parameter.grad, parameter.requires_grad = None, self._trainable
        for name, known in self._hooks.items():
            for key in self._table(name).keys() - known:
                del self._table(name)[key]
        if (parameter.device, parameter.dtype) != self._place:
            parameter.data = parameter.data.to(*self._place)
        return parameter.shape == self._shape and _take_over(parameter, successor)


@torch.no_grad()
def _take_over(original: Tensor, successor: Tensor | None) -> bool:
    """Copy the values of a tensor that was put in another's place, if they fit."""
    if successor is None or successor.shape != original.shape:
        return False
    if successor is not original:
        original.copy_(successor)
    return True
