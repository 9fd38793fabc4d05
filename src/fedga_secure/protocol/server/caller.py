"""Putting questions to the sites.

The server's parts are generators. They yield an `Inbox` for a transport to fill, or a `Save` for
the state to be stored, and so do no input or output themselves.
"""

from collections import defaultdict
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import NamedTuple, TypeVar

from fedga_secure.aggregation.messages import Upload
from fedga_secure.crypto.server_key import ServerKey
from fedga_secure.errors import CorruptionError, QuorumError, bullets
from fedga_secure.parties.agreement import Agreement
from fedga_secure.parties.identity import Identity
from fedga_secure.protocol import messages as m
from fedga_secure.protocol.envelope import Envelope
from fedga_secure.protocol.exchanges import Wait
from fedga_secure.protocol.records import RoundRecord
from fedga_secure.protocol.server.inbox import Expecting, Inbox, Question
from fedga_secure.protocol.server.state import State
from fedga_secure.storage import Blob

TRIES = 8  # in a row at one exchange that bring no new reply


@dataclass(frozen=True)
class Save:
    """The state must be stored before the run goes on."""

    record: RoundRecord | None = None  # of the round that has just closed


T = TypeVar("T")
Steps = Generator[Inbox | Save, None, T]


class Call(NamedTuple):
    """One request, signed once for all who get it."""

    names: Iterable[str]
    body: m.Request
    attachments: Sequence[Blob] = ()


@dataclass
class Costs:
    """What a round's exchanges have taken."""

    round: int
    bytes_up: int = 0
    bytes_down: int = 0
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    refused: list[str] = field(default_factory=list)


class Caller:
    """Signs requests, asks again where that helps, and counts the costs."""

    def __init__(
        self, identity: Identity, agreement: Agreement, state: State, spool: Path | None
    ) -> None:
        self._identity, self.agreement, self.state, self.spool = identity, agreement, state, spool
        self.settings, self.progress = agreement.settings, state.progress
        self.progress.starts += 1
        self._exchanges = count(self.progress.starts << 32)
        self._held: dict[str, set[str]] = {}  # digests of the models that each site was last sent
        self.costs: Costs | None = None  # of the round that is under way

    @property
    def key(self) -> ServerKey:
        """The public half of the run key."""
        assert self.progress.key
        return ServerKey(self.progress.key)

    @property
    def members(self) -> list[str]:
        """The sites that hold the run key."""
        return sorted(self.progress.members)

    def ask(self, *calls: Call, expecting: Expecting | None = None) -> Steps[Inbox]:
        """Make one exchange, and ask again those who are missing while there are not enough.

        A site answers a repeated request as it did the first time, so asking again is always safe.
        """
        expecting, recipients = expecting or Expecting(), [(list(c.names), c) for c in calls]
        inbox = yield from self._ask_once(recipients, expecting, before=None)
        fruitless = 0
        for _ in range(TRIES * 4):
            if fruitless + 1 >= TRIES or not (again := self._worth_asking_again(inbox)):
                break
            heard = len(inbox.received)
            some = [([name for name in names if name in again], call) for names, call in recipients]
            inbox = yield from self._ask_once(some, expecting, before=inbox)
            fruitless = 0 if len(inbox.received) > heard else fruitless + 1

        self.progress.members -= set(inbox.declined("no_key"))  # invited again, like any newcomer
        if self.costs:
            self.costs.refused += [f"{name}: {why}" for name, why in inbox.refused.items()]
        if (witnesses := inbox.declined("corrupt")) and self.progress.phase != "retired":
            raise CorruptionError(
                f"{witnesses[0]} reports that a model failed its check on decryption, so the run "
                "key is retired. A new run can start from the last model that passed (--start-from)"
            )
        return inbox

    def _worth_asking_again(self, inbox: Inbox) -> set[str]:
        # A site that has restarted has lost its ticket and its mailbox, and refuses a replay.
        again = {name for name in inbox.restarted if inbox.wait(name) is not Wait.NOT}
        again.update(inbox.declined("no_model"))
        if not inbox.has_enough:
            again |= set(inbox.silent) - inbox.offline
        return again

    def _ask_once(
        self, calls: Sequence[tuple[list[str], Call]], expecting: Expecting, before: Inbox | None
    ) -> Steps[Inbox]:
        exchange, asked = next(self._exchanges), dict[str, Question]()
        for names, call in calls:
            if names:
                question = self._signed(call, exchange)
                asked |= {name: self._without_what_is_held(name, question) for name in names}
        inbox = Inbox(self.agreement, self.progress, asked, expecting, before)
        if asked:
            yield inbox
        for name in inbox.problems().keys() | inbox.restarted:
            self._held.pop(name, None)
        self._count_costs(inbox)
        return inbox

    def _signed(self, call: Call, exchange: int) -> Question:
        envelope = Envelope(
            run=self.progress.run,
            round=self.costs.round if self.costs else self.progress.round,
            exchange=exchange,
            agreement=self.agreement.digest,
            body=call.body,
        ).addressed(self._identity, call.attachments)
        return Question(envelope, envelope.sign(self._identity, call.attachments))

    def _without_what_is_held(self, name: str, question: Question) -> Question:
        """An empty attachment stands for one that the site was just sent."""
        held, packet = self._held.get(name, set()), question.packet
        self._held[name] = {blob.digest for blob in packet.blobs} or held
        blobs = tuple(Blob(b"") if blob.digest in held else blob for blob in packet.blobs)
        return replace(question, packet=replace(packet, blobs=blobs))

    def _count_costs(self, inbox: Inbox) -> None:
        """Among those who replied."""
        replies = {name: inbox.received[name] for name in inbox.asked if name in inbox.received}
        up = sum(reply.packet.size for reply in replies.values())
        down = sum(inbox.asked[name].packet.size for name in replies)
        if not (costs := self.costs):
            self.progress.other_bytes += up + down
            return
        costs.bytes_up += up
        costs.bytes_down += down
        for body in (reply.body for reply in replies.values()):
            if isinstance(body, Upload):
                costs.seconds["encrypt"] += body.seconds
            elif isinstance(body, m.Scored | m.Audited):
                for activity, seconds in body.seconds.items():
                    costs.seconds[activity] += seconds


def at_least(count: int, kind: type) -> Expecting:
    """Expect so many replies of one kind."""
    return Expecting(enough=lambda inbox: len(inbox.replies(kind)) >= count)


def require_quorum(count: int, fewest: int, when: str, failures: dict[str, str]) -> None:
    """Stop the run, naming who is missing and why, if too few are there."""
    if count < fewest:
        title = f"{when}: below quorum, with {count} of the {fewest} participants needed"
        raise QuorumError(bullets(title, [f"{name}: {why}" for name, why in failures.items()]))
