"""The job that a config describes: on data files, or from factories."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from torch import nn

from fedga_secure.config.file import Config
from fedga_secure.data import metrics, preprocessing, sources, trained
from fedga_secure.data.preprocessing import Design, Preprocessing
from fedga_secure.data.rows import Rows
from fedga_secure.data.site import RowLearner
from fedga_secure.errors import ConfigError
from fedga_secure.learning import models
from fedga_secure.protocol.tallies import Sums
from fedga_secure.runtime.job import Job, from_datasets

Build = Callable[[], nn.Module]


@dataclass(frozen=True)
class RowJob(Job):
    learners: Mapping[str, RowLearner]
    test_rows: Rows | None = None

    @classmethod
    def of(
        cls,
        build: Build,
        learners: Mapping[str, RowLearner],
        rows: Rows | None,
        notes: list[str],
        start: str = "",
    ) -> "RowJob":
        def test(model: nn.Module) -> float:
            assert rows
            return metrics.headline(job.scaling.predict(model, rows), rows)

        job = cls(build, learners, test if rows else None, notes, rows, start=start)
        return job

    @property
    def scaling(self) -> Preprocessing:
        return next(each.preprocessing for each in self.learners.values() if each.preprocessing)

    def metrics(self, model: nn.Module) -> dict[str, float]:
        rows = self.test_rows
        return metrics.details(self.scaling.predict(model, rows), rows) if rows else {}

    def files(self) -> dict[str, str]:
        return {preprocessing.FILE: self.scaling.model_dump_json(indent=1)}

    def alone(self, name: str) -> "RowJob":
        learner = self.learners[name].afresh()
        pooled: list[Sums] = []
        while own := learner.tally(pooled):
            pooled.append(tuple(own.numbers))
        learner.prepare(pooled)
        return RowJob.of(self.build, {name: learner}, self.test_rows, [], self.start)


def from_config(
    config: Config,
    site: str | None = None,
    *,
    start_from: Path | None = None,
    version_1_sums: Sums | None = None,
) -> Job:
    """The job of a local run, or the part of it that one `site` of a federation does.

    With an earlier run's folder, or the sums in a version 1 checkpoint, nothing is pooled.
    """
    if config.data.factory:
        return _from_factories(config, config.data.factory, site, start_from)
    earlier = trained.continued(start_from, config) if start_from else None
    loaded = sources.load(config.changed(columns=earlier.columns) if earlier else config)
    if earlier:
        design: Design = earlier.model_copy(update={"columns": loaded.schema})
    elif version_1_sums:
        design = trained.from_version_1_sums(config, loaded.schema, version_1_sums)
    else:
        design = Design.of(loaded.schema, config.model)
    learners = {
        name: RowLearner(name, rows, loaded.tests.get(name), config, design)
        for name, rows in loaded.sites.items()
    }
    build = _starting_from(start_from, partial(design.build, config.folder, config.seed))
    return RowJob.of(build, learners, loaded.test, loaded.notes, earlier.digest if earlier else "")


def _from_factories(config: Config, factory: str, site: str | None, start_from: Path | None) -> Job:
    if not config.model.factory:
        raise ConfigError("data.factory needs model.factory too")
    made = models.call(factory, config.folder, site=site, participants=config.participants)
    options = dict(made) if isinstance(made, Mapping) and "sites" in made else {"sites": made}
    known = {"sites", "validation", "test", "loss", "metric", "collate_fn"}
    if unknown := options.keys() - known:
        raise ConfigError(f"{factory} returned {unknown.pop()!r}; known are {sorted(known)}")
    build = partial(models.build, config.model, config.folder, config.seed)
    job = from_datasets(_starting_from(start_from, build), config, **options)
    if site and site not in job.learners:
        raise ConfigError(f"{factory} returned no data for {site!r}")
    return job.alone(site) if site else job


def _starting_from(run: Path | None, build: Build) -> Build:
    if run is None:
        return build

    def trained_model() -> nn.Module:
        model = build()
        models.load(model, run / trained.MODEL)
        return model

    return trained_model
