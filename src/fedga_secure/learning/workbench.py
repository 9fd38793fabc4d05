"""Calling a learner: in the right mode, repeatably, and leaving nothing behind."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real

import torch
from torch import nn

from fedga_secure.learning import modes
from fedga_secure.learning.generators import devices_of, seed_for, seeded
from fedga_secure.learning.learner import Learner, Score, named_numbers
from fedga_secure.learning.restoring import structure_restored


class Workbench:
    """Make it while the model's layers are still in the modes that the user gave them."""

    def __init__(self, name: str, seed: int, learner: Learner, model: nn.Module) -> None:
        self._name, self._seed, self._learner, self._model = name, seed, learner, model
        self._resting = modes.resting_layers(model)

    def train(self, round: int) -> float | None:
        """The mean training loss, if the learner tells it."""
        with self._lent(round), modes.training(self._model, self._resting), torch.enable_grad():
            loss: object = self._learner.train(self._model, round)
        if isinstance(loss, torch.Tensor) and loss.numel() == 1:
            loss = loss.item()
        return float(loss) if isinstance(loss, Real) else None

    def score(self) -> Score:
        """Every candidate meets the same random numbers, so that luck does not pick one."""
        with self._lent("score"), modes.evaluating(self._model):
            loss, fitness, metrics = Score(*self._learner.score(self._model))
        return Score(
            float(loss), float(fitness), named_numbers(metrics, "score") if metrics else {}
        )

    @contextmanager
    def _lent(self, occasion: int | str) -> Iterator[None]:
        seed = seed_for(self._seed, occasion, self._name)
        with seeded(seed, devices_of(self._model)), structure_restored(self._model):
            yield
