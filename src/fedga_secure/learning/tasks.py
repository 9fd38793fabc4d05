"""What a model's outputs and targets mean, where that is certain: the default loss and fitness."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import mul
from statistics import fmean
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedga_secure.errors import DataError

IGNORED = -100  # the class label that torch and Hugging Face leave out


# Every candidate is scored at every site, and scikit-learn's input checks would take longer than a
# small model's forward passes. Tests hold these to its results.
def accuracy(predicted: Tensor, actual: Tensor) -> float:
    """Return the share of labels that are right."""
    return float((predicted == actual).double().mean())


def balanced_accuracy(predicted: Tensor, actual: Tensor) -> float:
    """Return the mean of each class's recall."""
    return fmean(accuracy(predicted[actual == label], label) for label in actual.unique())


def r2(predicted: Tensor, actual: Tensor) -> float:
    """Return the share of variance explained, or NaN if the actual values are all the same."""
    if (actual == actual[0]).all():
        return math.nan
    return float(1 - (predicted - actual).square().sum() / (actual - actual.mean(0)).square().sum())


@dataclass(frozen=True)
class Numbers:
    """Regression: one output for each floating target."""

    name = "numbers"

    def check(self, target: Tensor) -> None:
        """Raise DataError for a target that this task cannot have."""
        if not target.isfinite().all():
            raise DataError("some targets are NaN or infinite; leave them out, or pass loss=")

    def loss(self, output: Tensor, target: Tensor) -> Tensor:
        """Return the default loss, as a mean over the batch."""
        return functional.mse_loss(output, target.reshape(output.shape).to(output.dtype))

    def decide(self, output: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """Return both in columns: a table's have their own means, sequences and images one."""
        shape = target.shape if target.ndim == 2 else (-1, 1)
        return output.reshape(shape), target.reshape(shape)

    def fitness(self, predicted: Sequence[Tensor], actual: Sequence[Tensor]) -> float:
        """Return R2 over all batches."""
        ragged = len({part.shape[1] for part in actual}) > 1
        guess, truth = (
            torch.cat([part.flatten() if ragged else part for part in parts]).double()
            for parts in (predicted, actual)
        )
        return r2(guess, truth)


class _Labels:
    def fitness(self, predicted: Sequence[Tensor], actual: Sequence[Tensor]) -> float:
        """Return the accuracy over all batches."""
        return accuracy(torch.cat([*predicted]), torch.cat([*actual]))


@dataclass(frozen=True)
class Flags(_Labels):
    """One output for each yes-or-no target."""

    threshold: float = 0.0  # for logits
    name = "0/1 labels"

    def check(self, target: Tensor) -> None:
        """Raise DataError for a target that this task cannot have."""
        if len(others := target[(target != 0) & (target != 1)]):
            raise DataError(
                f"an integer target with one output must be 0 or 1, but one is {int(others[0])}. "
                "Give quantities as floats, give each class an output, or pass loss="
            )

    def loss(self, output: Tensor, target: Tensor) -> Tensor:
        """Return the default loss, as a mean over the batch."""
        flags = target.reshape(output.shape).to(output.dtype)
        return functional.binary_cross_entropy_with_logits(output, flags)

    def decide(self, output: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """Return the predicted and the actual labels, as `fitness` takes them."""
        return output.flatten() > self.threshold, target.flatten() > 0.5


@dataclass(frozen=True)
class Classes(_Labels):
    """One of `count` classes for each target, with their logits along `axis`."""

    count: int
    axis: int = -1
    ignored: int = IGNORED
    name = "class labels"

    def check(self, target: Tensor) -> None:
        """Raise DataError for a target that this task cannot have."""
        labels = target.long()
        low, high = labels.aminmax()
        if int(low) >= 0 and int(high) < self.count:
            return
        if len(others := labels[((labels < 0) | (labels >= self.count)) & (labels != IGNORED)]):
            raise DataError(
                f"the model has {self.count} outputs, so class labels must be 0 to "
                f"{self.count - 1} (or {IGNORED}, to be ignored), but one is {int(others[0])}"
            )

    def loss(self, output: Tensor, target: Tensor, weights: Tensor | None = None) -> Tensor:
        """Return the default loss, as a mean over the batch."""
        scores, labels = self._rows(output), target.flatten().long()
        if weights is not None:
            return functional.cross_entropy(scores, labels, weights.to(scores))
        counted = (labels != IGNORED).sum().clamp(min=1)  # torch's mean of no labels is NaN
        return functional.cross_entropy(scores, labels, reduction="sum") / counted

    def decide(self, output: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """Return the predicted and the actual labels, as `fitness` takes them."""
        labels = target.flatten().long()
        counted = labels != self.ignored
        return self._rows(output).argmax(1)[counted], labels[counted]

    def _rows(self, output: Tensor) -> Tensor:
        return output.movedim(self.axis, -1).reshape(-1, self.count)


Task = Numbers | Flags | Classes


def readings(output: Any, target: Any) -> list[Task]:
    """Return every task that the types and shapes allow. The targets' values play no part."""
    if not (_is_real(output) and _is_real(target)):
        return []
    if _same_cells(output.shape, target.shape):
        return [Numbers() if target.is_floating_point() else Flags()]
    if target.is_floating_point() or not output.ndim:
        return []
    axes = (-1, 1) if output.ndim > 2 else (-1,)
    return [
        Classes(output.shape[axis], axis)
        for axis in axes
        if _same_cells(output.select(axis, 0).shape, target.shape)
    ]


def of_loss(loss: Any, output: Any, target: Any) -> Task | None:
    """Return the task that one of torch's own losses stands for, and None for any other."""
    if not (_is_real(output) and _is_real(target)):
        return None
    kind = type(loss) if isinstance(loss, nn.Module) else loss
    if kind in _CLASS_LOSSES and not target.is_floating_point() and output.ndim > 1:
        return Classes(output.shape[1], 1, getattr(loss, "ignore_index", IGNORED))
    task = next((task for losses, task in _CELL_LOSSES if kind in losses), None)
    if task and target.numel() > 1 and output.shape != target.shape:
        raise DataError(
            f"the loss would broadcast outputs of shape {tuple(output.shape)} against targets of "
            f"shape {tuple(target.shape)}; give them one shape"
        )
    return task if output.numel() == target.numel() else None


def of_own_loss(model: nn.Module, logits: Any, target: Any) -> Task | None:
    """Return the task of a model with its own loss if it has one label to a sample, or None.

    A language model shifts its labels out of our sight.
    """
    found = readings(logits, target)
    if not found or logits.ndim != 2:
        return None
    if getattr(getattr(model, "config", None), "problem_type", None) == "regression":
        return Numbers()
    return found[0] if isinstance(found[0], Classes) else None


_CLASS_LOSSES = (nn.CrossEntropyLoss, functional.cross_entropy, nn.NLLLoss, functional.nll_loss)
_CELL_LOSSES: tuple[tuple[tuple[Any, ...], Task], ...] = (
    ((nn.BCEWithLogitsLoss, functional.binary_cross_entropy_with_logits), Flags()),
    ((nn.BCELoss, functional.binary_cross_entropy), Flags(threshold=0.5)),
    ((nn.MSELoss, functional.mse_loss, nn.L1Loss, functional.l1_loss), Numbers()),
    ((nn.HuberLoss, functional.huber_loss, nn.SmoothL1Loss, functional.smooth_l1_loss), Numbers()),
)


def _is_real(value: Any) -> bool:
    return isinstance(value, Tensor) and not value.is_complex()


def _same_cells(one: Sequence[int], other: Sequence[int]) -> bool:
    """Whether one shape is the other with axes merged, so that reshaping pairs the right values."""
    ours, theirs = ({1, *accumulate(shape, mul)} for shape in (one, other))
    return math.prod(one) == math.prod(other) and (ours <= theirs or theirs <= ours)
