"""One exchange as the server sees it: who was asked what, and which replies are accepted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from fedga_secure.errors import CorruptionError, FedGAError, RefusedError
from fedga_secure.genome.layout import Layout
from fedga_secure.protocol import messages as m
from fedga_secure.protocol.envelope import Agreement, Envelope, Packet, verify
from fedga_secure.protocol.state import Progress
from fedga_secure.schemes.engine import Form
from fedga_secure.schemes.server_key import ServerKey
from fedga_secure.schemes.wire import EncryptedModel, model_size

B = TypeVar("B")


@dataclass(frozen=True)
class Question:
    envelope: Envelope
    packet: Packet


@dataclass(frozen=True)
class Received:
    body: m.Body
    packet: Packet
    models: Sequence[EncryptedModel]


class Inbox:
    def __init__(
        self, agreement: Agreement, progress: Progress, asked: dict[str, Question]
    ) -> None:
        self._agreement, self._progress, self.asked = agreement, progress, asked
        self._key = ServerKey(progress.key) if progress.key else None
        self.received: dict[str, Received] = {}
        self.refused: dict[str, str] = {}  # each sender's latest refusal

    def replies(self, kind: type[B]) -> dict[str, B]:
        bodies = {name: self.received[name].body for name in self.asked if name in self.received}
        return {name: body for name, body in bodies.items() if isinstance(body, kind)}

    def failures(self) -> dict[str, str]:
        """Why each of those who were asked gave no usable reply."""
        silent = [name for name in self.asked if name not in self.received]
        return {name: self.refused.get(name, "no reply in time") for name in silent} | {
            name: m.PROBLEMS[decline.problem] for name, decline in self.replies(m.Decline).items()
        }

    def payload_limit(self, name: str) -> int:
        """The size of the model, if any, that a reply may carry; known before a byte arrives."""
        layout = self._expected_layout(name)
        return model_size(self._agreement.settings.scheme, Form.UPLOAD, layout) if layout else 0

    def receive(self, sender: str, packet: Packet) -> None:
        """Accept a reply or raise RefusedError. A refusal costs nothing that was accepted."""
        try:
            received = self._check(sender, packet)
        except FedGAError as error:
            if sender in self.asked:
                self.refused[sender] = f"refused: {error}"
            raise RefusedError(str(error)) from None
        if isinstance(received.body, m.Decline) and received.body.problem == "corrupt":
            raise CorruptionError(
                f"{sender} reports that a model failed its check on decryption. "
                "The run key is retired: start a new run"
            )
        self.received[sender] = received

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
        if type(body) is not m.ANSWERS[type(request.body)]:
            raise RefusedError(f"a {body.kind} message does not answer a {request.body.kind}")
        if isinstance(body, m.Upload | m.Scores):
            candidates = len(question.packet.blobs)
            if len(body.losses) != candidates or body.pick >= candidates:
                raise RefusedError(f"the scores do not match the {candidates} candidates sent")
        if isinstance(body, m.Hello) and not body.model.layout.values:
            raise RefusedError("the model is empty")
        if packet.size - len(packet.head) > self.payload_limit(sender):
            raise RefusedError("the payload is oversized for this model")
        reply.check_attachments(packet.blobs)
        return Received(body, packet, self._models(sender, body, packet))

    def _models(self, sender: str, body: m.Body, packet: Packet) -> list[EncryptedModel]:
        layout, key, settings = self._expected_layout(sender), self._key, self._agreement.settings
        if len(packet.blobs) != bool(layout):
            raise RefusedError("the message lacks its model, or has one too many")
        if isinstance(body, m.Dealt):
            if body.key.scheme != settings.scheme or (key and key.info != body.key):
                raise RefusedError("the dealer's key is not this run's")
            key = ServerKey(body.key)
        models = [EncryptedModel(blob) for blob in packet.blobs]
        if layout and key:
            key.check_upload(models[0], layout)
        return models

    def _expected_layout(self, name: str) -> Layout | None:
        shape = None
        match self.asked[name].envelope.body:
            case m.Train() | m.Deal(fresh=True):
                shape = self._progress.model
            case m.Grant():
                shape = self._progress.tally
        return shape.layout if shape else None
