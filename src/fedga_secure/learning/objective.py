"""Running a model on a batch, and judging its output."""

import copy
import logging
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fedga_secure.errors import DataError
from fedga_secure.learning import batches, calling, modes, tasks
from fedga_secure.learning.learner import Score, named_numbers
from fedga_secure.learning.tasks import Task

Loss = Callable[[Any, Any], Tensor]
Metric = Callable[[Any, Any], Any]
# How metrics fail on one class or no events. Any other exception is a mistake in the metric.
UNDEFINED = (ValueError, ArithmeticError, IndexError, RuntimeError)

log = logging.getLogger("fedga_secure")


class Step(NamedTuple):
    """What a model made of one batch."""

    loss: Tensor
    output: Any
    target: Any
    task: Task | None  # None where the meaning of the output is not certain


class AmbiguousShapes(DataError):
    """This batch can be read in two ways. One of another size may settle it."""


@dataclass
class Objective:
    """The user's loss and metric, or the defaults. Sites that share one are read alike."""

    loss: Loss | None = None
    metric: Metric | None = None
    class_weights: Tensor | None = None
    task: Task | None = None  # of the default loss; the first batch settles it
    _caller: calling.Caller = field(default_factory=calling.Caller, init=False)
    _moved: dict[torch.device, Loss] = field(default_factory=dict, init=False)
    _warned: bool = field(default=False, init=False)

    def step(self, model: nn.Module, batch: Any) -> Step:
        """Run the model on a batch, and compute the loss."""
        may_have_loss = self.loss is None and self.task is None
        output, target, given, loss = self._caller.call(model, batch, may_have_loss=may_have_loss)
        if loss is not None:
            task = None if given is None else tasks.of_own_loss(model, output, target)
            return Step(loss, output, target, task)
        if self.loss is not None:
            task = tasks.of_loss(self.loss, output, target)
            return Step(self.loss_for(model)(output, target), output, target, task)
        if given is None:
            raise DataError(
                "the samples have no target, and the model returns no loss. Pass loss=, which then "
                "gets the sample as its target; or put the target last in a tuple, or under the "
                "key 'label'; or let the model return its loss, in eval mode too"
            )
        task = self._settle(output, target)
        task.check(given)  # not the moved target: reading that would stall a GPU
        if self.class_weights is not None and isinstance(task, tasks.Classes):
            loss = task.loss(batches.widened(output), target, self.class_weights)
        else:
            loss = task.loss(batches.widened(output), target)
        return Step(loss, output, target, task)

    def loss_for(self, model: nn.Module) -> Loss:
        """Return the user's loss, with any tensors of its own on the model's device."""
        assert self.loss is not None
        if not isinstance(self.loss, nn.Module):
            return self.loss
        device = next(model.parameters()).device
        if all(each.device == device for each in (*self.loss.parameters(), *self.loss.buffers())):
            return self.loss
        if device not in self._moved:
            self._moved[device] = copy.deepcopy(self.loss).to(device)
        return self._moved[device]

    def _settle(self, output: Any, target: Any) -> Task:
        possible = tasks.readings(output, target)
        if self.task is None and len(possible) == 1:
            self.task = possible[0]
        if self.task and self.task in possible:
            return self.task
        found = f"outputs of {_described(output)} and targets of {_described(target)}"
        if not possible:
            raise DataError(
                f"there is no default loss for {found}. Class labels must be integers, "
                "and quantities floats in the outputs' shape; otherwise pass loss="
            )
        if self.task:
            raise DataError(f"{found} do not fit the other data, which hold {self.task.name}")
        raise AmbiguousShapes(f"with {found}, either of two axes may hold the classes; pass loss=")

    @torch.no_grad()
    def score(
        self, model: nn.Module, sized: Iterable[tuple[int, Any]], *, strict: bool = False
    ) -> Score:
        """Judge batches, each given with its size. Unless `strict`, a metric may be undefined."""
        total, sizes, outputs, targets, task = 0.0, [], [], [], None
        with modes.evaluating(model):
            for size, batch in sized:
                loss, output, target, task = self.step(model, batch)
                total += float(loss) * size
                sizes.append(size)
                if task and not self.metric:
                    output, target = task.decide(output, target)
                if task or self.metric:
                    outputs.append(batches.mapped(_for_metrics, output))
                    targets.append(batches.mapped(_for_metrics, target))
        mean = total / sum(sizes)
        if not self.metric and self.class_weights is not None:
            return Score(mean, tasks.balanced_accuracy(torch.cat(outputs), torch.cat(targets)))
        if not self.metric:
            return Score(mean, task.fitness(outputs, targets) if task else -mean)
        try:
            result = self.metric(batches.joined(outputs, sizes), batches.joined(targets, sizes))
        except UNDEFINED as error:
            if strict:
                raise
            self._warn_once(error)
            return Score(mean, math.nan)
        named = named_numbers(result, "metric")
        return Score(mean, next(iter(named.values())), named if isinstance(result, Mapping) else {})

    def _warn_once(self, error: Exception) -> None:
        if not self._warned:
            log.warning("The metric is undefined on some data: %s: %s", type(error).__name__, error)
        self._warned = True


def _for_metrics(tensor: Tensor) -> Tensor:
    return batches.widened(tensor.cpu())


def _described(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"{str(value.dtype).removeprefix('torch.')} {tuple(value.shape)}"
    return f"type {type(value).__name__}"
