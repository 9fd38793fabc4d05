"""Calling a learner: in the right mode, repeatably, and leaving nothing behind."""

import hashlib

import torch
from torch import nn

from fedga_secure.protocol.learner import Learner, Score


class Workbench:
    def __init__(self, name: str, seed: int, learner: Learner, model: nn.Module) -> None:
        self._name, self._seed, self._learner, self._model = name, seed, learner, model

    def train(self, round: int) -> None:
        seed = hashlib.sha256(f"{self._seed} {round} {self._name}".encode()).digest()[:7]
        # Seeding every kind of device takes milliseconds, so only if the model is on one.
        on_cpu = all(parameter.is_cpu for parameter in self._model.parameters())
        (torch.default_generator if on_cpu else torch).manual_seed(int.from_bytes(seed))
        self._learner.train(self._model.train(), round)

    def score(self) -> Score:
        loss, fitness = self._learner.score(self._model.eval())
        return Score(float(loss), float(fitness))
