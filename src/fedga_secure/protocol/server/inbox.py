"""One exchange as the server sees it: who was asked what, and which replies are accepted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from fedga_secure.crypto.packing import Packing
from fedga_secure.crypto.server_key import ServerKey
from fedga_secure.crypto.wire import EncryptedModel, Form, model_size
from fedga_secure.errors import FedGAError, RefusedError
from fedga_secure.parties.agreement import Agreement
from fedga_secure.protocol import messages as m
from fedga_secure.protocol import tickets
from fedga_secure.protocol.envelope import Envelope, Packet, verify
from fedga_secure.protocol.exchanges import EXCHANGES, Exchange, Wait
from fedga_secure.protocol.pedigree import Member
from fedga_secure.protocol.server.state import Progress

B = TypeVar("B")


@dataclass(frozen=True)
class Question:
    envelope: Envelope
    packet: Packet
    digest: bytes

    @property
    def exchange(self) -> Exchange:
        return EXCHANGES[type(self.envelope.body)]


@dataclass(frozen=True)
class Received:
    body: m.Body
    packet: Packet
    models: Sequence[EncryptedModel]


class Inbox:
    def __init__(
        self,
        agreement: Agreement,
        progress: Progress,
        asked: dict[str, Question],
        upload: Packing | None,
    ) -> None:
        self._agreement, self._progress, self._upload = agreement, progress, upload
        self.asked = asked
        self.received: dict[str, Received] = {}
        self.refused: dict[str, str] = {}  # each sender's latest refusal
        self.restarted: set[str] = set()  # since they were asked; the transport knows

    def replies(self, kind: type[B]) -> dict[str, B]:
        """In the order of asking, so that the order of arrival does not matter."""
        bodies = {name: self.received[name].body for name in self.asked if name in self.received}
        return {name: body for name, body in bodies.items() if isinstance(body, kind)}

    def declined(self, problem: m.Problem) -> list[str]:
        return [name for name, body in self.replies(m.Decline).items() if body.problem == problem]

    def failures(self) -> dict[str, str]:
        """Why each of those who were asked gave no usable reply."""
        silent = [name for name in self.asked if name not in self.received]
        return {name: self.refused.get(name, "no reply in time") for name in silent} | {
            name: m.PROBLEMS[decline.problem] for name, decline in self.replies(m.Decline).items()
        }

    def traffic(self) -> tuple[int, int]:
        """Bytes up and down, among those who replied."""
        up = sum(received.packet.size for received in self.received.values())
        return up, sum(self.asked[name].packet.size for name in self.received)

    def wait(self, name: str) -> Wait:
        """How long to wait for a site that is offline, as things stand; never FOR_QUORUM."""
        question = self.asked[name]
        if isinstance(body := question.envelope.body, m.Invite) and not self._progress.key:
            return Wait.NOT if body.model else Wait.ALWAYS  # the run starts with everyone
        if question.exchange.wait is not Wait.FOR_QUORUM:
            return question.exchange.wait
        if isinstance(body, m.Train) and self._is_a_sample():
            return Wait.NOT  # others can be asked instead
        fewest = self._agreement.settings.fewest if isinstance(body, m.Train) else 1
        return Wait.ALWAYS if len(self.replies(m.Scored)) < fewest else Wait.NOT

    def _is_a_sample(self) -> bool:
        progress = self._progress
        return bool(progress.members.difference(self.asked, progress.memory.watch.excluded))

    @property
    def is_spoilt(self) -> bool:
        """A site worth waiting for has restarted. Its ticket is gone, and it refuses a replay."""
        return any(self.wait(name) is not Wait.NOT for name in self.restarted)

    def payload_limit(self, name: str) -> int:
        """The size of the model, if any, that a reply may carry; known before a byte arrives."""
        if not (self._upload and self.asked[name].exchange.uploads):
            return 0
        return model_size(self._agreement.settings.scheme, Form.UPLOAD, self._upload)

    def receive(self, sender: str, packet: Packet) -> None:
        """Accept a reply or raise RefusedError. A refusal costs nothing that was accepted."""
        try:
            self.received[sender] = self._check(sender, packet)
        except FedGAError as error:
            if sender in self.asked:
                self.refused[sender] = f"refused: {error}"
            raise RefusedError(str(error)) from None

    def _check(self, sender: str, packet: Packet) -> Received:
        reply = verify(packet.head, self._agreement.roster.member(sender))
        if reply.sender != sender or sender not in self.asked:
            raise RefusedError("the message answers no request to its sender")
        question, body = self.asked[sender], reply.body
        request = question.envelope
        if reply.run != request.run:
            raise RefusedError("the message is replayed from another run")
        if (reply.exchange, reply.round) != (request.exchange, request.round):
            raise RefusedError(f"the message is late or replayed: it is for round {reply.round}")
        if sender in self.received:
            raise RefusedError("the message is repeated: its sender has already replied")
        if isinstance(body, m.Decline):
            return Received(body, Packet(packet.head), ())
        if reply.agreement != request.agreement:
            raise RefusedError(m.PROBLEMS["settings"])
        if type(body) not in question.exchange.replies:
            raise RefusedError(f"a {body.kind} message does not answer a {request.body.kind}")
        self._check_body(sender, question, body)
        if packet.size - len(packet.head) > self.payload_limit(sender):
            raise RefusedError("the payload is oversized for this model")
        reply.check_attachments(packet.blobs)
        return Received(body, packet, self._models(sender, body, packet))

    def _check_body(self, sender: str, question: Question, body: m.Body) -> None:
        if isinstance(body, m.Scored):
            candidates = len(question.packet.blobs)
            if len(body.losses) != candidates or body.pick >= candidates:
                raise RefusedError(f"the scores do not match the {candidates} candidates sent")
        if isinstance(body, m.Audited) and len(body.lengths) != len(question.packet.blobs):
            raise RefusedError("the lengths do not match the groups sent")
        if isinstance(body, m.Hello):
            if not body.model.layout.values:
                raise RefusedError("the model is empty")
            self._check_samples(sender, body.samples)
        if isinstance(body, m.Report | m.Counted):
            offer, signer = body.offer, self._agreement.roster.member(sender)
            self._check_samples(sender, offer.samples)
            member = Member(sender, offer.samples, offer.ticket)
            if not tickets.is_signed(signer, question.digest, member, offer.signature):
                raise RefusedError("the ticket was not signed for this request")

    def _check_samples(self, sender: str, samples: int) -> None:
        if self._progress.samples.get(sender, samples) != samples:
            raise RefusedError(m.PROBLEMS["data"])

    def _models(self, sender: str, body: m.Body, packet: Packet) -> list[EncryptedModel]:
        if len(packet.blobs) != (1 if self.payload_limit(sender) else 0):
            raise RefusedError("the message lacks its model, or has one too many")
        key = self._progress.key
        if isinstance(body, m.Dealt):
            if body.key.scheme != self._agreement.settings.scheme or key not in (None, body.key):
                raise RefusedError("the dealer's key is not this run's")
            key = body.key
        models = [EncryptedModel(blob) for blob in packet.blobs]
        if models and key and self._upload:
            ServerKey(key).check_upload(models[0], self._upload)
        return models
