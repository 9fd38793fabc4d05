"""A whole federation in one process, exchanging the same bytes as over a network."""

import math
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import nn

from fedga_secure.config.federation import RosterSection
from fedga_secure.errors import ConfigError, FedGAError, QuorumError, StorageError
from fedga_secure.evolution.strategies import Strategy
from fedga_secure.genome.model import Genome
from fedga_secure.genome.shelf import Shelf
from fedga_secure.keys.identity import Identity
from fedga_secure.keys.roster import Roster
from fedga_secure.keys.run_key import Vault
from fedga_secure.learning import models
from fedga_secure.protocol.agreement import Agreement
from fedga_secure.protocol.records import RoundRecord
from fedga_secure.protocol.server.run import Server
from fedga_secure.protocol.site.opening import Candidate, Opener, Outcome
from fedga_secure.protocol.site.participant import Participant
from fedga_secure.protocol.site.workspace import Workspace
from fedga_secure.report.summary import Summary
from fedga_secure.runtime import advice, local_keys
from fedga_secure.runtime.coordinator import coordinate, summarise
from fedga_secure.runtime.folder import RunFolder
from fedga_secure.runtime.job import Job
from fedga_secure.runtime.local_sites import LocalSites
from fedga_secure.settings.run import Settings
from fedga_secure.storage import sweep, write_file

_SPOOL_FROM = 2_000_000  # values in a round's uploads, above which they go to disk


@dataclass(frozen=True)
class Result:
    model: nn.Module = field(repr=False)
    picks: Mapping[str, nn.Module] = field(repr=False)  # what each participant would keep
    history: list[RoundRecord] = field(repr=False)
    summary: Summary

    @property
    def best_round(self) -> int:
        """The round whose result had the lowest held-out loss; 0 is the initial model."""
        return self.summary.best_round


@dataclass(frozen=True)
class Output:
    folder: Path
    resume: bool = False
    keys: Path = Path("keys")
    remember: Mapping[str, str] = field(default_factory=dict)  # files to keep with the checkpoint


class LocalRun:
    def __init__(
        self,
        job: Job,
        settings: Settings,
        *,
        strategy: Strategy | None = None,
        device: str | torch.device | None = None,
    ) -> None:
        self._job, self._settings, self._strategy = job, settings, strategy
        self._server_identity = Identity("server")
        self._identities = {name: Identity(name) for name in job.learners}
        members = {name: identity.public.text for name, identity in self._identities.items()}
        roster = RosterSection(server=self._server_identity.public.text, participants=members)
        self._agreement = Agreement(settings, Roster.from_section(roster))
        genome = Genome(job.build())
        genome.check(settings.max_weight)
        self._layout = genome.layout
        self._home = genome.tensors()[0].device
        self._device = device
        self.warnings = advice.warnings(settings, self._layout, len(members))
        self.notes = job.notes + advice.notes(settings, len(members))

    def run(
        self, output: Output | None = None, on_round: Callable[[RoundRecord], object] | None = None
    ) -> Result:
        """If the run cannot go on, the error's `result` and the folder have its best model."""
        start, folder, state, spool, vault, old = (
            time.perf_counter(),
            None,
            None,
            None,
            Vault(),
            None,
        )
        model = models.to_device(self._job.build(), self._device)
        self._job.rehearse(model, saving=bool(output))
        with ExitStack() as stack:
            if output:
                if output.keys.resolve().is_relative_to(output.folder.resolve()):
                    raise ConfigError("the key folder must lie outside the output folder")
                folder = RunFolder(output.folder)
                state, spool = stack.enter_context(folder.open(output.resume)), folder.spool
                for name, text in output.remember.items() if not state else ():
                    write_file(spool / name, text)
                vault = local_keys.vault_for(folder, output.keys, state.progress if state else None)
                if state and state.progress.old_run:
                    old = local_keys.old_secrets(folder, output.keys)
            elif self._layout.values * len(self._identities) > _SPOOL_FROM:
                spool = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fedga-")))
            server = Server(self._server_identity, self._agreement, state, self._strategy, spool)
            server.state.progress.delivered.clear()  # the sites' memory did not outlast the stop
            workspace = Workspace(
                model,
                self._job.build,
                vault,
                spool,
                Shelf(spool),
                self._job.start,
                old.key if old else None,
            )
            sites, history = self._sites(workspace), folder.history() if folder else []

            def save(record: RoundRecord | None) -> None:
                if record:
                    record.test_metric = self._test(server, workspace)
                    history.append(record)
                if folder:
                    folder.save(server.state, record, keep=sites.blobs)
                elif spool:
                    sweep(spool, keep=[*server.state.blobs, *sites.blobs])
                if record and on_round:
                    on_round(record)

            def conclude(stop: str | None = None) -> Result:
                outcomes = sites.outcomes()
                summary = summarise(server, history, time.perf_counter() - start, stop)
                result = Result(model, _release(outcomes, model), history, summary)
                summary.final_round = next(iter(outcomes.values())).bred_in
                summary.metrics, summary.notes = self._job.metrics(model), self.notes
                if folder:
                    folder.claim_results()
                    store_model(self._job, model, folder.path)
                for each in (model, *result.picks.values()):
                    each.to(self._home)
                return result

            try:
                coordinate(server, sites, save)
            except FedGAError as cause:
                error = sites.explained(cause) if isinstance(cause, QuorumError) else cause
                has_model = server.state.progress.memory.trained and sites.outcomes()
                if has_model and not isinstance(error, StorageError):
                    error.result = conclude(stop="it could not go on")
                    where = f"in {folder.path}" if folder else "this error's `result`"
                    error.args = (f"{error}\nThe best model so far is {where}.",)
                raise error from error.__cause__
            result = conclude()
            if folder:
                folder.publish(result.summary, history)
                folder.finish()
            vault.forget(server.state.progress.run)
            if old:
                old.path.unlink()
        return result

    def _sites(self, workspace: Workspace) -> LocalSites:
        participants = {
            name: Participant(identity, self._agreement, self._job.learners[name], workspace)
            for name, identity in self._identities.items()
        }
        return LocalSites(participants, self._settings.deadline)

    def _test(self, server: Server, workspace: Workspace) -> float | None:
        run = server.state.progress.run
        if not (self._job.test and (secrets := workspace.vault.get(run))):
            return None
        family, model = server.preview()
        opener = Opener(run, secrets, self._settings, self._layout)
        opener.candidates([family], [model.blob])[0].load(Genome(workspace.model, workspace=True))
        figure = float(self._job.test(workspace.model))
        return round(figure, 5) if math.isfinite(figure) else None


def _release(outcomes: Mapping[str, Outcome], into: nn.Module) -> dict[str, nn.Module]:
    """Each site's pick. A model is released once, or its noise could be averaged out."""
    first = next(iter(outcomes.values()))
    released = {first.model.blob.digest: first.release(first.model, into)}

    def once(pick: Candidate) -> nn.Module:
        if (digest := pick.blob.digest) not in released:
            released[digest] = first.release(pick, models.clone(into))
        return released[digest]

    return {name: once(outcome.pick) for name, outcome in outcomes.items()}


def store_model(job: Job, model: nn.Module, folder: Path) -> None:
    for name, text in job.files().items():
        write_file(folder / name, text)
    models.publish(model, folder)
