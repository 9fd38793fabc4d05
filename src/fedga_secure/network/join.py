"""`fedga join`: one site's side of a federation."""

import shutil
import time
from collections.abc import Callable
from pathlib import Path

from fedga_secure.config.file import Config
from fedga_secure.errors import (
    ConfigError,
    CorruptionError,
    MismatchError,
    NetworkError,
    RefusedError,
)
from fedga_secure.genome.model import Genome
from fedga_secure.keys.folder import KeyFolder
from fedga_secure.keys.identity import Identity
from fedga_secure.keys.roster import Roster
from fedga_secure.keys.run_key import Vault
from fedga_secure.learning import models
from fedga_secure.network.node import Node, Unreachable, connect
from fedga_secure.protocol.envelope import Agreement, Envelope
from fedga_secure.protocol.messages import MAX_ATTACHMENTS
from fedga_secure.protocol.participant import Answer, Outcome, Participant, Site
from fedga_secure.runtime import advice
from fedga_secure.runtime.config_job import from_config
from fedga_secure.runtime.coordinator import log
from fedga_secure.runtime.local import describe, store_model
from fedga_secure.schemes.engine import Form
from fedga_secure.schemes.wire import model_size
from fedga_secure.storage import sweep, writing

_POOLED_LIMIT = 256 << 20  # bytes of statistics: far above the widest table's


class Member:
    def __init__(self, config: Config, identity: Identity, keys: KeyFolder, out: Path) -> None:
        if (out / "model.safetensors").exists():
            raise ConfigError(f"{out} holds an earlier run's model; choose another folder")
        self._config, self._identity, self._out, self._spool = config, identity, out, out / "spool"
        agreement = Agreement(config, Roster.from_section(config.roster))
        self._job = job = from_config(config, identity.name)
        self._model = models.to_device(job.build(), config.device)
        genome = Genome(self._model)
        genome.check(config.max_weight)
        self._limit = max(
            _POOLED_LIMIT,
            MAX_ATTACHMENTS * model_size(config.scheme, Form.CHILD, genome.layout),
        )
        self._vault = Vault(keys, identity.name, identity.passphrase_for("run keys"))
        site = Site(self._model, job.build, self._vault, self._spool)
        self._participant = Participant(identity, agreement, job.learners[identity.name], site)
        self._last: tuple[bytes, Answer] | None = None
        self._metrics: dict[str, float] | None = None
        self.warnings, self.notes = advice.warnings(config, genome.layout), job.notes

    def run(self, wait: float, on_answer: Callable[[Envelope], object]) -> dict[str, float]:
        """Take part until the model is stored, and return its test metrics on this site's data.

        `wait` is how many seconds to keep trying while the server cannot be reached.
        """
        network, lost = self._config.network, None
        assert network.address
        trusted = self._config.locate(network.certificate) if network.certificate else None
        with writing(self._spool):
            self._spool.mkdir(parents=True, exist_ok=True)
        try:
            while self._metrics is None:
                try:
                    with connect(network.address, trusted, self._identity, self._spool) as node:
                        lost = None
                        log.info("Connected to %s.", network.address)
                        self._take_part(node, on_answer)
                except Unreachable as error:
                    if lost is None and self._metrics is None:
                        log.warning("%s; trying for %g s", error, wait)
                    if time.monotonic() - (lost := lost or time.monotonic()) > wait:
                        raise NetworkError(f"{error}. Join again to go on.") from None
                    time.sleep(1)
            return self._metrics
        finally:
            shutil.rmtree(self._spool, ignore_errors=True)

    def _take_part(self, node: Node, on_answer: Callable[[Envelope], object]) -> None:
        idle_since = time.monotonic()
        while self._metrics is None:
            try:
                if not (received := node.receive(self._limit)):
                    time.sleep(min(1, 0.02 + (time.monotonic() - idle_since) / 10))
                    continue
                message, packet = received
                # After a lost connection the same request comes again, and gets the same reply.
                if not self._last or self._last[0] != packet.head:
                    self._last = packet.head, self._participant.answer(packet)
            except RefusedError as error:
                log.warning("Refused a message from the server: %s", error)
                continue
            answer = self._last[1]
            sweep(self._spool, keep=[*answer.packet.blobs, *packet.blobs])
            if outcome := self._participant.outcome:
                self._store(outcome)
                self._vault.forget(answer.reply.run)
            if not node.reply(message, answer.packet):
                log.warning("The reply for round %d missed the deadline.", answer.reply.round)
            if isinstance(answer.error, MismatchError | CorruptionError):
                raise answer.error
            if answer.error:
                log.warning("Sitting this round out: %s", describe(answer.error))
            on_answer(answer.reply)
            idle_since = time.monotonic()

    def _store(self, outcome: Outcome) -> None:
        if outcome.pick.blob.digest != outcome.model.blob.digest:
            models.save(outcome.release(outcome.pick, self._model), self._out / "pick.safetensors")
        store_model(self._job, outcome.release(outcome.model, self._model), self._out)
        self._metrics = self._job.metrics(self._model)
