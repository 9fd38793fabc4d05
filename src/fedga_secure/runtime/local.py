"""A whole federation in one process, exchanging the same bytes as over a network."""

import math
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch
from torch import nn

from fedga_secure.config.federation import RosterSection
from fedga_secure.disclosure import spending
from fedga_secure.errors import ConfigError, FedGAError, QuorumError, StorageError
from fedga_secure.evolution.strategies import Strategy
from fedga_secure.genome.local import Values, personalise
from fedga_secure.genome.model import Genome, shared_genome
from fedga_secure.genome.shelf import Shelf
from fedga_secure.learning import models
from fedga_secure.migrate.run_key import OldSecrets
from fedga_secure.parties.agreement import Agreement
from fedga_secure.parties.identity import Identity
from fedga_secure.parties.roster import Roster
from fedga_secure.parties.run_key import Vault
from fedga_secure.protocol.records import RoundRecord
from fedga_secure.protocol.server.run import Server
from fedga_secure.protocol.server.state import State
from fedga_secure.protocol.site.journal import Journal
from fedga_secure.protocol.site.opening import Candidate, Opener, Outcome
from fedga_secure.protocol.site.participant import Participant
from fedga_secure.protocol.site.workspace import Workspace
from fedga_secure.report.summary import Summary
from fedga_secure.runtime import advice, local_keys, outputs, personal
from fedga_secure.runtime.coordinator import coordinate, summarise
from fedga_secure.runtime.extension import Earlier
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
    extends: Earlier | None = None  # the job must start from its folder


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
        genome = shared_genome(job.build(), settings.training.local)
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
        model = models.to_device(self._job.build(), self._device)
        if earlier := output.extends if output else None:
            earlier.check_sites({name: each.samples for name, each in self._job.learners.items()})
        self._job.rehearse(model, saving=bool(output))
        with ExitStack() as stack:
            place = self._place(stack, output)
            journal = Journal(
                output.folder / spending.JOURNAL if output and self._settings.privacy else None
            )
            job = self._job.protected(self._settings, model, journal, local=True)
            if job.protection and not place.state:
                job.protection.check_budgets()
            state = place.state or (earlier.state(self._settings) if earlier else None)
            server = Server(
                self._server_identity, self._agreement, state, self._strategy, place.spool
            )
            server.state.progress.delivered.clear()  # the sites' memory did not outlast the stop
            workspace = Workspace(
                model,
                self._job.build,
                place.vault,
                place.spool,
                Shelf(place.spool),
                self._job.start,
                place.old.key if place.old else None,
                durable=place.folder.spool if place.folder else None,
                earlier=personal.stored(self._job.earlier, [*self._identities]),
            )
            participants = {
                name: Participant(
                    identity,
                    self._agreement,
                    job.learner(name),
                    workspace,
                    None,
                    partial(getattr(job, "evaluation", lambda *_: None), name),
                )
                for name, identity in self._identities.items()
            }
            sites = LocalSites(participants, self._settings.deadline)
            notes = [*self.notes, earlier.note] if earlier else self.notes
            session = _Session(job, server, sites, workspace, place, self._home, notes)
            return session.run(on_round)

    def _place(self, stack: ExitStack, output: Output | None) -> "_Place":
        if not output:
            if self._layout.values * len(self._identities) <= _SPOOL_FROM:
                return _Place(Vault())
            spool = stack.enter_context(tempfile.TemporaryDirectory(prefix="fedga-"))
            return _Place(Vault(), Path(spool))
        if output.keys.resolve().is_relative_to(output.folder.resolve()):
            raise ConfigError("the key folder must lie outside the output folder")
        folder = RunFolder(output.folder)
        state = stack.enter_context(folder.open(output.resume, extending=bool(output.extends)))
        for name, text in output.remember.items() if not state else ():
            write_file(folder.spool / name, text)
        vault = local_keys.vault_for(folder, output.keys, state.progress if state else None)
        is_old = state and state.progress.old_run
        old = local_keys.old_secrets(folder, output.keys) if is_old else None
        return _Place(vault, folder.spool, folder, state, old)


@dataclass(frozen=True)
class _Place:
    """Where a run keeps things, and what it found there."""

    vault: Vault
    spool: Path | None = None
    folder: RunFolder | None = None
    state: State | None = None
    old: OldSecrets | None = None


