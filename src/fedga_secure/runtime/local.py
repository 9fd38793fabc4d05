"""A whole federation in one process, exchanging the same bytes as over a network."""

import copy
import os
import secrets
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import nn

from fedga_secure.config.federation import RosterSection
from fedga_secure.errors import ConfigError, FedGAError, KeyFileError, QuorumError, bullets
from fedga_secure.evolution.strategies import Strategy
from fedga_secure.genome.model import Genome
from fedga_secure.keys.folder import KeyFolder
from fedga_secure.keys.identity import Identity
from fedga_secure.keys.roster import Roster
from fedga_secure.keys.run_key import Vault
from fedga_secure.learning import models
from fedga_secure.lockbox import PASSPHRASE_VARIABLE
from fedga_secure.protocol.envelope import Agreement, Packet
from fedga_secure.protocol.inbox import Inbox
from fedga_secure.protocol.participant import Outcome, Participant, Site
from fedga_secure.protocol.records import RoundRecord
from fedga_secure.protocol.server import Server
from fedga_secure.report.summary import Summary
from fedga_secure.runtime import advice
from fedga_secure.runtime.coordinator import coordinate, log, summarise
from fedga_secure.runtime.folder import RunFolder
from fedga_secure.runtime.job import Job
from fedga_secure.schemes.wire import EncryptedModel
from fedga_secure.settings.run import Settings
from fedga_secure.storage import read_file, sweep, write_file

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


class LocalTransport:
    """Asks the participants in turn. Each has the whole deadline, as if they worked at once."""

    def __init__(self, participants: Mapping[str, Participant], deadline: float | None) -> None:
        self._participants, self._deadline = participants, deadline
        self.errors: dict[str, Exception] = {}  # each participant's latest

    def exchange(self, inbox: Inbox) -> Iterator[tuple[str, Packet]]:
        failed = {}
        for name, question in inbox.asked.items():
            start = time.monotonic()
            answer = self._participants[name].answer(question.packet)
            if answer.error:
                failed[name] = self.errors[name] = answer.error
            elif question.envelope.body.kind == "train":
                self.errors.pop(name, None)
            if self._deadline is None or time.monotonic() - start <= self._deadline:
                yield name, answer.packet
        if len(failed) < len(self._participants):  # or else the run is about to stop, and say why
            for name, error in failed.items():
                log.warning("%s sits this round out: %s", name, describe(error))


def describe(error: Exception) -> str:
    return str(error) if isinstance(error, FedGAError) else f"{type(error).__name__}: {error}"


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
        model = job.build()
        genome = Genome(model)
        genome.check(settings.max_weight)
        self._layout = genome.layout
        self._home = genome.tensors()[0].device
        self._model = models.to_device(model, device)
        self.warnings = advice.warnings(settings, self._layout, len(members))
        self.notes = job.notes + advice.notes(settings, len(members))

    def run(
        self, output: Output | None = None, on_round: Callable[[RoundRecord], object] | None = None
    ) -> Result:
        start = time.perf_counter()
        with ExitStack() as stack:
            stack.enter_context(torch.random.fork_rng(devices=[]))
            folder, state, spool, vault = None, None, None, Vault()
            if output:
                if output.keys.resolve().is_relative_to(output.folder.resolve()):
                    raise ConfigError("the key folder must lie outside the output folder")
                folder = RunFolder(output.folder)
                state, spool = stack.enter_context(folder.open(output.resume)), folder.spool
                for name, text in output.remember.items() if not state else ():
                    write_file(spool / name, text)
                vault = _split_vault(folder, output.keys, state.progress.run if state else None)
            elif self._layout.values * len(self._identities) > _SPOOL_FROM:
                spool = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fedga-")))
            server = Server(self._server_identity, self._agreement, state, self._strategy, spool)
            history = folder.history() if folder else []

            def save(record: RoundRecord | None) -> None:
                if record:
                    record.test_metric = self._test(server, vault)
                    history.append(record)
                if folder:
                    folder.save(server.state, record)
                elif spool:
                    sweep(spool, keep=server.state.blobs)
                if record and on_round:
                    on_round(record)

            site = Site(self._model, self._job.build, vault, spool)
            model, picks = self._release(self._train(server, site, save))
            summary = summarise(server, history, time.perf_counter() - start)
            summary.metrics, summary.notes = self._job.metrics(model), self.notes
            if folder:
                store_model(self._job, model, folder.path)
                folder.publish(summary, history)
                folder.finish()
            vault.forget(server.state.progress.run)
        return Result(
            model.to(self._home),
            {n: pick.to(self._home) for n, pick in picks.items()},
            history,
            summary,
        )

    def _train(
        self, server: Server, site: Site, save: Callable[[RoundRecord | None], None]
    ) -> dict[str, Outcome]:
        participants = {
            name: Participant(identity, self._agreement, self._job.learners[name], site)
            for name, identity in self._identities.items()
        }
        transport = LocalTransport(participants, self._settings.deadline)
        try:
            coordinate(server, transport, save)
        except QuorumError as error:
            if not transport.errors:
                raise
            causes = {describe(cause): name for name, cause in transport.errors.items()}
            found = bullets("the causes", [f"{name}: {cause}" for cause, name in causes.items()], 5)
            raise QuorumError(f"{error}\n{found}") from next(iter(transport.errors.values()))
        return {name: each.outcome for name, each in participants.items() if each.outcome}

    def _test(self, server: Server, vault: Vault) -> float | None:
        held = vault.get(server.state.progress.run)
        if not (self._job.test and held):
            return None
        held.key.decrypt(server.preview(), self._model, exact=True)
        return round(float(self._job.test(self._model.eval())), 5)

    def _release(self, outcomes: dict[str, Outcome]) -> tuple[nn.Module, dict[str, nn.Module]]:
        """Each distinct model is released once, or its noise could be averaged out."""
        first = next(iter(outcomes.values()))
        self._model.zero_grad()
        released = {first.model.blob.digest: first.release(first.model, self._model)}

        def once(encrypted: EncryptedModel) -> nn.Module:
            if (digest := encrypted.blob.digest) not in released:
                released[digest] = first.release(encrypted, copy.deepcopy(self._model))
            return released[digest]

        return self._model, {name: once(outcome.pick) for name, outcome in outcomes.items()}


def store_model(job: Job, model: nn.Module, folder: Path) -> None:
    for name, text in job.files().items():
        write_file(folder / name, text)
    models.save(model, folder / "model.safetensors")


def _split_vault(folder: RunFolder, keys: Path, resumed: str | None) -> Vault:
    """With no identity to lock the run key, a random token in the checkpoint does.

    Neither folder opens anything without the other.
    """
    token = folder.spool / "token"
    if not resumed:
        write_file(token, secrets.token_hex(32), mode=0o600)
    passphrase = read_file(token, "the checkpoint").hex() + os.environ.get(PASSPHRASE_VARIABLE, "")
    vault = Vault(KeyFolder(keys), "local", passphrase)
    if resumed and not vault.get(resumed):
        raise KeyFileError(
            f"this run's key is not in {keys.resolve()}; name its key folder with --keys"
        )
    return vault
