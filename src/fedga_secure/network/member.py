"""A site in a real federation: what it does about each answer, and how its part ends."""

from collections.abc import Callable
from typing import NoReturn

from fedga_secure.errors import CorruptionError, FedGAError, MismatchError, StorageError, describe
from fedga_secure.network.keeper import Keeper, SiteResult
from fedga_secure.network.line import Line
from fedga_secure.protocol import messages as m
from fedga_secure.protocol.envelope import Packet
from fedga_secure.protocol.site.opening import Outcome
from fedga_secure.protocol.site.participant import Answer, Participant
from fedga_secure.runtime.coordinator import log
from fedga_secure.storage import Blob

_BRIEFLY = 15.0  # seconds to wait for a server from which little is left to expect


class SiteRound(m.Report):
    """What a site told the server about one round."""

    round: int


class Member:
    def __init__(
        self,
        participant: Participant,
        keeper: Keeper,
        wait: float,
        on_round: Callable[[SiteRound], object] | None,
    ) -> None:
        self._participant, self._keeper = participant, keeper
        self._wait, self._on_round = wait, on_round
        self.run: str | None = None
        self._delivered: Outcome | None = None  # the latest, once it is stored
        self._trained_since = False  # a delivery, or the start
        self._bug: Exception | None = None  # of a learner that has never worked
        self._fatal: FedGAError | None = None

    def take_part(self, line: Line) -> SiteResult:
        """If the run cannot go on, the error's `result` and the folder have its best model."""
        try:
            line.attend()
            if self._fatal:
                raise self._fatal
        except FedGAError as error:
            if not self._is_delivered():
                self._give_up(error)
            log.warning("The server left before it closed the run. If it asks, join again.")
        return self._keeper.result()

    def is_closed(self) -> bool:
        return self.run is not None and self._participant.journal.of(self.run).closed

    # What the line calls.

    def answer(self, request: Packet) -> Packet:
        answer = self._participant.answer(request)
        self._keeper.folder.check_run(answer.reply.run)
        self.run = answer.reply.run
        if (outcome := self._participant.outcome) and outcome is not self._delivered:
            self._keeper.store(outcome)  # before the server hears that it arrived
            self._delivered, self._trained_since = outcome, False
            if not outcome.finished:
                folder = self._keeper.folder.path
                log.warning("The run has stopped; its best model is in %s.", folder)
        if answer.error:
            self._note_failure(answer, answer.error)
        elif isinstance(report := answer.reply.body, m.Report):
            self._trained_since, self._bug = True, None
            if self._on_round:
                self._on_round(SiteRound(round=answer.reply.round, **dict(report)))
        return answer.packet

    def is_done(self) -> bool:
        return self._fatal is not None or self.is_closed()

    def patience(self) -> float:
        return min(self._wait, _BRIEFLY) if self._is_delivered() or self._bug else self._wait

    def blobs(self) -> list[Blob]:
        return self._participant.blobs

    def _is_delivered(self) -> bool:
        return bool(self._delivered and self._delivered.finished)

    def _note_failure(self, answer: Answer, error: Exception) -> None:
        if isinstance(error, MismatchError | CorruptionError):
            self._fatal = error
            return
        assert isinstance(answer.reply.body, m.Decline)
        if (problem := answer.reply.body.problem) in ("no_key", "no_model"):
            log.info("Asking the others again, since %s.", error)
            return
        trace = None if isinstance(error, FedGAError) or self._bug else error
        log.warning("Sitting this round out: %s", describe(error), exc_info=trace)
        if problem == "failed" and not (self._trained_since or self._delivered):
            self._bug = error
        if self._participant.is_broken:
            self._fatal = FedGAError("this site has never trained")

    def _give_up(self, error: FedGAError) -> NoReturn:
        if self._bug:
            message = f"this site has failed in every round: {describe(self._bug)}"
            raise FedGAError(message) from self._bug
        last = self._participant.salvage()
        if not isinstance(error, StorageError) and self._trained_since and last and last.bred_in:
            self._keeper.store(last)
        elif not self._delivered:
            raise error
        error.result = self._keeper.result()
        error.args = (f"{error}\nThe best model so far is in {self._keeper.folder.path}.",)
        raise error
