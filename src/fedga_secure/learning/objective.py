"""Running a model on a batch, and judging its output."""

import inspect
import logging
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fedga_secure.errors import DataError
from fedga_secure.learning import batches, modes, tasks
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
    _feed: "_Feed | None" = field(default=None, init=False)
    _warned: bool = field(default=False, init=False)

    def step(self, model: nn.Module, batch: Any) -> Step:
        """Run the model on a batch, and compute the loss."""
        inputs, given = batches.split(batch)
        inputs, target = batches.to_model(inputs, given, model)
        by_name = len(inputs) == 1 and isinstance(inputs[0], Mapping)
        if by_name and self.loss is None and computes_loss(model):
            output = model(**inputs[0], labels=target)
            logits = output["logits"]
            task = tasks.of_transformer(model.config, logits, target)
            return Step(output["loss"], logits, target, task)
        output = self._call_with_dict(model, inputs[0]) if by_name else model(*inputs)
        output = getattr(output, "logits", output)
        if self.loss is not None:
            task = tasks.of_loss(self.loss, output, target)
            return Step(self.loss(output, target), output, target, task)
        task = self._settle(output, target)
        task.check(given)  # not the moved target: reading that would stall a GPU
        if self.class_weights is not None and isinstance(task, tasks.Classes):
            loss = task.loss(batches.widened(output), target, self.class_weights)
        else:
            loss = task.loss(batches.widened(output), target)
        return Step(loss, output, target, task)

    def _call_with_dict(self, model: nn.Module, inputs: Mapping[str, Any]) -> Any:
        """A signature cannot tell `forward(x)` from `forward(batch)`, so the first batch does."""
        if self._feed:
            return self._feed(model, inputs)
        failures = []
        for feed in _feeds(model, inputs):
            try:
                output = feed(model, inputs)
            except Exception as error:
                failures.append(error)
            else:
                self._feed = feed
                return output
        raise DataError(
            f"forward{inspect.signature(model.forward)} failed on samples with the inputs "
            f"{', '.join(map(repr, inputs))}: {type(failures[0]).__name__}: {failures[0]}"
        ) from failures[0]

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


_Feed = Callable[[nn.Module, Mapping[str, Any]], Any]


def _feeds(model: nn.Module, inputs: Mapping[str, Any]) -> list[_Feed]:
    """The ways in which `forward` might take a dict of inputs, the likeliest first."""
    feeds: list[_Feed] = []
    if _takes(model, inputs):
        feeds.append(lambda model, inputs: model(**inputs))
    elif _takes(model, _tensors(inputs)):
        feeds.append(lambda model, inputs: model(**_tensors(inputs)))
    if len(_tensors(inputs)) == 1:
        feeds.append(lambda model, inputs: model(*_tensors(inputs).values()))
    return [*feeds, lambda model, inputs: model(inputs)]


def _tensors(inputs: Mapping[str, Any]) -> dict[str, Tensor]:
    """Without file names and the like."""
    return {name: value for name, value in inputs.items() if isinstance(value, Tensor)}


def _takes(model: nn.Module, inputs: Mapping[str, Any]) -> bool:
    try:
        inspect.signature(model.forward).bind(**inputs)
    except TypeError:
        return False
    return True


def computes_loss(model: nn.Module) -> bool:
    """Return whether the model computes its own loss from labels, as Hugging Face's do.

    A wrapper, such as PEFT's or torch.compile's, shows the config of the model inside it and
    passes all keywords on.
    """
    if (config := getattr(model, "config", None)) is None:
        return False
    parameters = inspect.signature(model.forward).parameters
    if "labels" in parameters:
        return True
    if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return False
    wrapped = (layer for layer in model.modules() if vars(layer).get("config") is config)
    return any("labels" in inspect.signature(layer.forward).parameters for layer in wrapped)


def _for_metrics(tensor: Tensor) -> Tensor:
    return batches.widened(tensor.cpu())


def _described(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"{str(value.dtype).removeprefix('torch.')} {tuple(value.shape)}"
    return f"type {type(value).__name__}"
