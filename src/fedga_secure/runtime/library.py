"""`fedga.train`."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from fedga_secure.errors import ConfigError
from fedga_secure.evolution.population import Crossover, Mutate, Selection
from fedga_secure.evolution.strategies import strategy_for
from fedga_secure.learning import models
from fedga_secure.learning.objective import Loss, Metric
from fedga_secure.learning.samples import Collate
from fedga_secure.protocol.records import RoundRecord
from fedga_secure.report.tensorboard import tracking
from fedga_secure.runtime import extension
from fedga_secure.runtime.coordinator import log
from fedga_secure.runtime.folder import RunFolder
from fedga_secure.runtime.job import Sites, from_datasets
from fedga_secure.runtime.local import LocalRun, Output, Result
from fedga_secure.settings.evolution import Evolution
from fedga_secure.settings.privacy import Privacy
from fedga_secure.settings.run import Settings
from fedga_secure.settings.training import Training


def train(
    model: nn.Module,
    sites: Sites,
    *,
    rounds: int = 20,
    scheme: str = "ckks",
    strategy: str = "genetic",
    seed: int = 0,
    per_round: int | None = None,
    training: Training | None = None,
    evolution: Evolution | None = None,
    privacy: Privacy | None = None,
    validation: Sites | None = None,
    test: Any = None,
    loss: Loss | None = None,
    metric: Metric | None = None,
    collate_fn: Collate | None = None,
    device: str | torch.device | None = None,
    target_fitness: float | None = None,
    patience: int | None = None,
    exempt: Iterable[str] = (),
    selection: Selection | None = None,
    crossover: Crossover | None = None,
    mutation: Mutate | None = None,
    on_round: Callable[[RoundRecord], object] | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    keys: str | Path = "keys",
    start_from: str | Path | None = None,
    tensorboard: str | Path | None = None,
    **more: Any,
) -> Result:
    """Train a copy of `model` across `sites`, with the server and all participants in this process.

    `sites` is a list, or a dict by name, of datasets or `Learner` objects. `more` takes the other
    top-level settings, such as `min_group_size` and `max_weight`. See docs/library.md.
    """
    settings = Settings(
        rounds=rounds,
        scheme=scheme,
        strategy=strategy,
        seed=seed,
        per_round=per_round,
        training=training or Training(),
        evolution=evolution or Evolution(),
        privacy=privacy,
        target_fitness=target_fitness,
        patience=patience,
        exempt=exempt,
        **more,
    )
    if resume and out is None:
        raise ConfigError("resume needs the run's folder as out")
    chosen = strategy_for(settings, selection=selection, crossover=crossover, mutation=mutation)
    job = from_datasets(
        partial(models.clone, model), settings, sites, validation, test, loss, metric, collate_fn
    )
    earlier = extension.of_run(RunFolder(Path(out)), settings) if resume and out else None
    job = job.starting_from(earlier.folder if earlier else start_from)
    run = LocalRun(job, settings, strategy=chosen, device=device)
    for warning in run.warnings:
        log.warning(warning)
    for note in run.notes:
        log.info(note)
    output = None if out is None else Output(Path(out), resume, Path(keys), extends=earlier)
    with tracking(tensorboard, on_round) as each_round:
        return run.run(output, each_round)
