"""`fedga join`: one site's side of a federation."""

from collections.abc import Callable
from pathlib import Path

from fedga_secure.config.file import Config
from fedga_secure.errors import (
    CorruptionError,
    MismatchError,
)
from fedga_secure.genome.model import Genome
from fedga_secure.keys.folder import KeyFolder
from fedga_secure.keys.identity import Identity
from fedga_secure.keys.roster import Roster
from fedga_secure.keys.run_key import Vault
from fedga_secure.learning import models
from fedga_secure.network.line import Line
from fedga_secure.network.node import Dialer
from fedga_secure.network.site_folder import SiteFolder
from fedga_secure.protocol.envelope import Agreement, Envelope, Packet
from fedga_secure.protocol.messages import MAX_ATTACHMENTS
from fedga_secure.protocol.participant import Outcome, Participant, Site
from fedga_secure.runtime import advice
from fedga_secure.runtime.config_job import from_config
from fedga_secure.runtime.coordinator import log
from fedga_secure.runtime.local import describe, store_model
from fedga_secure.schemes.engine import Form
from fedga_secure.schemes.wire import model_size

_POOLED_LIMIT = 256 << 20  # bytes of statistics: far above the widest table's


class Member:
    def __init__(self, config: Config, identity: Identity, keys: KeyFolder, out: Path) -> None:
        self._config, self._identity, self._out = config, identity, out
        self._folder = SiteFolder(out)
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
        site = Site(self._model, job.build, self._vault, self._folder.spool)
        self._participant = Participant(identity, agreement, job.learners[identity.name], site)
        self._fatal: Exception | None = None
        self._metrics: dict[str, float] | None = None
        self.warnings, self.notes = advice.warnings(config, genome.layout), job.notes

    def run(self, wait: float, on_answer: Callable[[Envelope], object]) -> dict[str, float]:
        """Take part until the model is stored, and return its test metrics on this site's data.

        `wait` is how many seconds to keep trying while the server cannot be reached.
        """
        network = self._config.network
        assert network.address
        trusted = self._config.locate(network.certificate) if network.certificate else None
        dialer = Dialer(network.address, trusted, self._identity)

        def answer(packet: Packet) -> Packet:
            answer = self._participant.answer(packet)
            if outcome := self._participant.outcome:
                self._store(outcome)
                self._vault.forget(answer.reply.run)
            if isinstance(answer.error, MismatchError | CorruptionError):
                self._fatal = answer.error
            elif answer.error:
                log.warning("Sitting this round out: %s", describe(answer.error))
            on_answer(answer.reply)
            return answer.packet

        with self._folder.claim():
            line = Line(dialer, self._folder.spool, self._limit, wait)
            line.attend(answer, lambda: self._metrics is not None or self._fatal is not None)
        if self._fatal:
            raise self._fatal
        return self._metrics or {}

    def _store(self, outcome: Outcome) -> None:
        if outcome.pick.blob.digest != outcome.model.blob.digest:
            models.save(outcome.release(outcome.pick, self._model), self._out / "pick.safetensors")
        store_model(self._job, outcome.release(outcome.model, self._model), self._out)
        self._metrics = self._job.metrics(self._model)
