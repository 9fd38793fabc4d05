"""Putting questions to the sites. The server's parts are generators of steps for a driver."""

from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import NamedTuple, TypeVar

from fedga_secure.crypto.packing import Packing
from fedga_secure.crypto.server_key import ServerKey
from fedga_secure.crypto.wire import EncryptedModel
from fedga_secure.errors import CorruptionError, QuorumError, bullets
from fedga_secure.parties.agreement import Agreement
from fedga_secure.parties.identity import Identity
from fedga_secure.protocol import messages as m
from fedga_secure.protocol.envelope import Envelope, digest_of
from fedga_secure.protocol.records import RoundRecord
from fedga_secure.protocol.server.inbox import Inbox, Question
from fedga_secure.protocol.server.state import State
from fedga_secure.storage import Blob

_TRIES = 3  # at an exchange during which sites restart


@dataclass(frozen=True)
class Save:
    """The state must be stored before the run goes on."""

    record: RoundRecord | None = None


T = TypeVar("T")
Steps = Generator[Inbox | Save, None, T]


class Call(NamedTuple):
    """One request, signed once for all who get it."""

    names: Iterable[str]
    body: m.Request
    models: Sequence[EncryptedModel] = ()


class Caller:
    def __init__(
        self, identity: Identity, agreement: Agreement, state: State, spool: Path | None
    ) -> None:
        self._identity, self.agreement, self.state, self.spool = identity, agreement, state, spool
        self.settings, self.progress = agreement.settings, state.progress
        self.progress.starts += 1
        self._exchanges = count(self.progress.starts << 32)
        self._held: dict[str, set[str]] = {}  # digests of the models that each site was last sent

    @property
    def key(self) -> ServerKey:
        assert self.progress.key
        return ServerKey(self.progress.key)

    @property
    def members(self) -> list[str]:
        return sorted(self.progress.members)

    def ask(
        self, *calls: Call, round: int | None = None, upload: Packing | None = None
    ) -> Steps[Inbox]:
        """One exchange, of the given round or else outside the rounds."""
        for _ in range(_TRIES):
            if not (inbox := (yield from self._ask_once(calls, round, upload))).is_spoilt:
                break
        return inbox

    def _ask_once(
        self, calls: Sequence[Call], round: int | None, upload: Packing | None
    ) -> Steps[Inbox]:
        progress, exchange = self.progress, next(self._exchanges)
        asked: dict[str, Question] = {}
        for names, body, models in calls:
            envelope = Envelope(
                run=progress.run,
                round=round or progress.round,
                exchange=exchange,
                agreement=self.agreement.digest,
                body=body,
            )
            packet = envelope.sign(self._identity, [model.blob for model in models])
            question = Question(envelope, packet, digest_of(packet.head))
            digests = {blob.digest for blob in packet.blobs}
            for name in names:
                asked[name] = question if round else self._lean(name, question)
                self._held[name] = digests or self._held.get(name, set())
        inbox = Inbox(self.agreement, progress, asked, upload)
        if asked:
            yield inbox

        for name in inbox.failures().keys() | inbox.restarted:
            del self._held[name]
        progress.members -= set(inbox.declined("no_key"))  # invited again, like any newcomer
        if not round:
            progress.other_bytes += sum(inbox.traffic())
        if (witnesses := inbox.declined("corrupt")) and progress.phase != "retired":
            raise CorruptionError(
                f"{witnesses[0]} reports that a model failed its check on decryption, so the run "
                "key is retired. A new run can start from the last model that passed (--start-from)"
            )
        return inbox

    def _lean(self, name: str, question: Question) -> Question:
        """With an empty blob for each model that the site holds."""
        held, packet = self._held.get(name, ()), question.packet
        blobs = tuple(Blob(b"") if blob.digest in held else blob for blob in packet.blobs)
        return replace(question, packet=replace(packet, blobs=blobs))


def require_quorum(count: int, fewest: int, when: str, failures: dict[str, str]) -> None:
    if count < fewest:
        title = f"{when}: below quorum, with {count} of the {fewest} participants needed"
        raise QuorumError(bullets(title, [f"{name}: {why}" for name, why in failures.items()]))
