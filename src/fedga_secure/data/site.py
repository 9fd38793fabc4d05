"""A learner on rows that can be scaled only once all sites have pooled their statistics."""

import logging
import math
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from fedga_secure.analyses.metrics.concordance import pairs
from fedga_secure.analyses.metrics.judge import Evidence, judge
from fedga_secure.analyses.metrics.results import Task
from fedga_secure.analyses.tallies import Sums, Tally, advance
from fedga_secure.config.file import Config
from fedga_secure.data.census import Census
from fedga_secure.data.evidence import Predictor, task_of
from fedga_secure.data.preprocessing import Design, Preprocessing
from fedga_secure.data.rows import Rows
from fedga_secure.data.scales import Scale
from fedga_secure.data.sources import random_for
from fedga_secure.errors import DataError
from fedga_secure.learning import splits, survival, table_model
from fedga_secure.learning.learner import Score
from fedga_secure.learning.objective import Objective
from fedga_secure.learning.samples import Samples
from fedga_secure.learning.trainer import Trainer

log = logging.getLogger("fedga_secure")


def _c_index(risks: Tensor, target: Tensor) -> float:
    right, known = pairs(target[:, 0].numpy(), target[:, 1].bool().numpy(), risks.flatten().numpy())
    return float(right.sum() / known.sum()) if known.any() else math.nan


class RowLearner:
    """Given a whole `Preprocessing` as its design, it keeps that and pools nothing."""

    def __init__(
        self, name: str, rows: Rows, test: Rows | None, config: Config, design: Design
    ) -> None:
        self.name, self.test = name, test
        self._rows, self._config, self._design = rows, config, design
        self._stored = design if isinstance(design, Preprocessing) else None
        self._objective = Objective() if rows.events is None else survival.objective(_c_index)
        # A user's model, and one from before settings followed the size, keep the general ones.
        self._suited = not design.model.factory and not (self._stored and not self._stored.rows)
        holdout = config.training.holdout
        if self._suited and "holdout" not in config.training.model_fields_set:
            holdout = table_model.HOLDOUT
        random = random_for(config.seed, "holdout", name)
        try:
            self._kept, self._held = splits.hold_out(rows.strata, holdout, random, rows.groups)
        except DataError as error:
            raise DataError(f"{name}: {error}") from None
        self.samples = len(self._kept)
        balanced = config.data.class_weights == "balanced" and bool(design.columns.classes)
        self._census = Census(rows, design.columns, balanced, config.seed)
        self.preprocessing: Preprocessing | None = None
        self._evidence: Evidence | None = None
        if self._stored:
            self._adopt(self._stored)

    @property
    def training(self) -> Rows:
        return self._rows.take(self._kept)

    @property
    def held_out(self) -> Rows:
        return self._rows.take(self._held)

    def afresh(self) -> Self:
        """The same site before any pooling."""
        design = self._stored.model_copy() if self._stored else self._design
        return type(self)(self.name, self._rows, self.test, self._config, design)

    def alone(self) -> Self:
        """Return the site for a run by itself, in which it has nobody to withhold anything from."""
        config = self._config.changed(min_people=1)
        return type(self)(self.name, self._rows, self.test, config, self._design.model_copy())

    def tally(self, pooled: Sequence[Sums]) -> Tally | None:
        return None if self._stored else self._census.tally(pooled)

    def prepare(self, pooled: Sequence[Sums]) -> None:
        if not self._stored:
            totals = self._census.totals(pooled)
            self._adopt(Preprocessing.from_totals(self._config, self._design, totals))
            if self._design.columns.task == "regression":
                self._compare(self._config.data.target or "y", totals.target, -1)

    def train(self, model: nn.Module, round: int) -> float | None:
        return self._trainer.train(model, round)

    def score(self, model: nn.Module) -> Score:
        return self._judge.score(model, self._trainer.held_out_batches())

    def evaluate(self, model: nn.Module, pooled: Sequence[Sums]) -> Tally | None:
        """Everything that leaves this site about its test and held-out rows passes here."""
        if not (pooled and self._evidence):
            self._evidence = self.evidence(model)
        step = advance(judge(self.task, self._evidence), pooled)
        return step if isinstance(step, Tally) else None

    @property
    def task(self) -> Task:
        """As agreed, and so without a threshold unless the settings give one."""
        assert self.preprocessing
        return task_of(self.preprocessing, self._config.model.threshold)

    def evidence(self, model: nn.Module) -> Evidence:
        assert self.preprocessing
        test = self.test or self._rows.take(self._held[:0])
        return Predictor(self.preprocessing, model).evidence(self.task, test, self.held_out)

    def _adopt(self, scaling: Preprocessing) -> None:
        self.preprocessing = scaling
        rows, targets = self._rows, scaling.targets(self._rows)

        def batch(numbers: list[int]) -> list[Tensor]:
            at = np.array(numbers)
            return [*scaling.inputs(rows, at), targets[at]]

        data, held_out = (
            Samples(range(len(rows)), batch, torch.from_numpy(part))
            for part in (self._kept, self._held)
        )
        training = self._config.training
        if self._suited and scaling.rows:
            training = table_model.training_for(scaling.rows, training)
        if scaling.class_weights:
            self._objective.class_weights = torch.tensor(scaling.class_weights)
        self._trainer = Trainer(
            data, held_out, training, self._objective, rounds=self._config.rounds
        )
        is_usual = self._suited and scaling.columns.classes and not scaling.class_weights
        self._judge = table_model.judge_of_classes() if is_usual else self._objective
        for at, name in enumerate(scaling.columns.numbers):
            self._compare(name, scaling.scales[at], at)

    def _compare(self, name: str, pooled: Scale, column: int) -> None:
        if mismatch := pooled.mismatch(self._census.columns[column]):
            log.warning("%s: %r %s. Check its unit and its codes.", self.name, name, mismatch)
