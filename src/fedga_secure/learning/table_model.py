"""The built-in model for tables, and the training settings that suit it.

Its shape follows from the columns alone, because sites compare shapes before they pool anything.
The data's size steers the training instead: on a small table, weight decay leaves little but the
linear path.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

from fedga_secure.learning.models import Perceptron
from fedga_secure.settings.training import Training

MISSING = -1.0  # in place of a rank
HOLDOUT = 0.1
_WAVES = 32
_LINEAR_GAIN = 3.0  # so the linear path learns faster, and decays less, than the hidden one


class TableModel(nn.Module):
    """The sum of a linear model and a network over a few learnt features of each column."""

    def __init__(
        self, numbers: int, codes: Sequence[int], hidden: Sequence[int], outputs: int
    ) -> None:
        super().__init__()
        self._codes = tuple(accumulate(codes, initial=0))[:-1]  # where each column's codes start
        self.linear = _Linear(numbers, sum(codes), outputs)
        self.network = _Network(numbers, codes, hidden, outputs) if hidden else None

    def forward(self, values: Tensor, ranks: Tensor, codes: Tensor) -> Tensor:
        """`values` are standardised, and zero where missing; `ranks` are 0 to 1, or MISSING."""
        missing = (ranks < 0).to(values.dtype)
        codes = codes + codes.new_tensor(self._codes)
        output: Tensor = _LINEAR_GAIN * self.linear(values, missing, codes)
        return output + self.network(values, missing, ranks, codes) if self.network else output


class _Linear(nn.Module):
    def __init__(self, numbers: int, codes: int, outputs: int) -> None:
        super().__init__()
        self.numbers = _zeroed(nn.Linear(2 * numbers, outputs)) if numbers else None
        self.codes = _zeroed(nn.Embedding(codes, outputs)) if codes else None

    def forward(self, values: Tensor, missing: Tensor, codes: Tensor) -> Any:
        of_numbers = self.numbers(torch.cat([values, missing], 1)) if self.numbers else 0
        return of_numbers + (self.codes(codes).sum(1) if self.codes else 0)


class _Network(nn.Module):
    def __init__(
        self, numbers: int, codes: Sequence[int], hidden: Sequence[int], outputs: int
    ) -> None:
        super().__init__()
        columns = numbers + len(codes)
        width = 4 if columns <= 48 else 2 if columns <= 256 else 1  # features of each column
        self.curves = _Curves(numbers, width) if numbers else None
        self.codes = _zeroed(nn.Embedding(sum(codes), width)) if codes else None
        self.layers = Perceptron([columns * width, *hidden, outputs])
        *_, last_weights, _ = self.layers.parameters()
        last_weights.detach().mul_(0.1)  # so that training starts from the linear model

    def forward(self, values: Tensor, missing: Tensor, ranks: Tensor, codes: Tensor) -> Any:
        features = [self.curves(values, missing, ranks)] if self.curves else []
        features += [self.codes(codes).flatten(1)] if self.codes else []
        return self.layers(torch.cat(features, 1))


class _Curves(nn.Module):
    """Learnt functions of each number: a straight line, plus cosines of its rank.

    Faster waves are fainter, so a sharp bend takes more evidence than a gentle one.
    """

    def __init__(self, numbers: int, width: int) -> None:
        super().__init__()
        terms = 2 + _WAVES
        self.mix = _zeroed(nn.Conv1d(numbers * terms, numbers * width, 1, groups=numbers))
        nn.init.uniform_(self.mix.weight[:, 0], -1, 1)
        nn.init.uniform_(self.mix.weight[:, 2:], -0.3, 0.3)

    def forward(self, values: Tensor, missing: Tensor, ranks: Tensor) -> Any:
        values, missing, ranks = values[..., None], missing[..., None], ranks[..., None]
        speeds = torch.arange(1, _WAVES + 1).to(ranks)
        waves = torch.cos(torch.pi * ranks * speeds) * ((1 - missing) / speeds)
        terms = torch.cat([values, missing, waves], 2)
        return self.mix(terms.view(len(terms), -1, 1)).flatten(1)


def _zeroed(layer: nn.Linear | nn.Embedding | nn.Conv1d) -> Any:
    """A code or a gap that training never met then has no effect."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def training_for(rows: int, given: Training) -> Training:
    """The settings for so many rows over all sites, except where the user has set them."""
    large = rows > 4000
    suited: dict[str, Any] = {
        "batch_size": 128 if large else 32,
        "local_steps": 40 if large else 10,
        "weight_decay": min(6 / rows, 0.05),
    }
    if "lr" not in given.model_fields_set:
        suited |= {"lr": 0.005, "schedule": "linear"}
    unset = {name: value for name, value in suited.items() if name not in given.model_fields_set}
    return given.changed(**unset)
