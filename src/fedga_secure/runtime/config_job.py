"""The job that a config describes: on data files, or from factories."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import torch
from torch import nn

from fedga_secure.config.file import Config
from fedga_secure.data import metrics, preprocessing, sources
from fedga_secure.data.rows import Rows
from fedga_secure.data.site import RowLearner
from fedga_secure.errors import ConfigError
from fedga_secure.learning import models
from fedga_secure.runtime.job import Job, from_datasets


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
        own = learner.tally([])
        assert own
        learner.prepare([tuple(own.numbers)])
        return RowJob.of(self.build, {name: learner}, self.test_rows, [])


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
