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
    """The `Learner` for a dataset. `held_out` is for scoring, and `data` for training."""

    data: Samples
    held_out: Samples
    training: Training
    objective: Objective
    rounds: int | None = field(default=None, kw_only=True)  # of the run; a schedule needs it

    @property
    def samples(self) -> int:
        """The number of training samples."""
        return len(self.data)

    def train(self, model: nn.Module, round: int) -> float | None:
        """Train for one round, and return the mean loss."""
        return self.fit(model, self.batches(), round)

    def first_step(self, model: nn.Module) -> None:
        """Take a single step, as a dry run does."""
        self.fit(model, islice(self.batches(), 1), round=1)

    def score(self, model: nn.Module) -> Score:
        """Judge the model on the held-out samples."""
        return self.objective.score(model, self.held_out_batches())

    def held_out_batches(self) -> Iterator[tuple[int, Any]]:
        """Yield each batch with its size. Single samples may differ in size, so they stay apart."""
        size = self.training.batch_size
        return self.held_out.in_order(8 * size if size > 1 else 1)  # no gradients, so more fit

    def fit(self, model: nn.Module, batches: Iterable[Any], round: int) -> float | None:
        """Take one step on each batch with a new optimiser, and return the mean loss."""
        steps = GradientSteps(model, self.training, self.training.lr_factor(round, self.rounds))
        losses = []
        with modes.training(model, modes.layers_kept_in_eval(model)), torch.enable_grad():
            for batch in batches:
                with steps.precision():
                    loss = self.objective.step(model, batch).loss
                steps.step(loss)
                losses.append(loss.detach())
        return float(torch.stack(losses).float().mean()) if losses else None

    def batches(self) -> Iterator[Any]:
        """Yield one round's batches: whole `epochs` if they are set, or else `local_steps`."""
        epochs, size = self.training.epochs, self.training.batch_size
        passes = (self.data.epoch(size, whole_batches=not epochs) for _ in count())
        if epochs:
            return chain.from_iterable(islice(passes, epochs))
        return islice(chain.from_iterable(passes), self.training.local_steps)
