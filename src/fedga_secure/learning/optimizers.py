"""The built-in optimisers, on torch's functional forms.

Constructing any `torch.optim` class imports the compiler stack, which takes longer than a small run
spends on training.
"""

from typing import Any

import torch
from torch import nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from fedga_secure.settings.training import Training


def optimizer_for(training: Training, parameters: list[nn.Parameter]) -> Any:
    """Return the optimiser that the settings name, or the one that their function makes."""
    if callable(training.optimizer):
        return training.optimizer(parameters)
    return _BuiltIn(training, parameters)


class _BuiltIn:
    def __init__(self, training: Training, parameters: list[nn.Parameter]) -> None:
        self._training, self._parameters = training, parameters
        self._group: dict[str, Any] = {"params": parameters, "lr": training.lr}
        self.param_groups = [self._group]  # as schedules and torch's GradScaler expect
        self._state: dict[nn.Parameter, Any] = {}

    @torch.no_grad()
    def step(self) -> None:
        used = [p for p in self._parameters if p.grad is not None]
        if self._training.optimizer == "sgd":
            self._sgd(used)
        else:
            self._adam([p for p in used if _can_fuse(p)], fused=True)
            self._adam([p for p in used if not _can_fuse(p)], fused=False)

    def zero_grad(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    def _sgd(self, parameters: list[Any]) -> None:
        momenta = [self._state.get(p) for p in parameters]
        sgd(
            parameters,
            [p.grad.to_dense() for p in parameters],
            momenta,
            lr=self._group["lr"],
            momentum=self._training.momentum,
            weight_decay=self._training.weight_decay,
            dampening=0,
            nesterov=False,
            maximize=False,
            foreach=False,
        )
        self._state.update(zip(parameters, momenta, strict=True))

    def _adam(self, parameters: list[Any], *, fused: bool) -> None:
        if not parameters:
            return
        for p in parameters:
            if p not in self._state:
                count = torch.zeros((), device=p.device if fused else "cpu", dtype=torch.float32)
                self._state[p] = torch.zeros_like(p), torch.zeros_like(p), count
        means, squares, counts = map(list, zip(*(self._state[p] for p in parameters), strict=True))
        gradients = [p.grad.to_dense() for p in parameters]
        adam(
            parameters,
            [each.contiguous() for each in gradients] if fused else gradients,
            means,
            squares,
            [],
            counts,
            lr=self._group["lr"],
            weight_decay=self._training.weight_decay,
            decoupled_weight_decay=self._training.optimizer == "adamw",
            beta1=0.9,
            beta2=0.999,
            eps=self._training.eps,
            amsgrad=False,
            maximize=False,
            foreach=False,
            fused=fused,
        )


def _can_fuse(parameter: nn.Parameter) -> bool:
    """The fused kernel walks through memory, whatever the strides say."""
    supported = parameter.device.type in ("cpu", "cuda") and parameter.is_floating_point()
    return supported and parameter.is_contiguous()
