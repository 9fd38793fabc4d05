"""One gradient for each sample, which no other sample can touch.

Opacus's hooks read them off a whole batch, and must trust that neither the model, the loss nor the
padding mixes its samples. Here the model only ever meets a batch of one: many at a time under
`torch.vmap` where it can, or else one after another.
"""

import logging
import math
import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap

from fedga_secure.arrays import Indices
from fedga_secure.disclosure.mechanism import Gradients
from fedga_secure.errors import RangeError
from fedga_secure.learning import batches
from fedga_secure.learning.generators import devices_of, seeded
from fedga_secure.learning.objective import Objective
from fedga_secure.learning.private.isolation import forgetting

_VALUES_AT_ONCE = 1 << 23

log = logging.getLogger("fedga_secure")


@dataclass(frozen=True)
class Source:
    """Where a private site's samples come from."""

    load: Callable[[Indices], Any]  # a batch of these rows
    is_rowwise: bool  # no row's part of a batch depends on the others, or on chance

    def alone(self, row: int) -> Any:
        """Return a batch of one. Random augmentation gets its own seed, whoever else was drawn."""
        with seeded(secrets.randbits(63)):
            return batches.mapped(lambda tensor: tensor, self.load(np.array([row])))

    def stacked(self, rows: Indices) -> Any:
        """Return batches of one, along a new first axis."""
        if self.is_rowwise:
            whole = self.load(rows)
        else:
            whole = batches.joined([self.alone(row) for row in rows], [1] * len(rows))
        return batches.mapped(lambda tensor: tensor[:, None], whole)


class PerSample(nn.Module):
    """Takes the weights as they are in `model` at each call, and runs a `stand_in` on copies."""

    def __init__(
        self, model: nn.Module, stand_in: nn.Module, objective: Objective, source: Source
    ) -> None:
        super().__init__()
        if task := objective.task:  # its check of the targets' values cannot run under vmap
            objective = replace(objective, loss=lambda y, t: task.loss(batches.widened(y), t))
        self.model, self._objective, self._source = stand_in, objective, source
        named = model.named_parameters("model")
        self._weights = {name: each.detach() for name, each in named if each.requires_grad}
        self._devices = devices_of(model)
        self._has_warned = False

    def forward(self, batch: Any) -> Tensor:
        """Return the loss on a batch."""
        return self._objective.step(self.model, batch).loss.sum()

    def of(self, rows: Indices, most: int, vectorised: bool) -> Iterator[Gradients]:
        """Yield these rows' gradients, in chunks of at `most` so many.

        A row that raises or gives a NaN is passed over, as either would tell of it. Dropout drops
        the same for all, or one person's presence would shift the others' masks.
        """
        seed = secrets.randbits(63)
        compute = self.together if vectorised else self.alone
        values = sum(weight.numel() for weight in self._weights.values())
        size = max(1, min(most, _VALUES_AT_ONCE // values)) if vectorised else 1
        waiting = [rows[start : start + size] for start in range(0, len(rows), size)]
        while waiting:
            part = waiting.pop()
            try:
                with seeded(seed, self._devices), forgetting(self.model, weights=False):
                    gradients = compute(part)
                if not math.isfinite(sum(each.sum() for each in gradients)):
                    raise RangeError("its gradient is not finite")
            except Exception as error:
                if len(part) > 1:
                    waiting += np.array_split(part, 2)
                else:
                    self._warn_once(error)
            else:
                yield gradients

    def together(self, rows: Indices) -> Gradients:
        """Return the rows' gradients, computed at once under vmap."""
        weights = {name: each.clone() for name, each in self._weights.items()}
        each = vmap(grad(self._loss), (None, 0), randomness="same")
        return list(each(weights, self._source.stacked(rows)).values())

    def alone(self, rows: Indices) -> Gradients:
        """Return the gradient of the one row in `rows`, by plain autograd."""
        weights = {name: each.clone().requires_grad_() for name, each in self._weights.items()}
        loss = self._loss(weights, self._source.alone(*rows))
        found = torch.autograd.grad(loss, [*weights.values()], materialize_grads=True)
        return [each.to_dense()[None] for each in found]

    def _loss(self, weights: dict[str, Tensor], batch: Any) -> Tensor:
        loss: Tensor = functional_call(self, weights, (batch,))
        return loss

    def _warn_once(self, error: Exception) -> None:
        if not self._has_warned:
            log.warning("A sample is passed over: %s: %s", type(error).__name__, error)
        self._has_warned = True
