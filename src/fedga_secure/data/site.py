"""A learner on rows that can be scaled only once all sites have pooled their statistics."""

from collections.abc import Sequence
from fractions import Fraction

import torch
from torch import nn
from torch.utils.data import TensorDataset

from fedga_secure.config.data import Schema
from fedga_secure.config.file import Config
from fedga_secure.data import preprocessing
from fedga_secure.data.preprocessing import Preprocessing
from fedga_secure.data.rows import Rows
from fedga_secure.data.sources import random_for
from fedga_secure.errors import DataError
from fedga_secure.learning import splits
from fedga_secure.learning.objective import Objective
from fedga_secure.learning.samples import Samples
from fedga_secure.learning.trainer import Trainer
from fedga_secure.protocol.learner import Score
from fedga_secure.protocol.tallies import Sums, Tally

_ONE = 1 << 120  # in fixed point


class RowLearner:
    def __init__(self, name: str, rows: Rows, config: Config, schema: Schema) -> None:
        self._rows, self._config, self._schema = rows, config, schema
        random = random_for(config.seed, "holdout", name)
        try:
            self._parts = splits.hold_out(rows.y, config.training.holdout, random, rows.groups)
        except DataError as error:
            raise DataError(f"{name}: {error}") from None
        self.samples = len(self._parts[0])
        self.preprocessing: Preprocessing | None = None

    def tally(self, pooled: Sequence[Sums]) -> Tally | None:
        if pooled:
            return None
        return Tally([round(n * _ONE) for n in preprocessing.tally(self._schema, self._rows)], 280)

    def prepare(self, pooled: Sequence[Sums]) -> None:
        sums = [Fraction(number, _ONE) for number in pooled[0]]
        self.preprocessing = scaling = Preprocessing.from_sums(self._config, self._schema, sums)
        dataset = TensorDataset(scaling.inputs(self._rows.x), scaling.targets(self._rows.y))
        data, held_out = (Samples(dataset, rows=torch.from_numpy(part)) for part in self._parts)
        weights = torch.tensor(scaling.class_weights) if scaling.class_weights else None
        objective = Objective(class_weights=weights)
        self._trainer = Trainer(data, held_out, self._config.training, objective)

    def train(self, model: nn.Module, round: int) -> None:
        self._trainer.train(model, round)

    def score(self, model: nn.Module) -> Score:
        return self._trainer.score(model)