@dataclass
class _Session:
    """The parties at work, from the first exchange to the results."""

    job: Job
    server: Server
    sites: LocalSites
    workspace: Workspace
    place: _Place
    home: torch.device  # where the caller's model was
    notes: list[str]
    history: list[RoundRecord] = field(default_factory=list)
    start: float = field(default_factory=time.perf_counter)

    def run(self, on_round: Callable[[RoundRecord], object] | None) -> Result:
        folder = self.place.folder
        self.history += folder.history() if folder else []
        try:
            coordinate(self.server, self.sites, lambda record: self._save(record, on_round))
        except FedGAError as cause:
            error = self.sites.explained(cause) if isinstance(cause, QuorumError) else cause
            has_model = self.server.state.progress.memory.trained and self.sites.outcomes()
            if has_model and not isinstance(error, StorageError):
                error.result = self._conclude(stop="it could not go on")
                where = f"in {folder.path}" if folder else "this error's `result`"
                error.args = (f"{error}\nThe best model so far is {where}.",)
            raise error from error.__cause__
        result = self._conclude()
        if folder:
            folder.publish(self.server, result.summary, self.history, outputs.data_hashes(self.job))
            folder.finish()
        self.place.vault.forget(self.server.state.progress.run)
        if self.place.old:
            self.place.old.path.unlink()
        return result

    def _save(
        self, record: RoundRecord | None, on_round: Callable[[RoundRecord], object] | None
    ) -> None:
        if record:
            if record.groups:
                _note_test(record, self._test())
            elif self.history:  # nothing was bred, and after a resume no site is prepared yet
                last = self.history[-1]
                record.test_metric, record.test_metrics = last.test_metric, last.test_metrics
            self.history.append(record)
        if self.place.folder:
            self.place.folder.save(self.server.state, record, keep=self.sites.blobs)
        elif self.place.spool:
            sweep(self.place.spool, keep=[*self.server.state.blobs, *self.sites.blobs])
        if record and on_round:
            on_round(record)

    def _test(self) -> dict[str, float]:
        run = self.server.state.progress.run
        if not (self.job.test and (secrets := self.place.vault.get(run))):
            return {}
        family, model = self.server.preview()
        local = self._mean_of(self.sites.local_values(run, family.round))
        genome = Genome(personalise(self.workspace.model, local), workspace=True, local=local)
        opener = Opener(run, secrets, self.server.agreement.settings, genome.layout)
        opener.candidates([family], [model.blob])[0].load(genome)
        return self.job.measure(self.job.for_testing(self.workspace.model))

    def _mean_of(self, local: Mapping[str, Values]) -> Values:
        """What stands in for local parameters in the global model."""
        return personal.mean([*local.values()], [self.job.learners[n].samples for n in local])

    def _conclude(self, stop: str | None = None) -> Result:
        model, outcomes = self.workspace.model, self.sites.outcomes()
        outcome, seconds = next(iter(outcomes.values())), time.perf_counter() - self.start
        summary = summarise(self.server, self.history, seconds, stop, networked=False)
        summary.final_round, summary.notes = outcome.bred_in, self.notes
        picks = _release(outcomes, model)
        local = self.sites.local_values(outcome.model.run, outcome.model.bred_in)
        personalise(model, self._mean_of(local))
        own = personal.Personalised(dict.fromkeys(local, model), local) if outcome.local else {}
        outputs.add_results(summary, self.job, model, outcome, local=True, own=own)
        if summary.metrics and outcome.bred_in:
            # That round's mean model was tested, and another child may have been returned.
            _note_test(self.history[outcome.bred_in - 1], summary.metrics)
        if folder := self.place.folder:
            folder.claim_results()
            outputs.store_model(self.job, model, folder.path)
            personal.store(local, folder.path)
        for each in (model, *picks.values()):
            each.to(self.home)
        kept = personal.Personalised(picks, local) if outcome.local else picks
        return Result(model, kept, self.history, summary)


def _note_test(record: RoundRecord, figures: Mapping[str, float]) -> None:
    record.test_metrics = {n: float(f"{v:.6g}") for n, v in figures.items() if math.isfinite(v)}
    record.test_metric = record.test_metrics.get(next(iter(figures), ""))


def _release(outcomes: Mapping[str, Outcome], into: nn.Module) -> dict[str, nn.Module]:
    """Each site's pick. A model is released once, or its noise could be averaged out."""
    first = next(iter(outcomes.values()))
    released = {first.model.blob.digest: first.release(first.model, into)}

    def once(pick: Candidate) -> nn.Module:
        if (digest := pick.blob.digest) not in released:
            released[digest] = first.release(pick, models.clone(into))
        return released[digest]

    return {name: once(outcome.pick) for name, outcome in outcomes.items()}
