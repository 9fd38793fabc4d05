"""A job: the model to train, each participant's learner, and how to test the result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import nn

from fedga_secure.config import Config
from fedga_secure.data import metrics, preprocessing, sources
from fedga_secure.data.rows import Rows
from fedga_secure.data.site import RowLearner
from fedga_secure.errors import ConfigError, DataError
from fedga_secure.learning import models, trainer
from fedga_secure.learning.objective import Loss, Metric, Objective
from fedga_secure.learning.samples import Collate, Samples
from fedga_secure.protocol.learner import Learner
from fedga_secure.settings import Settings, bullets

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


@dataclass(frozen=True)
class RowJob(Job):
    learners: Mapping[str, RowLearner]
    test_rows: Rows | None = None

    @classmethod
    def of(
        cls,
        build: Callable[[], nn.Module],
        learners: Mapping[str, RowLearner],
        rows: Rows | None,
        notes: list[str],
    ) -> "RowJob":
        def test(model: nn.Module) -> float:
            assert rows
            return metrics.headline(job.scaling.predict(model, rows.x), rows.y)

        job = cls(build, learners, test if rows else None, notes, rows)
        return job

    @property
    def scaling(self) -> preprocessing.Preprocessing:
        return next(each.preprocessing for each in self.learners.values() if each.preprocessing)

    def metrics(self, model: nn.Module) -> dict[str, float]:
        rows = self.test_rows
        return metrics.details(self.scaling.predict(model, rows.x), rows.y) if rows else {}

    def files(self) -> dict[str, str]:
        return {preprocessing.FILE: self.scaling.model_dump_json(indent=1)}

    def alone(self, name: str) -> "RowJob":
        learner = self.learners[name]
        learner.prepare(learner.tally())
        return RowJob.of(self.build, {name: learner}, self.test_rows, [])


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


def from_config(config: Config, site: str | None = None) -> Job:
    """The job of a local run, or the part of it that one `site` of a federation does."""
    if config.data.factory:
        return _from_factories(config, config.data.factory, site)
    loaded = sources.load(config)
    shape, outputs = preprocessing.input_shape(loaded.schema), len(loaded.schema.classes) or 1
    build = partial(models.build, config.model, config.folder, config.seed, shape, outputs)
    if not config.model.factory and sum(p.numel() for p in build().parameters()) < 100_000:
        torch.set_num_threads(1)  # more gain nothing here, and on a busy machine they cost much
    learners = {n: RowLearner(n, rows, config, loaded.schema) for n, rows in loaded.sites.items()}
    return RowJob.of(build, learners, loaded.test, loaded.notes)


def _from_factories(config: Config, factory: str, site: str | None) -> Job:
    if not config.model.factory:
        raise ConfigError("data.factory needs model.factory too")
    made = models.call(factory, config.folder, site=site, participants=config.participants)
    options = dict(made) if isinstance(made, Mapping) and "sites" in made else {"sites": made}
    known = {"sites", "validation", "test", "loss", "metric", "collate_fn"}
    if unknown := options.keys() - known:
        raise ConfigError(f"{factory} returned {unknown.pop()!r}; known are {sorted(known)}")
    job = from_datasets(
        partial(models.build, config.model, config.folder, config.seed), config, **options
    )
    if site and site not in job.learners:
        raise ConfigError(f"{factory} returned no data for {site!r}")
    return job.alone(site) if site else job
