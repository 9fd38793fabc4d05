"""The default learner: local training on a dataset."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, count, islice
from typing import Any

import torch
from torch import nn

from fedga_secure.learning import modes
from fedga_secure.learning.learner import Score
from fedga_secure.learning.objective import Objective
from fedga_secure.learning.samples import Samples
from fedga_secure.learning.steps import GradientSteps
from fedga_secure.settings.training import Training


@dataclass(frozen=True)
class Trainer:
    data: Samples
    held_out: Samples
    training: Training
    objective: Objective
    rounds: int | None = field(default=None, kw_only=True)  # of the run; a schedule needs it

    @property
    def samples(self) -> int:
        return len(self.data)

    def train(self, model: nn.Module, round: int) -> float | None:
        return self._fit(model, self._batches(), round)

    def first_step(self, model: nn.Module) -> None:
        self._fit(model, islice(self._batches(), 1), round=1)

    def score(self, model: nn.Module) -> Score:
        return self.objective.score(model, self.held_out_batches())

    def held_out_batches(self) -> Iterator[tuple[int, Any]]:
        """Without gradients a larger batch fits. Single samples may differ in size, so stay so."""
        size = self.training.batch_size
        return self.held_out.in_order(8 * size if size > 1 else 1)

    def _fit(self, model: nn.Module, batches: Iterable[Any], round: int) -> float | None:
        steps = GradientSteps(model, self.training, self.training.lr_factor(round, self.rounds))
        losses = []
        with modes.training(model, modes.resting_layers(model)), torch.enable_grad():
            for batch in batches:
                with steps.precision():
                    loss = self.objective.step(model, batch).loss
                steps.step(loss)
                losses.append(loss.detach())
        return float(torch.stack(losses).float().mean()) if losses else None

    def _batches(self) -> Iterator[Any]:
        epochs, size = self.training.epochs, self.training.batch_size
        passes = (self.data.epoch(size, whole_batches=not epochs) for _ in count())
        if epochs:
            return chain.from_iterable(islice(passes, epochs))
        return islice(chain.from_iterable(passes), self.training.local_steps)
