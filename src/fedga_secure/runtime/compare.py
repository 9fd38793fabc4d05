"""Schemes and strategies side by side, on the same data, splits and seed."""

from collections.abc import Callable, Iterable

import torch

from fedga_secure.config.file import Config
from fedga_secure.errors import ConfigError
from fedga_secure.learning import models
from fedga_secure.report.comparison import Comparison, Entry
from fedga_secure.runtime.config_job import from_config
from fedga_secure.runtime.job import Job
from fedga_secure.runtime.local import LocalRun


def compare(
    config: Config,
    schemes: Iterable[str],
    strategies: Iterable[str],
    announce: Callable[[str], object],
) -> Comparison:
    variants = [config.changed(strategy=s, scheme=c) for s in strategies for c in schemes]
    job = from_config(config)
    if not job.test:
        raise ConfigError("a comparison needs a test set")
    LocalRun(job, config.changed(scheme="plain", rounds=1)).run()  # the first run pays for imports
    entries = []
    for variant in variants:
        run = LocalRun(job, variant, device=config.device)
        for line in [f"{variant.strategy} under {variant.scheme}", *run.warnings]:
            announce(line)
        result = run.run()
        curve = [record.test_metric or 0.0 for record in result.history]
        entries.append(Entry(summary=result.summary, curve=curve))
    announce("each participant alone")
    return Comparison(
        entries=entries, alone={n: _alone(job.alone(n), config) for n in job.learners}
    )


def _alone(job: Job, config: Config) -> float:
    """The same number of rounds on one site's data, keeping its best model by held-out loss."""
    (learner,) = job.learners.values()
    model = models.to_device(job.build(), config.device)
    assert job.test
    outcomes = []
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(config.seed)
        for round in range(1, config.rounds + 1):
            learner.train(model, round)
            outcomes.append((learner.score(model).loss, job.test(model)))
    return min(outcomes)[1]
