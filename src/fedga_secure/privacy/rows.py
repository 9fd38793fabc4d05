"""A private site whose data is a table."""

import logging
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import torch
from torch import nn

from fedga_secure.analyses.metrics.predictions import Predictions
from fedga_secure.analyses.metrics.results import Results, Task
from fedga_secure.analyses.tallies import Sums, Tally
from fedga_secure.arrays import Indices
from fedga_secure.config.file import Config
from fedga_secure.crypto import streams
from fedga_secure.data.evidence import Predictor, beside_truth, task_of
from fedga_secure.data.preprocessing import Preprocessing
from fedga_secure.data.rows import Rows
from fedga_secure.data.site import RowLearner
from fedga_secure.disclosure.budget import Budget
from fedga_secure.learning.generators import devices_of, seeded
from fedga_secure.learning.objective import Objective
from fedga_secure.privacy import counting, defaults, isolation, scoring
from fedga_secure.privacy.gradients import Source
from fedga_secure.privacy.learners import PrivateLearner, trained_parameters
from fedga_secure.privacy.people import Part, People
from fedga_secure.privacy.scaling import Survey

log = logging.getLogger("fedga_secure")


class OwnRows(RowLearner):
    """A private site's rows, for the exact results that stay with it. No protocol gets this."""

    @property
    def rows(self) -> Part:
        assert isinstance(self._rows, Part)
        return self._rows

    @property
    def head_count(self) -> int:
        return self.rows.expected + (self.test.expected if isinstance(self.test, Part) else 0)

    @property
    def task(self) -> Task:
        """The threshold leaves with the model, so it is never tuned on exact counts."""
        assert self.preprocessing
        return task_of(self.preprocessing, self.preprocessing.threshold)


class PrivateRowLearner(PrivateLearner):
    """Also pools noisy counts: for the columns' scales, and for the results."""

    def __init__(self, config: Config, budget: Budget, own: OwnRows) -> None:
        assert config.privacy
        rows, source = own.rows, Source(self._batch, is_rowwise=True)
        people = People(len(rows), rows.groups)
        super().__init__(config, budget, rows.expected, people, source, Objective())
        self._own, self._config, self._privacy = own, config, config.privacy
        self._design, self._stored = own._design, own._stored
        target = config.data.target or "y"
        self._survey = Survey(rows, self._design.columns, target, config.privacy.ranges)
        self._use(Preprocessing.from_totals(config, self._design, self._survey.blank()))
        self._evaluations: dict[bytes, Tally] = {}  # by the model
        self.unit = "row" if rows.groups is None else repr(config.data.group_column)

    @property
    def is_prepared(self) -> bool:
        return self._scaling is self._own.preprocessing

    def tally(self, pooled: Sequence[Sums]) -> Tally | None:
        if not (self._stored or pooled) and self.is_exhausted:
            raise self.budget.exhausted()
        return None if self._stored else self._survey.tally(pooled, self.budget)

    def prepare(self, pooled: Sequence[Sums]) -> None:
        if not (scaling := self._stored):
            totals, hidden = self._survey.totals(pooled)
            scaling = Preprocessing.from_totals(self._config, self._design, totals)
            if hidden:
                log.warning(
                    "%s: the noise hid the scale of %.200s; declare it under [privacy.ranges].",
                    *(self._own.name, ", ".join(map(repr, hidden))),
                )
        self._use(scaling)
        self._own._adopt(scaling)

    def evaluate(self, model: nn.Module, pooled: Sequence[Sums]) -> Tally | None:
        """Asked again, it says the same. Test rows from elsewhere may be people who trained."""
        if pooled or not isinstance(test := self._own.test, Part):
            return None
        asked = streams.digest(
            *(each.detach().cpu().numpy().tobytes() for each in trained_parameters(model))
        )
        if asked not in self._evaluations:
            if self._evaluations:
                raise self.budget.exhausted()
            noise = self.budget.spend("evaluation", self.budget.left_for_evaluation)
            rows = test.take(People(len(test), test.groups).one_row_each())
            task = task_of(self._scaling, self._config.model.threshold)
            bands = scoring.bands_for(self._scaling.rows or 0, self._privacy.epsilon)
            found = scoring.histograms(task, self._predictions(model, rows), bands)
            self._evaluations[asked] = counting.tally(found, test.expected, noise)
        return self._evaluations[asked]

    def conclude(self, sums: Sums) -> Results:
        task = task_of(self._scaling, self._config.model.threshold)
        found = scoring.results(task, counting.Counts.of(sums))
        self._scaling.threshold = found.threshold or self._scaling.threshold
        return found

    def _predictions(self, model: nn.Module, rows: Rows) -> Predictions:
        """A user's model may mix the rows of a batch, or raise on one, which is then left out."""
        predict = Predictor(self._scaling, stand_in := isolation.stand_in(model))
        if not self._scaling.model.factory:
            return predict(rows)
        kept, predicted = [], [predict(rows.take(np.arange(0))).predicted]
        for at in range(len(rows)):
            with suppress(Exception), isolation.forgetting(stand_in), seeded(0, devices_of(model)):
                (one,) = predict(rows.take(np.array([at]))).predicted
                predicted.append(one.reshape(1, *predicted[0].shape[1:]))
                kept.append(at)
        return beside_truth(rows.take(np.array(kept, np.intp)), np.concatenate(predicted))

    def _use(self, scaling: Preprocessing) -> None:
        self._scaling, self._targets = scaling, scaling.targets(self._own.rows)
        if not scaling.plain:
            people, epsilon = scaling.rows or 1, self._privacy.epsilon
            self._training = defaults.table_training(self._config.training, people, epsilon)
            self._clip = self._privacy.clip or defaults.table_clip(people, epsilon)

    def _batch(self, at: Indices) -> list[torch.Tensor]:
        return [*self._scaling.inputs(self._own.rows, at), self._targets[at]]
