"""From a trained model and labelled rows to what an evaluation needs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import nn

from fedga_secure.analyses.metrics.importance import Shuffled, shuffle
from fedga_secure.analyses.metrics.judge import Evidence
from fedga_secure.analyses.metrics.predictions import Predictions
from fedga_secure.analyses.metrics.results import Kind, Task
from fedga_secure.arrays import Floats
from fedga_secure.data.preprocessing import Preprocessing
from fedga_secure.data.rows import Rows


def task_of(scaling: Preprocessing, threshold: float | None) -> Task:
    classes = scaling.columns.classes
    kind: Kind = "survival" if scaling.event else "regression"
    if classes:
        kind = "two classes" if len(classes) == 2 else "many classes"
    return Task(
        kind=kind,
        target=scaling.target,
        event=scaling.event,
        classes=classes,
        positive=scaling.positive,
        threshold=threshold if kind == "two classes" else None,
        centre=scaling.target_mean,
        scale=scaling.target_scale,
    )


def beside_truth(rows: Rows, predicted: Floats) -> Predictions:
    return Predictions(rows.y, predicted, rows.groups, rows.events)


@dataclass(frozen=True)
class Predictor:
    scaling: Preprocessing
    model: nn.Module

    def __call__(self, rows: Rows) -> Predictions:
        if not len(rows):
            classes = len(self.scaling.columns.classes)
            return beside_truth(rows, np.empty((0, classes) if classes else 0))
        return beside_truth(rows, self.scaling.predict(self.model, rows))

    def evidence(self, task: Task, test: Rows, held_out: Rows | None = None) -> Evidence:
        predictions = self(test)
        return Evidence(
            predictions,
            self(held_out) if held_out is not None and task.needs_threshold else None,
            None if self.scaling.columns.shape else self._shuffled(task, test, predictions),
        )

    def _shuffled(self, task: Task, test: Rows, predictions: Predictions) -> Shuffled | None:
        numbers = test.numbers.shape[1]

        def predict(x: NDArray[Any]) -> Floats:
            codes = x[:, numbers:].astype(np.int32)
            return self.scaling.predict(self.model, Rows(x[:, :numbers], codes, np.zeros(len(x))))

        x, names = np.column_stack([test.numbers, test.codes]), self.scaling.columns.features
        return shuffle(task, predictions, x, names, predict, np.random.default_rng(0))
