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
    if callable(training.optimizer):
        return training.optimizer(parameters)
    return _BuiltIn(training, parameters)


class _BuiltIn:
    def __init__(self, training: Training, parameters: list[nn.Parameter]) -> None:
        self._training, self._parameters = training, parameters
        self._state: dict[nn.Parameter, Any] = {}

    @torch.no_grad()
    def step(self) -> None:
        training = self._training
        used = [p for p in self._parameters if p.grad is not None]
        common: dict[str, Any] = {
            "lr": training.lr,
            "weight_decay": training.weight_decay,
            "maximize": False,
        }
        tensors: Any = used
        gradients: Any = [p.grad for p in used]
        if training.optimizer == "sgd":
            buffers = [self._state.get(p) for p in used]
            sgd(
                tensors,
                gradients,
                buffers,
                momentum=training.momentum,
                dampening=0,
                nesterov=False,
                foreach=False,
                **common,
            )
            self._state.update(zip(used, buffers, strict=True))
            return
        for p in used:
            if p not in self._state:
                self._state[p] = (
                    torch.zeros_like(p),
                    torch.zeros_like(p),
                    torch.zeros((), device=p.device),
                )
        means, squares, steps = map(list, zip(*(self._state[p] for p in used), strict=True))
        common |= {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False}
        common |= {"fused": not any(p.is_complex() for p in used)}
        adam(
            tensors,
            gradients,
            means,
            squares,
            [],
            steps,
            decoupled_weight_decay=training.optimizer == "adamw",
            **common,
        )

    def zero_grad(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None
