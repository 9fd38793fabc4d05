"""Running a model on a batch, and judging its output."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedga_secure.errors import DataError
from fedga_secure.protocol.learner import Score

Loss = Callable[[Any, Any], Tensor]
Metric = Callable[[Tensor, Tensor], Any]
_TARGET_KEYS = ("labels", "label", "target", "y")


@dataclass(frozen=True)
class Objective:
    """By default: cross-entropy and accuracy for integer targets, MSE and R2 for floats."""

    loss: Loss | None = None
    metric: Metric | None = None
    class_weights: Tensor | None = None

    def step(self, model: nn.Module, batch: Any) -> tuple[Tensor, Any, Any]:
        """The loss, the model's output and the target."""
        reference = next(p for p in model.parameters() if p.is_floating_point())
        if isinstance(batch, Mapping):
            key = next((key for key in _TARGET_KEYS if key in batch), None)
            if key is None:
                raise DataError(f"a dict batch needs one of the keys {', '.join(_TARGET_KEYS)}")
            inputs, target = [{name: x for name, x in batch.items() if name != key}], batch[key]
        elif isinstance(batch, list | tuple) and len(batch) >= 2:
            *inputs, target = batch
        else:
            raise DataError("each sample must be (x, y), or a dict")
        inputs, target = _moved(inputs, reference), _moved(target, reference, cast=False)
        if not isinstance(inputs[0], Mapping):
            output = model(*inputs)
        elif self.loss is None and _computes_loss(model):
            output = model(**inputs[0], labels=target)
            return output["loss"], output["logits"], target
        else:
            output = model(**inputs[0]) if _takes(model, inputs[0]) else model(inputs[0])
        output = getattr(output, "logits", output)
        return (self.loss or self._default_loss)(output, target), output, target

    def _default_loss(self, output: Tensor, target: Tensor) -> Tensor:
        output = output.to(torch.promote_types(output.dtype, torch.float32))
        if output.numel() == target.numel():
            binary = not target.is_floating_point()
            loss = functional.binary_cross_entropy_with_logits if binary else functional.mse_loss
            return loss(output, target.reshape(output.shape).to(output.dtype))
        if target.is_floating_point():
            raise DataError(
                f"float targets of shape {tuple(target.shape)} do not fit outputs of shape "
                f"{tuple(output.shape)}; class labels must be integers"
            )
        weights = None if self.class_weights is None else self.class_weights.to(output)
        return functional.cross_entropy(_by_class(output, target), target.flatten().long(), weights)

    @torch.no_grad()
    def score(self, model: nn.Module, batches: Iterable[Any]) -> Score:
        model.eval()
        total, count, outputs, targets = 0.0, 0, [], []
        for batch in batches:
            loss, output, target = self.step(model, batch)
            size = len(target) if isinstance(target, Tensor) else 1
            total, count = total + float(loss) * size, count + size
            pair = (output, target) if self.metric else self._decide(output, target)
            if pair:
                outputs.append(pair[0].cpu())
                targets.append(pair[1].cpu())
        if not outputs:
            return Score(total / count, -total / count)
        metric = self.metric or self._default_metric
        return Score(total / count, float(metric(torch.cat(outputs), torch.cat(targets))))

    def _decide(self, output: Any, target: Any) -> tuple[Tensor, Tensor] | None:
        """Predictions beside targets, if it is clear what they mean; else fitness is minus loss."""
        if not (isinstance(output, Tensor) and isinstance(target, Tensor)):
            return None
        if output.numel() != target.numel():
            tokens = output.ndim == 3  # a language model shifts its labels out of our sight
            if target.is_floating_point() or tokens or output.ndim < 2:
                return None
            return _by_class(output, target).argmax(1), target.flatten().long()
        if isinstance(self.loss, nn.BCELoss):
            return (output.flatten() > 0.5).long(), (target.flatten() > 0.5).long()
        if isinstance(self.loss, nn.BCEWithLogitsLoss) or not target.is_floating_point():
            return (output.flatten() > 0).long(), (target.flatten() > 0.5).long()
        return output.reshape(target.shape).double(), target.double()

    def _default_metric(self, predicted: Tensor, target: Tensor) -> Tensor:
        if target.is_floating_point():
            spread = (target - target.mean(0)).square().mean()
            return 1 - (predicted - target).square().mean() / (spread if spread > 1e-12 else 1)
        hits = (predicted == target).double()
        if self.class_weights is None:
            return hits[target >= 0].mean()
        return torch.stack([hits[target == label].mean() for label in target.unique()]).mean()


def _by_class(output: Tensor, target: Tensor) -> Tensor:
    """One row of class scores for each target, whether classes are the last axis or the second."""
    if output.ndim > 2 and output.shape[:-1] != target.shape:
        output = output.movedim(1, -1)
    return output.reshape(-1, output.shape[-1])


def _moved(value: Any, like: Tensor, *, cast: bool = True) -> Any:
    if isinstance(value, Tensor):
        return value.to(like if cast and value.is_floating_point() else like.device)
    if isinstance(value, Mapping):
        return {name: _moved(item, like, cast=cast) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_moved(item, like, cast=cast) for item in value]
    return value


def _computes_loss(model: nn.Module) -> bool:
    """Hugging Face models do, when given labels."""
    return hasattr(model, "config") and "labels" in inspect.signature(model.forward).parameters


def _takes(model: nn.Module, inputs: Mapping[str, Any]) -> bool:
    try:
        inspect.signature(model.forward).bind(**inputs)
    except TypeError:
        return False
    return True
