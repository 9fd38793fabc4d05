"""The server: the whole run, from the invitations to the delivery."""

from pathlib import Path

from fedga_secure.crypto.wire import EncryptedModel
from fedga_secure.errors import ConfigError, CorruptionError, QuorumError, bullets
from fedga_secure.evolution.steps import Rules
from fedga_secure.evolution.strategies import Strategy, strategy_for
from fedga_secure.migrate import checkpoint as legacy
from fedga_secure.parties.agreement import Agreement
from fedga_secure.parties.identity import Identity
from fedga_secure.protocol.pedigree import Family
from fedga_secure.protocol.server import admission, closing, rounds
from fedga_secure.protocol.server.caller import Caller, Save, Steps
from fedga_secure.protocol.server.state import Progress, State
from fedga_secure.settings.run import differences


class Server:
    def __init__(
        self,
        identity: Identity,
        agreement: Agreement,
        state: State | None = None,
        strategy: Strategy | None = None,
        spool: Path | None = None,
    ) -> None:
        if identity.public != agreement.roster.server:
            raise ConfigError(f"{identity.name!r} is not the roster's server")
        settings, roster = agreement.settings, agreement.roster.participants
        self.agreement, self._strategy = agreement, strategy or strategy_for(settings)
        self.state = state or State(Progress(terms=settings.terms()))
        progress = self.state.progress
        if progress.phase == "retired":
            raise CorruptionError(
                "this run's key was retired after a failed check, so it cannot go on. "
                "A new run can start from the last model that passed (--start-from)"
            )
        if "inherited" in self.state.models:
            legacy.carry_over(progress, settings)
        if found := differences(
            settings.terms(), {"min_people": 5} | progress.terms, "in the checkpoint"
        ):
            raise ConfigError(bullets("a run resumes only with its own settings", found))
        if progress.key and len(roster) > progress.capacity:
            raise ConfigError(f"this run has room for {progress.capacity} participants at most")
        progress.members &= roster.keys()
        progress.samples = {name: n for name, n in progress.samples.items() if name in roster}
        progress.delivered &= roster.keys()
        self._caller = Caller(identity, agreement, self.state, spool)

    def steps(self) -> Steps[None]:
        """The driver fills each Inbox, and stores the state at each Save."""
        caller, progress = self._caller, self.state.progress
        if progress.key is None:
            yield from admission.found(caller)
        yield Save()
        try:
            yield from self._founded()
        except QuorumError:
            if progress.memory.trained:
                yield from closing.suspend(caller)
            raise
        except CorruptionError:
            yield from closing.retire(caller)
            raise

    def _founded(self) -> Steps[None]:
        caller, progress = self._caller, self.state.progress
        rules = Rules(caller.settings, self._strategy, max(1, progress.packing.layout.weight_genes))
        if progress.open_round:  # its tickets are gone, and there is never a second upload
            yield from rounds.close(caller, progress.open_round)
        while progress.phase == "train":
            yield from rounds.play(caller, rules)
        if progress.phase == "assess":
            yield from closing.assess(caller)
        if progress.phase == "evaluate":
            yield from closing.evaluate(caller)
        yield from closing.deliver(caller)

    def preview(self) -> tuple[Family, EncryptedModel]:
        """The model that the run would end with if it stopped now. Local runs test it."""
        return closing.preview(self._caller)
