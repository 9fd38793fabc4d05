"""`fedga.join`: one site's side of a federation."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from fedga_secure.config.file import Config
from fedga_secure.crypto.packing import Packing
from fedga_secure.crypto.wire import Form, model_size
from fedga_secure.errors import ConfigError
from fedga_secure.genome.layout import Layout
from fedga_secure.genome.model import frozen_digest, shared_genome
from fedga_secure.genome.shelf import Shelf
from fedga_secure.learning import models
from fedga_secure.learning.objective import Loss, Metric
from fedga_secure.learning.samples import Collate
from fedga_secure.migrate import run_key as legacy
from fedga_secure.network import party
from fedga_secure.network.keeper import Keeper, SiteResult
from fedga_secure.network.line import Line
from fedga_secure.network.member import Member, SiteRound
from fedga_secure.network.node import Dialer
from fedga_secure.network.site_folder import SiteFolder
from fedga_secure.parties.agreement import Agreement
from fedga_secure.parties.folder import KeyFolder
from fedga_secure.parties.roster import Roster
from fedga_secure.parties.run_key import Vault
from fedga_secure.protocol.messages import MAX_ATTACHMENTS
from fedga_secure.protocol.site.journal import Journal
from fedga_secure.protocol.site.participant import Participant
from fedga_secure.protocol.site.workspace import Workspace
from fedga_secure.runtime import advice
from fedga_secure.runtime.config_job import from_config
from fedga_secure.runtime.coordinator import log
from fedga_secure.runtime.folder import fresh_path
from fedga_secure.runtime.job import Job, from_datasets

_TALLIES_LIMIT = 256 << 20  # bytes of statistics: far above the widest table's


def join(
    config: party.ConfigSource,
    model: nn.Module | None = None,
    data: Any = None,
    *,
    validation: Any = None,
    test: Any = None,
    loss: Loss | None = None,
    metric: Metric | None = None,
    collate_fn: Collate | None = None,
    device: str | torch.device | None = None,
    on_round: Callable[[SiteRound], object] | None = None,
    on_ready: Callable[[Job], object] | None = None,
    name: str | None = None,
    out: str | Path | None = None,
    keys: str | Path = "keys",
    passphrase: str | None = None,
    wait: float = 600,
    start_from: str | Path | None = None,
    resume: bool = False,
    pool_again: bool = False,
    **settings: Any,
) -> SiteResult:
    """Train a copy of `model` on this site's `data`, a dataset or a `Learner`, with the others.

    Without a model, the config describes it, and `data` is the path of the site's file. `settings`
    are those of `fedga.train`, and every party must give the same. See docs/deployment.md.
    """
    config, own = party.agreed(config, settings), KeyFolder(Path(keys))
    address, roster = party.address_in(config), config.roster.participants
    name = name or party.own_name(own, config, roster.values(), "a participant")
    given = {"test": test, "loss": loss, "metric": metric, "collate_fn": collate_fn}
    given["validation"] = None if validation is None else {name: validation}
    if model is None:
        config = _with_own_file(config, name, data, given)
    elif data is None:
        raise ConfigError("join needs this site's data: a dataset or a Learner")
    folder = SiteFolder(Path(out or fresh_path(f"{name}-")), config if resume else None)
    extends = folder.earlier.run if folder.earlier else None
    agreement = Agreement(config, Roster.from_section(config.roster), extends)
    identity = own.load(name, party.passphrase_or_variable(passphrase))
    trusted = config.network.certificate and config.locate(config.network.certificate)
    dialer, token = Dialer(address, trusted, identity), identity.passphrase_for("run keys")

    with own.in_use(name):
        old = legacy.find(own, name, token) if resume and not extends else None
        earlier = folder.earlier.folder if folder.earlier else start_from
        job = _job(config, name, model, data, given, Path(earlier) if earlier else None, old)
        working, layout = _prepared(job, config, device)
        log.info("Joining %s as %s", address, name)
        if on_ready:
            on_ready(job)

        with folder.claim():
            vault, journal = Vault(own, name, token), Journal(own.file(name, "journal"))
            workspace = Workspace(
                working,
                job.build,
                vault,
                folder.spool,
                Shelf(folder.spool),
                job.start,
                old_key=old.key if old else None,
                pool_again=pool_again,
                durable=own.path,
                frozen=frozen_digest(working),
            )
            job = job.protected(config, working, journal, local=False)
            if job.protection and not journal.has_open_run:
                job.protection.check_budgets()
            participant = Participant(
                identity,
                agreement,
                job.learner(name),
                workspace,
                journal,
                partial(getattr(job, "evaluation", lambda *_: None), name),
            )
            keeper = Keeper(folder, name, config, agreement, job, working, journal)
            member = Member(participant, keeper, wait, on_round)
            result = member.take_part(Line(dialer, member, folder.spool, _limit(agreement, layout)))
            if member.run and member.is_closed():
                # This site may have missed the closing of the run that was extended.
                for run in filter(None, [member.run, extends]):
                    vault.forget(run)
                    participant.personal.forget(run)
                if old:
                    old.path.unlink()
                folder.close()
    return result


def _with_own_file(config: Config, name: str, data: Any, given: dict[str, Any]) -> Config:
    if needless := [argument for argument, value in given.items() if value is not None]:
        raise ConfigError(f"{needless[0]} goes with a model of your own, and none was given")
    if not isinstance(data, str | Path | None):
        raise ConfigError("without a model, data is the path of this site's file")
    return config.at_site(name, Path(data) if data else None)


def _job(
    config: Config,
    name: str,
    model: nn.Module | None,
    data: Any,
    given: dict[str, Any],
    earlier: Path | None,
    old: legacy.OldSecrets | None,
) -> Job:
    if model is None:
        sums = old.pooled if old else None
        job = from_config(config, name, start_from=earlier, version_1_sums=sums)
    else:
        job = from_datasets(partial(models.clone, model), config, {name: data}, **given)
        job = job.starting_from(earlier)
    # Sites compare `start`, or the run would begin from whatever its dealer has.
    return replace(job, start="an earlier model") if earlier and not job.start else job


def _prepared(
    job: Job, config: Config, device: str | torch.device | None
) -> tuple[nn.Module, Layout]:
    """The model to train, once all that can be checked before round 1 has been."""
    model = job.build()
    genome = shared_genome(model, config.training.local)
    genome.check(config.max_weight)
    job.rehearse(model := models.to_device(model, device or config.device), saving=True)
    for note in job.notes:
        log.info(note)
    for warning in advice.warnings(config, genome.layout):
        log.warning(warning)
    return model, genome.layout


def _limit(agreement: Agreement, layout: Layout) -> int:
    """The most bytes that an honest server attaches to one request."""
    packing = Packing.in_run(layout, agreement.capacity)
    largest = max(model_size(agreement.settings.scheme, form, packing) for form in Form)
    return _TALLIES_LIMIT + MAX_ATTACHMENTS * largest
