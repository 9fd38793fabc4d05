"""A site's side of the protocol: it answers each signed request that passes its screening."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from torch import nn

from fedga_secure.analyses.sums import Analysis
from fedga_secure.analyses.tallies import Sums, Tally, Tallying
from fedga_secure.crypto.wire import EncryptedModel
from fedga_secure.errors import (
    ConfigError,
    CorruptionError,
    DataError,
    RefusedError,
    StorageError,
)
from fedga_secure.learning import modes
from fedga_secure.learning.learner import Learner
from fedga_secure.parties.agreement import Agreement
from fedga_secure.parties.identity import Identity
from fedga_secure.protocol import messages as m
from fedga_secure.protocol.envelope import Envelope, Packet, digest_of, verify
from fedga_secure.protocol.pedigree import MAX_SAMPLES, Purpose
from fedga_secure.protocol.site import auditing, counting
from fedga_secure.protocol.site.auditing import Sent
from fedga_secure.protocol.site.dealing import Dealing
from fedga_secure.protocol.site.journal import Entry, Journal
from fedga_secure.protocol.site.objections import ModelGone, check_shape, problem_of
from fedga_secure.protocol.site.opening import Candidate, Opener, Outcome
from fedga_secure.protocol.site.screening import Screening
from fedga_secure.protocol.site.training import Picker
from fedga_secure.protocol.site.uploading import Asked, Contribution, Uploading
from fedga_secure.protocol.site.workspace import Workspace
from fedga_secure.protocol.tallies import Evaluating, Pooling
from fedga_secure.storage import Blob

_TRIES = 3  # rounds in which a learner may raise, if it has never worked
Replied = tuple[m.Reply, Sequence[EncryptedModel]]


@dataclass(frozen=True)
class Answer:
    packet: Packet
    reply: Envelope
    error: Exception | None = None  # why the packet is a Decline; never leaves this machine


class Participant:
    def __init__(
        self,
        identity: Identity,
        agreement: Agreement,
        learner: Learner,
        workspace: Workspace,
        journal: Journal | None = None,
        evaluation: Callable[[nn.Module], Analysis[Any] | None] | None = None,
    ) -> None:
        if agreement.roster.member(identity.name) != identity.public:
            raise RefusedError(f"the roster has another key for {identity.name!r}")
        if not 1 <= learner.samples <= MAX_SAMPLES:
            raise DataError(f"{identity.name} has {learner.samples} samples to train on")
        if agreement.settings.privacy and not getattr(learner, "is_private", False):
            raise ConfigError("the settings promise privacy, and this learner gives none")
        if agreement.settings.privacy and workspace.old_key:
            raise ConfigError("the run was begun without differential privacy; start afresh")
        self._identity, self._agreement, self._workspace = identity, agreement, workspace
        self._learner, self._samples = learner, int(learner.samples)
        self.journal = journal = journal or Journal()
        self._dealing = Dealing(identity, agreement, workspace, journal)
        self._uploading = Uploading(identity, agreement, workspace, journal)
        self._picker = Picker(identity.name, agreement.settings, learner, workspace)
        self.personal = self._picker.personal
        start = workspace.old_key.info.fingerprint if workspace.old_key else workspace.start
        layout = self._picker.genome.layout
        self._shape = m.Shape(**asdict(layout), start=start, frozen=workspace.frozen)
        self._screening = Screening(identity.name, self._samples, self._shape, agreement, journal)
        self._prepared: tuple[Sums, ...] | None = None  # the statistics that the learner has
        self._evaluated: str | None = None  # the model of the latest first stage
        self._held: dict[str, Blob] = {}  # the latest attachments, by digest
        self._round, self._failures = 0, 0
        self._evaluation = evaluation
        self._preparing: dict[str, Tallying[None]] = {}  # by run
        self._evaluating: dict[str, Tallying[Any] | None] = {}  # by the model's digest
        self.outcome: Outcome | None = None  # of the latest Finish or Suspend

    @property
    def blobs(self) -> list[Blob]:
        """Those that must stay on disk."""
        delivered = [self.outcome.model, self.outcome.pick] if self.outcome else []
        models = filter(None, [self._picker.verified, *delivered])
        return [*self._held.values(), *(model.blob for model in models)]

    @property
    def is_broken(self) -> bool:
        """Its learner has never done anything but raise."""
        tries = min(_TRIES, self._agreement.settings.rounds)
        return not self._screening.training_in and self._failures >= tries

    def salvage(self) -> Outcome | None:
        """The last model that passed its check here, for when the run ends without a delivery."""
        if not (last := self._picker.verified):
            return None
        bred_in, sigma = max(0, self._round - 1), self._sigma(last)
        local = self.personal.values(last.run, last.bred_in)
        return Outcome(last, last, self._round, bred_in, sigma, finished=False, local=local)

    def answer(self, packet: Packet) -> Answer:
        """Raises RefusedError for a packet that deserves no reply; other failures are declined."""
        request = verify(packet.head, self._agreement.roster.server)
        self._screening.check_fresh(request)
        # At the closing, the server leaves out what it has just sent.
        listed = zip(packet.blobs, request.attachments, strict=False)
        blobs = [blob if blob.size else self._held.get(signed[1], blob) for blob, signed in listed]
        if is_whole := all(blob.size for blob in blobs):
            request.check_attachments([*blobs, *packet.blobs[len(blobs) :]])
        # A ticket, and the right to an audit, each last for the next request alone.
        sent, self._uploading.sent = self._uploading.sent, None
        if not isinstance(request.body, m.Collect):
            self._uploading.withdraw()

        body: m.Reply
        attached: Sequence[EncryptedModel] = ()
        failure = None
        try:
            self._screening.take_up(request)
            if not is_whole:
                raise ModelGone("the server must send the model again")
            self._held = {blob.digest: blob for blob in blobs} or self._held
            asked = Asked(request.run, request.exchange, digest_of(packet.head))
            body, attached = self._handle(request, asked, blobs, sent)
        except StorageError:
            raise
        except Exception as error:
            failure, body = error, m.Decline(problem=problem_of(error))
            if isinstance(error, CorruptionError):
                self._retire(request.run)
            if body.problem == "failed" and isinstance(request.body, m.Train):
                self._failures += 1
        reply = request.answer(body, self._agreement)
        return Answer(reply.sign(self._identity, [each.blob for each in attached]), reply, failure)

    def _handle(
        self, request: Envelope, asked: Asked, blobs: list[Blob], sent: Sent | None
    ) -> Replied:
        match body := request.body:
            case m.Invite():
                return self._hello(body), ()
            case m.Deal():
                return self._dealing.deal(request, body, blobs)
            case m.Grant():
                self._dealing.accept(request, body, self._samples, self._shape)
            case m.Pool():
                return self._pool(asked, body, blobs), ()
            case m.Train():
                return self._train(asked, request.round, body, blobs), ()
            case m.Collect():
                return self._uploading.upload(asked.run, body, self._dealing.secrets(asked.run))
            case m.Audit():
                return auditing.testify(sent, body, blobs, self._opener(asked.run)), ()
            case m.Assess():
                candidates = self._opener(asked.run).candidates([body.family], blobs)
                return m.Scores(**self._picker.assess(candidates, body.margin)), ()
            case m.Evaluate():
                return self._evaluate(asked, body, blobs), ()
            case m.Finish() | m.Suspend():
                self._take_delivery(request, body, blobs)
            case m.Close():  # the driver forgets the key, once the model is safely stored
                self.journal.note(Entry(run=asked.run, event="closed"))
            case m.Retire():
                raise CorruptionError("another site saw a model fail its check; the key is retired")
        return m.Ready(), ()

    def _hello(self, invite: m.Invite) -> m.Hello:
        if invite.model:
            check_shape(self._shape, invite.model)
        mailbox = self._dealing.open_mailbox()
        return m.Hello(mailbox=mailbox, model=self._shape, samples=self._samples)

    def _pool(self, asked: Asked, pool: m.Pool, blobs: list[Blob]) -> m.Reply:
        secrets = self._dealing.secrets(asked.run)
        if pool.last and pool.stage == len(secrets.pooled) + 1:
            if self.journal.of(asked.run).partners.get("pool") != set(pool.last.names):
                raise RefusedError("the statistics are not those that this site took part in")
            sums = self._opener(asked.run, prepared=False).statistics(pool.last, blobs)
            secrets = replace(secrets, pooled=(*secrets.pooled, sums))
            self._workspace.vault.put(asked.run, secrets)
        if pool.stage > len(secrets.pooled):
            raise RefusedError("a stage of the statistics was skipped")
        if preparing := self._preparation(asked.run):
            tally = None if preparing.has_ended else preparing.tally()
            return self._count(asked, "pool", pool.stage, tally)
        if not isinstance(self._learner, Pooling):
            return m.Ready()
        return self._count(
            asked, "pool", pool.stage, self._learner.tally(secrets.pooled[: pool.stage])
        )

    def _train(self, asked: Asked, round: int, train: m.Train, blobs: list[Blob]) -> m.Report:
        if round <= self.journal.of(asked.run).uploaded_round:
            raise RefusedError(f"this site has already uploaded for round {round}")
        candidates = self._opener(asked.run).candidates([train.family], blobs)
        report, weights, update = self._picker.train(candidates, train, round)
        self._screening.training_in, self._round = asked.run, round
        layout = self._picker.genome.layout
        contribution = Contribution("model", round, weights, layout, update=update)
        return m.Report(**report, offer=self._uploading.offer(asked, self._samples, contribution))

    def _evaluate(self, asked: Asked, evaluate: m.Evaluate, blobs: list[Blob]) -> m.Reply:
        opener = self._opener(asked.run)
        (final,) = opener.candidates([evaluate.model], blobs[:1])
        sums = opener.evaluation(final, evaluate.sums, blobs[1:])
        if sums and self._evaluated not in (None, final.blob.digest):
            raise RefusedError("the evaluation of another model has begun since")
        self._picker.load(final)
        self._evaluated = final.blob.digest
        if evaluating := self._evaluation_of(final, sums):
            tally = None if evaluating.has_ended else evaluating.tally()
            return self._count(asked, "evaluation", len(sums), tally, about=final.blob.digest)
        if not isinstance(self._learner, Evaluating):
            return m.Ready()
        with modes.evaluating(model := self._workspace.model):
            tally = self._learner.evaluate(model, sums)
        return self._count(asked, "evaluation", len(sums), tally, about=final.blob.digest)

    def _preparation(self, run: str) -> Tallying[None] | None:
        if not hasattr(self._learner, "preparation"):
            return None
        if run not in self._preparing:
            self._preparing[run] = Tallying(self._learner.preparation())
        self._preparing[run].catch_up(self._dealing.secrets(run).pooled)
        return self._preparing[run]

    def _evaluation_of(self, final: Candidate, sums: Sequence[Sums]) -> Tallying[Any] | None:
        """The workspace must hold the model."""
        with modes.evaluating(model := self._workspace.model):
            if (digest := final.blob.digest) not in self._evaluating:
                analysis = self._evaluation(model) if self._evaluation else None
                self._evaluating[digest] = Tallying(analysis) if analysis else None
            if evaluating := self._evaluating[digest]:
                evaluating.catch_up(sums)
        return evaluating

    def _count(
        self,
        asked: Asked,
        purpose: Purpose,
        stage: int,
        tally: Tally | None,
        about: str | None = None,
    ) -> m.Reply:
        if tally is None:
            return m.Ready()
        contribution, shape = counting.contribution(purpose, stage, tally, about)
        return m.Counted(
            offer=self._uploading.offer(asked, self._samples, contribution), shape=shape
        )

    def _take_delivery(self, request: Envelope, delivery: m.Delivery, blobs: list[Blob]) -> None:
        opener, count = self._opener(request.run), len(delivery.models)
        models = opener.candidates(delivery.models, blobs[:count])
        for model in reversed(models):  # a failed check must be known before the server is told
            self._picker.load(model)
        sums = opener.evaluation(models[0], delivery.sums, blobs[count:])
        evaluated = self._evaluation_of(models[0], sums) if sums else None
        self.outcome = Outcome(
            results=evaluated.result if evaluated and evaluated.has_ended else None,
            model=models[0],
            pick=models[-1],
            rounds=max(request.round, self._round),
            bred_in=delivery.bred_in,
            sigma=self._sigma(models[0]),
            finished=isinstance(delivery, m.Finish),
            evaluation=sums,
            evaluators=tuple(delivery.sums[0].names) if delivery.sums else (),
            local=self.personal.values(request.run, models[0].bred_in),
        )

    def _sigma(self, model: Candidate) -> float:
        """From the settings: a server that could count the rounds could drown the model."""
        return model.key.release_sigma(self._agreement.settings.rounds)

    def _opener(self, run: str, *, prepared: bool = True) -> Opener:
        secrets = self._dealing.secrets(run)
        if prepared and (preparing := self._preparation(run)):
            if not preparing.has_ended:
                raise RefusedError("the statistics have not been pooled")
        elif prepared and self._prepared != secrets.pooled and isinstance(self._learner, Pooling):
            if self._learner.tally(secrets.pooled):
                raise RefusedError("the statistics have not been pooled")
            self._learner.prepare(secrets.pooled)
            self._prepared = secrets.pooled
        return Opener(run, secrets, self._agreement.settings, self._picker.genome.layout)

    def _retire(self, run: str) -> None:
        """Passes are free, but each failure teaches the server about the secret checks."""
        self.journal.note(Entry(run=run, event="retired"))
        self._workspace.vault.forget(run)
