"""The sites of a local run, as a transport."""

import time
from collections.abc import Iterator, Mapping

from fedga_secure.errors import FedGAError, QuorumError, bullets, describe
from fedga_secure.genome.local import Values
from fedga_secure.protocol import messages as m
from fedga_secure.protocol.envelope import Packet
from fedga_secure.protocol.server.inbox import Inbox
from fedga_secure.protocol.site.opening import Outcome
from fedga_secure.protocol.site.participant import Participant
from fedga_secure.runtime.coordinator import log
from fedga_secure.storage import Blob


class LocalSites:
    """Asks the participants in turn. Each has the whole deadline, as if they worked at once."""

    def __init__(self, participants: Mapping[str, Participant], deadline: float | None) -> None:
        self._participants, self._deadline = participants, deadline
        self._errors: dict[str, Exception] = {}  # each participant's latest
        self._traced: set[str] = set()

    @property
    def blobs(self) -> list[Blob]:
        """Those of the sites that trained last. Sites that rest need not keep a model each."""
        sites = self._participants
        return [blob for name in self._latest() or sites for blob in sites[name].blobs]

    def outcomes(self) -> dict[str, Outcome]:
        """What was delivered, or else the last model that passed its check."""
        delivered = {n: each.outcome for n, each in self._participants.items() if each.outcome}
        if delivered or not (latest := self._latest()):
            return delivered
        first = next(iter(latest.values()))
        return latest | {name: first for name in self._participants if name not in latest}

    def _latest(self) -> dict[str, Outcome]:
        salvaged = {n: last for n, each in self._participants.items() if (last := each.salvage())}
        newest = max((last.rounds for last in salvaged.values()), default=0)
        return {name: last for name, last in salvaged.items() if last.rounds == newest}

    def local_values(self, run: str, bred_in: int) -> dict[str, Values]:
        sites = self._participants.items()
        return {name: each.personal.values(run, bred_in) for name, each in sites}

    def exchange(self, inbox: Inbox) -> Iterator[tuple[str, Packet]]:
        failed = {}
        for name, question in inbox.asked.items():
            start = time.monotonic()
            answer = self._participants[name].answer(question.packet)
            if answer.error:
                failed[name] = self._errors[name] = answer.error
            elif isinstance(answer.reply.body, m.Report):
                self._errors.pop(name, None)
            if self._deadline is None or time.monotonic() - start <= self._deadline:
                yield name, answer.packet
        if len(failed) < len(self._participants):  # or else the run is about to stop, and say why
            for name, error in failed.items():
                self._complain(name, error)

    def explained(self, error: QuorumError) -> QuorumError:
        """The server hears only kinds of failure; here the causes are known."""
        if not self._errors:
            return error
        causes = {describe(cause): name for name, cause in self._errors.items()}
        found = bullets("the causes", [f"{name}: {cause}" for cause, name in causes.items()], 5)
        fuller = QuorumError(f"{error}\n{found}")
        fuller.__cause__ = next(iter(self._errors.values()))
        return fuller

    def _complain(self, name: str, error: Exception) -> None:
        if self._participants[name].is_broken:
            raise FedGAError(f"{name} has failed in every round: {describe(error)}") from error
        is_new_bug = not isinstance(error, FedGAError) and name not in self._traced
        trace = error if is_new_bug else None
        log.warning("%s sits this round out: %s", name, describe(error), exc_info=trace)
        self._traced.add(name)
