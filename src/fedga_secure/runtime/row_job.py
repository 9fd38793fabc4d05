"""A job on data files, whose model is judged site by site and over all sites."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from torch import nn

from fedga_secure.analyses.metrics.classification import threshold_for
from fedga_secure.analyses.metrics.headline import NAMES, headline
from fedga_secure.analyses.metrics.judge import judge, judge_alone, judge_each
from fedga_secure.analyses.metrics.results import Findings, Results, Task
from fedga_secure.analyses.sums import add_up
from fedga_secure.analyses.tallies import Sums, Tally, advance
from fedga_secure.data import preprocessing
from fedga_secure.data.evidence import Predictor
from fedga_secure.data.preprocessing import Preprocessing
from fedga_secure.data.rows import Rows
from fedga_secure.data.site import RowLearner
from fedga_secure.runtime.job import Job


@dataclass(frozen=True)
class RowJob(Job):
    learners: Mapping[str, RowLearner]
    test_rows: Rows | None = None  # all of them
    separate: bool = False  # they are a file of their own, and not the sites'
    data: Mapping[str, str] = field(default_factory=dict)  # the files' hashes
    min_people: int = 5

    def __post_init__(self) -> None:
        object.__setattr__(self, "test", self._headline if self.test_rows else None)

    @property
    def scaling(self) -> Preprocessing:
        return next(each.preprocessing for each in self.learners.values() if each.preprocessing)

    @property
    def test_parts(self) -> list[Rows]:
        """The test rows, as they lie apart."""
        parts = [self.test_rows] if self.separate else [e.test for e in self.learners.values()]
        return [rows for rows in parts if rows]

    def measure(self, model: nn.Module) -> dict[str, float]:
        return {NAMES[self._agreed_task().kind]: self._headline(model)} if self.test else {}

    def files(self) -> dict[str, str]:
        return {preprocessing.FILE: self.scaling.model_dump_json(indent=1)}

    def afresh(self) -> "RowJob":
        """The same job before any run."""
        return replace(self, learners={name: each.afresh() for name, each in self.learners.items()})

    def alone(self, name: str) -> "RowJob":
        learners = {name: self.learners[name].afresh()}
        return replace(self, learners=learners, notes=[], separate=True)

    def findings(
        self,
        model: nn.Module,
        sums: Sequence[Sums],
        summed_over: Sequence[str],
        *,
        local: bool,
        own: Mapping[str, nn.Module],
    ) -> Findings:
        """`sums` are the federation's, if it made any. Also sets the threshold to be stored."""
        predictor, agreed = Predictor(self.scaling, model), self._agreed_task()
        evidence = {n: site.evidence(own.get(n, model)) for n, site in self._prepared.items()}
        joint: Results | None = None
        if sums:
            reached = advance(judge(agreed, next(iter(evidence.values()))), sums)
            joint = None if isinstance(reached, Tally) else reached
        if local and not joint:
            joint = add_up(judge(agreed, each) for each in evidence.values())
            summed_over = list(evidence)
        task = agreed.at(joint.threshold) if joint else self._tuned_task(predictor)
        self.scaling.threshold = task.threshold or self.scaling.threshold

        sites = judge_each(task, {name: each for name, each in evidence.items() if each.test})
        too_few_to_sum = local and not (joint and joint.estimates)
        if self.test_rows and (self.separate or too_few_to_sum):
            joint, summed_over = judge_alone(task, predictor.evidence(task, self.test_rows)), ()
        return Findings(
            task=task,
            overall=joint,
            sites=sites,
            summed_over=tuple(summed_over) if joint else (),
            threshold_chosen=task.threshold != agreed.threshold,
        )

    @property
    def _prepared(self) -> dict[str, RowLearner]:
        """Without any site that never joined."""
        return {name: each for name, each in self.learners.items() if each.preprocessing}

    def _agreed_task(self) -> Task:
        return next(iter(self._prepared.values())).task

    def _tuned_task(self, predictor: Predictor) -> Task:
        """With the threshold that the held-out rows in this process give."""
        task = self._agreed_task()
        if not task.needs_threshold:
            return task
        sites = self._prepared.values()
        return task.at(add_up(threshold_for(task, predictor(site.held_out)) for site in sites))

    def _headline(self, model: nn.Module) -> float:
        """What the results would begin with, if the run ended with this model."""
        predictor = Predictor(self.scaling, model)
        task = self._tuned_task(predictor)
        return add_up(headline(task, predictor(rows)) for rows in self.test_parts)
