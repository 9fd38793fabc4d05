"""Refusing a user's loss that would lose its meaning in a batch of one.

DP-SGD computes each sample's gradient alone. A loss that compares samples, as Cox's or a
contrastive one does, then teaches nothing, and class weights cancel or are clipped away.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fedga_secure.errors import ConfigError
from fedga_secure.learning import batches, modes
from fedga_secure.learning.objective import Loss, Objective
from fedga_secure.learning.private.gradients import Source

_COMPARED = 32  # samples whose gradients in a batch are compared with those alone
_SEARCHED = 256  # samples among which one must have a gradient
_TOLERANCE = 0.01
_CLASS_WEIGHTS: dict[Callable[..., Any], str] = {  # the argument that holds them
    functional.cross_entropy: "weight",
    functional.nll_loss: "weight",
    functional.binary_cross_entropy_with_logits: "pos_weight",
}


def check(model: nn.Module, objective: Objective, source: Source, rows: int) -> None:
    """Raise ConfigError if the loss is no mean over single samples, judging by the first rows."""
    with _RefusingClassWeights():
        objective.step(model, source.alone(0))
    searched = range(min(rows, _SEARCHED))
    if not any(_has_gradient(model, objective, source, row) for row in searched):
        raise _not_by_sample("no sample has a gradient on its own")
    if objective.loss and _differs_in_a_batch(model, objective, source, min(rows, _COMPARED)):
        raise _not_by_sample("a sample's gradient depends on the others in its batch")


def _not_by_sample(finding: str) -> ConfigError:
    return ConfigError(
        f"under privacy the loss meets one sample at a time, but with this loss {finding}. "
        "Use a plain mean over the samples, which neither compares nor weighs them"
    )


class _RefusingClassWeights(TorchFunctionMode):
    """Finds them even if the first samples are all of one class."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _CLASS_WEIGHTS and kwargs.get(_CLASS_WEIGHTS[func]) is not None:
            raise ConfigError(
                "under privacy each sample's gradient is taken alone and clipped, which undoes "
                "class weights. Leave them out, and lower the threshold to find a rare class"
            )
        return func(*args, **kwargs)


def _has_gradient(model: nn.Module, objective: Objective, source: Source, row: int) -> bool:
    trained = [each for each in model.parameters() if each.requires_grad]
    with suppress(Exception):  # training passes over such a sample too
        loss = objective.step(model, source.alone(row)).loss.sum()
        gradients = torch.autograd.grad(loss, trained, materialize_grads=True)
        size = sum(float(each.to_dense().abs().sum()) for each in gradients)
        return 0 < size < torch.inf
    return False


def _differs_in_a_batch(model: nn.Module, objective: Objective, source: Source, rows: int) -> bool:
    """Whether the loss pulls a sample's output in another way when others are beside it."""
    loss = objective.loss_for(model)
    try:
        with torch.no_grad(), modes.evaluating(model):
            _, output, target, _ = objective.step(model, source.load(np.arange(rows)))
        together = _pulls(loss, output, target, slice(0, rows))
        alone = torch.cat(
            [_pulls(loss, output, target, slice(row, row + 1)) for row in range(rows)]
        )
    except Exception:  # the samples make no batch, or its outputs are not one to a sample
        return False
    # A mean over tokens or pixels may weigh a sample by their number, and a mean over samples not.
    has_one_label = isinstance(target, Tensor) and target.numel() == rows
    if has_one_label or together.numel() == rows:
        together, alone = together.view(1, -1), alone.view(1, -1)
    scales = (together * alone).sum(1) / alone.square().sum(1).clamp(min=1e-300)
    unexplained = together - scales[:, None] * alone
    return bool(unexplained.norm() > _TOLERANCE * together.norm())


def _pulls(loss: Loss, output: Any, target: Any, rows: slice) -> Tensor:
    """The gradient of these rows' loss by their outputs, with one line for each row."""
    leaves = []

    def as_leaf(tensor: Tensor) -> Tensor:
        part = tensor[rows].clone()
        if part.is_floating_point():
            leaves.append(part.requires_grad_())
        return part

    value = loss(batches.mapped(as_leaf, output), batches.mapped(lambda t: t[rows], target))
    gradients = torch.autograd.grad(value.sum(), leaves, materialize_grads=True)
    count = rows.stop - rows.start
    return torch.cat([each.reshape(count, -1).cpu().double() for each in gradients], 1)
