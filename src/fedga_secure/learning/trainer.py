"""The default learner: local training on a dataset."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import nn

from fedga_secure.learning import modes
from fedga_secure.learning.caching import BatchCache
from fedga_secure.learning.learner import Score
from fedga_secure.learning.objective import Objective
from fedga_secure.learning.steps import GradientSteps
from fedga_secure.settings.training import Training


class Batched(Protocol):
    """A site's samples, in batches: a `Samples`, a `Loader` or a `Stream`."""

    def __len__(self) -> int:
        """Return the number of samples."""

    def for_round(self, training: Training) -> Iterator[Any]:
        """Yield one round's batches: whole `epochs` if they are set, or else `local_steps`."""

    def for_scoring(self, training: Training) -> Iterator[tuple[int, Any]]:
        """Yield the batches of one pass, each with its size."""

    def preview(self, training: Training, steps: int) -> Iterator[Any]:
        """Yield at most so many batches like those of a round, and leave the rounds as they are."""


@dataclass(frozen=True)
class Trainer:
    """The `Learner` for a dataset. `held_out` is for scoring, and `data` for training."""

    data: Batched
    held_out: Batched
    training: Training
    objective: Objective
    rounds: int | None = field(default=None, kw_only=True)  # of the run; a schedule needs it
    cache: BatchCache = field(default_factory=lambda: BatchCache(0), kw_only=True)  # of held_out

    @property
    def samples(self) -> int:
        """The number of training samples."""
        return len(self.data)

    def train(self, model: nn.Module, round: int) -> float | None:
        """Train for one round, and return the mean loss."""
        return self.fit(model, self.batches(), round)

    def score(self, model: nn.Module) -> Score:
        """Judge the model on the held-out samples."""
        return self.objective.score(model, self.held_out_batches())

    def held_out_batches(self) -> Iterator[tuple[int, Any]]:
        """Yield each held-out batch with its size."""
        if self.cache:
            return iter(self.cache)
        return self.cache.filling(self.held_out.for_scoring(self.training))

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
        return self.data.for_round(self.training)
