"""A private site whose data is a table."""

import hashlib
import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import torch
from torch import nn

from fedga_secure.analyses.metrics.predictions import Predictions
from fedga_secure.analyses.metrics.results import Results, Task
from fedga_secure.analyses.scaling.scale import Scale
from fedga_secure.analyses.sums import Analysis
from fedga_secure.analyses.tallies import Sums, Tally
from fedga_secure.arrays import Indices
from fedga_secure.config.file import Config
from fedga_secure.crypto import streams
from fedga_secure.data.evidence import Predictor, beside_truth, task_of
from fedga_secure.data.partition import Part
from fedga_secure.data.preparation import Preparation, measured
from fedga_secure.data.preprocessing import Preprocessing
from fedga_secure.data.rows import Rows
from fedga_secure.data.site import RowLearner
from fedga_secure.disclosure.budget import Budget
from fedga_secure.disclosure.counting import NoisyCounting
from fedga_secure.learning import table_model
from fedga_secure.learning.generators import devices_of, seeded
from fedga_secure.learning.objective import Objective
from fedga_secure.learning.private import isolation
from fedga_secure.learning.private.gradients import Source
from fedga_secure.learning.private.learner import PrivateLearner, trained_parameters
from fedga_secure.learning.private.people import RowsByPerson
from fedga_secure.privacy import counting, scoring
from fedga_secure.settings.run import Settings

_LEAST_SHARE, _MOST_SHARE = 0.02, 0.2  # of the budget, for the first stage of counting
_WANTED_NOISE = 0.05  # of a site's people


class OwnRows(RowLearner):
    """A private site's rows, for the exact results that stay with it. No protocol gets this."""

    @property
    def rows(self) -> Part:
        assert isinstance(self._rows, Part)
        return self._rows

    @property
    def samples(self) -> int:
        """The public number of people that it trains on."""
        return self.rows.expected

    @property
    def head_count(self) -> int:
        """The public number of its people, those who are set aside for testing included."""
        return self.rows.expected + (self.test.expected if isinstance(self.test, Part) else 0)

    @property
    def division(self) -> str:
        """A digest of its training and test rows, which are the same after a restart."""
        digest = hashlib.sha256()
        for rows in filter(None, (self.rows, self.test)):
            for array in (rows.numbers, rows.codes, rows.y, rows.persons):
                if array is not None:
                    digest.update(f"{array.shape}".encode() + array.tobytes())
        return digest.hexdigest()

    def protected(self, settings: Settings, budget: Budget) -> "PrivateRowLearner":
        """Return the learner that trains on these rows, and pays from `budget`."""
        assert isinstance(settings, Config)
        return PrivateRowLearner(settings, budget, self)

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
        people = RowsByPerson(len(rows), rows.groups)
        super().__init__(config, budget, rows.expected, people, source, Objective())
        self._own, self._config, self._privacy = own, config, config.privacy
        self._design = own._design
        self._preparation = Preparation(own.name, config, self._design)
        columns = measured(config, self._design.columns)
        self._counted = len(columns) - len(self._preparation.declared)
        # The model is tried out before any scale is known.
        self._use(Preprocessing.of_run(config, self._design, 1, [Scale()] * len(columns)))
        self._evaluations: dict[bytes, Tally] = {}  # by the model
        self.unit = "row" if rows.groups is None else repr(config.data.group_column)

    @property
    def is_prepared(self) -> bool:
        return self._scaling is self._own.preprocessing

    def preparation(self) -> Analysis[None]:
        """Find the preprocessing from noisy counts, unless it was given."""
        if isinstance(self._design, Preprocessing):
            preprocessing = self._design
        else:
            rows = self._own.rows.take(self._people.one_row_each())
            counting = NoisyCounting(self._spend_on_scales)
            preprocessing = yield from self._preparation.private(rows, self.samples, counting)
        self._use(preprocessing)
        self._own._adopt(preprocessing)

    def _spend_on_scales(self, share: float) -> float:
        """Buy about as little noise as the counts need, and leave most for training."""
        budget = self.budget
        if self.is_exhausted:
            raise budget.exhausted()
        wanted = budget.price_of(_WANTED_NOISE * self.samples / math.sqrt(self._counted))
        amount = min(max(wanted, _LEAST_SHARE * budget.left), _MOST_SHARE * budget.left)
        return budget.spend("statistics", share * amount)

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
            rows = test.take(RowsByPerson(len(test), test.groups).one_row_each())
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
            self._training = table_model.private_training_for(
                people, epsilon, self._config.training
            )
            self._clip = self._privacy.clip or table_model.private_clip_for(people, epsilon)

    def _batch(self, at: Indices) -> list[torch.Tensor]:
        return [*self._scaling.inputs(self._own.rows, at), self._targets[at]]
