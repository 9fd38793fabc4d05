"""One round's gradient steps: mixed precision, the proximal term, clipping and the optimiser."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn

from fedga_secure.learning.optimizers import optimizer_for
from fedga_secure.settings.training import Training

_HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
# Torch starts at 2**16 and skips steps until the gradients fit, which would recur in every round.
_FP16_LOSS_SCALE = 2.0**10


class GradientSteps:
    """A new optimiser on the model's trainable parameters, at `lr_factor` times its rate."""

    def __init__(self, model: nn.Module, training: Training, lr_factor: float) -> None:
        model.zero_grad()
        self._training = training
        self._parameters = [p for p in model.parameters() if p.requires_grad]
        self._device = self._parameters[0].device.type
        self._optimizer = optimizer_for(training, self._parameters)
        if training.schedule:
            for group in self._optimizer.param_groups:
                group["lr"] = group["lr"] * lr_factor
        self._anchors = {p: p.detach().clone() for p in self._parameters if training.proximal}
        self._scaler = torch.GradScaler(
            self._device, _FP16_LOSS_SCALE, enabled=training.mixed_precision == "fp16"
        )

    def precision(self) -> AbstractContextManager[object]:
        """Return the context for the forward pass and the loss. Parameters keep their precision."""
        half = self._training.mixed_precision
        return torch.autocast(self._device, _HALF_TYPES[half]) if half else nullcontext()

    def step(self, loss: Tensor) -> None:
        """Compute the loss's gradient, and update the parameters."""
        self._scaler.scale(loss).backward()
        self._scaler.unscale_(self._optimizer)
        if self._training.proximal:
            self._pull_back(self._training.proximal)
        if self._training.max_grad_norm:
            self._clip(self._training.max_grad_norm)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()

    @torch.no_grad()
    def _pull_back(self, strength: float) -> None:
        """FedProx: the gradient of strength / 2 * |w - w0|^2, with w0 as the round began."""
        for parameter, anchor in self._anchors.items():
            if parameter.grad is not None:
                parameter.grad = parameter.grad.to_dense().add_(parameter - anchor, alpha=strength)

    def _clip(self, most: float) -> None:
        gradients = [p.grad for p in self._parameters if p.grad is not None]
        values = [each.coalesce().values() if each.is_sparse else each for each in gradients]
        factor = (most / nn.utils.get_total_norm(values)).clamp(max=1)
        for gradient in gradients:
            gradient.mul_(factor)
