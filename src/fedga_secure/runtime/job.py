"""A job: the model to train, each participant's learner, and how to test the result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torch import nn

from fedga_secure.data import sources
from fedga_secure.errors import ConfigError, DataError, bullets
from fedga_secure.learning import trainer
from fedga_secure.learning.objective import Loss, Metric, Objective
from fedga_secure.learning.samples import Collate, Samples
from fedga_secure.protocol.learner import Learner
from fedga_secure.settings.run import Settings

Sites = Sequence[Any] | Mapping[str, Any]


@dataclass(frozen=True)
class Job:
    build: Callable[[], nn.Module]  # gives a new copy of the initial model
    learners: Mapping[str, Learner]
    test: Callable[[nn.Module], float] | None = None
    notes: list[str] = field(default_factory=list)

    def metrics(self, model: nn.Module) -> dict[str, float]:
        return {"metric": self.test(model)} if self.test else {}

    def files(self) -> dict[str, str]:
        """What must be stored beside the model to use it."""
        return {}

    def alone(self, name: str) -> "Job":
        """The job as one participant would do it by itself."""
        return Job(self.build, {name: self.learners[name]}, self.test)


def _named(sites: Sites, what: str) -> dict[str, Any]:
    if isinstance(sites, Mapping):
        return {str(name): site for name, site in sites.items()}
    if not isinstance(sites, list | tuple):
        raise ConfigError(f"{what} must be a list or dict with one entry for each participant")
    return dict(zip(sources.site_names(len(sites)), sites, strict=True))


def from_datasets(
    build: Callable[[], nn.Module],
    settings: Settings,
    sites: Sites,
    validation: Sites | None = None,
    test: Any = None,
    loss: Loss | None = None,
    metric: Metric | None = None,
    collate_fn: Collate | None = None,
) -> Job:
    named, training, objective = _named(sites, "sites"), settings.training, Objective(loss, metric)
    held = _named(validation, "validation") if validation is not None else None
    if held is not None and held.keys() != named.keys():
        raise ConfigError("validation needs one dataset for each site, under the same names")

    def learner(name: str, site: Any) -> Learner:
        if isinstance(site, Learner):
            return site
        data = Samples(site, collate_fn)
        if held:
            return trainer.Trainer(data, Samples(held[name], collate_fn), training, objective)
        random = sources.random_for(settings.seed, "holdout", name)
        return trainer.Trainer(*data.hold_out(training.holdout, random), training, objective)

    learners, problems = {}, []
    for name, site in named.items():
        try:
            learners[name] = learner(name, site)
        except DataError as error:
            problems.append(f"{name}: {error}")
    if problems:
        raise DataError(bullets("some sites' data cannot be used", problems))
    if test is None or callable(test):
        return Job(build, learners, test)
    scored = partial(
        trainer.score, data=Samples(test, collate_fn), training=training, objective=objective
    )
    return Job(build, learners, lambda model: scored(model).fitness)
