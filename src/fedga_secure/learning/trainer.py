"""The default learner: local training on a dataset."""

from collections.abc import Iterator
from itertools import chain, count, islice
from typing import Any

import torch
from torch import nn

from fedga_secure.learning.objective import Objective
from fedga_secure.learning.optimizers import optimizer_for
from fedga_secure.learning.samples import Samples
from fedga_secure.protocol.learner import Score
from fedga_secure.settings.training import Training


class Trainer:
    def __init__(
        self, data: Samples, held_out: Samples, training: Training, objective: Objective
    ) -> None:
        self._data, self._held_out = data, held_out
        self._training, self._objective = training, objective

    @property
    def samples(self) -> int:
        return len(self._data)

    def train(self, model: nn.Module, round: int) -> None:
        optimizer = optimizer_for(
            self._training, [p for p in model.parameters() if p.requires_grad]
        )
        model.train().zero_grad()
        with torch.enable_grad():
            for batch in self._batches():
                self._objective.step(model, batch)[0].backward()
                optimizer.step()
                optimizer.zero_grad()

    def score(self, model: nn.Module) -> Score:
        return score(model, self._held_out, self._training, self._objective)

    def _batches(self) -> Iterator[Any]:
        epochs, size = self._training.epochs, self._training.batch_size
        passes = (self._data.epoch(size, whole_batches=not epochs) for _ in count())
        if epochs:
            return chain.from_iterable(islice(passes, epochs))
        return islice(chain.from_iterable(passes), self._training.local_steps)


def score(model: nn.Module, data: Samples, training: Training, objective: Objective) -> Score:
    """Without gradients, a larger batch fits into the same memory."""
    return objective.score(model, data.in_order(8 * training.batch_size))
