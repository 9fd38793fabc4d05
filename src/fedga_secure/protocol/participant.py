"""A participant: answers the server's requests, and trusts only its own copy of the agreement."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from torch import nn

from fedga_secure import errors
from fedga_secure.errors import DataError, MismatchError, RefusedError, bullets
from fedga_secure.genome.model import Genome
from fedga_secure.keys import run_key
from fedga_secure.keys.identity import Identity
from fedga_secure.keys.run_key import Mailbox, RunSecrets, Vault
from fedga_secure.protocol import messages as m
from fedga_secure.protocol.envelope import Agreement, Envelope, Packet, verify
from fedga_secure.protocol.learner import Learner
from fedga_secure.protocol.picking import Picker
from fedga_secure.protocol.pooling import Carrier
from fedga_secure.protocol.tallies import Pooling
from fedga_secure.schemes.key import Key, generate_key
from fedga_secure.schemes.wire import EncryptedModel
from fedga_secure.settings.run import differences

_PROBLEMS: dict[type[Exception], m.Problem] = {
    MismatchError: "settings",
    RefusedError: "refused",
    errors.KeyFileError: "no_key",
    errors.RangeError: "range",
    errors.CorruptionError: "corrupt",
}


@dataclass(frozen=True)
class Outcome:
    """The run's result, still encrypted."""

    key: Key
    rounds: int
    model: EncryptedModel
    pick: EncryptedModel

    def release(self, encrypted: EncryptedModel, into: nn.Module) -> nn.Module:
        """The only way out of a run for a model: with release noise."""
        self.key.decrypt(encrypted, into, rounds=self.rounds)
        return into.eval()


@dataclass(frozen=True)
class Answer:
    packet: Packet
    reply: Envelope
    error: Exception | None = None  # why the packet is a Decline; never leaves this machine


@dataclass(frozen=True)
class Site:
    """What a participant works with. In a local run, all of them share one."""

    model: nn.Module  # overwritten in every round
    initial: Callable[[], nn.Module]  # the untrained model, should this participant be the dealer
    vault: Vault
    spool: Path | None = None


class Participant:
    def __init__(
        self, identity: Identity, agreement: Agreement, learner: Learner, site: Site
    ) -> None:
        if agreement.roster.member(identity.name) != identity.public:
            raise RefusedError(f"the roster has another key for {identity.name!r}")
        if not 1 <= learner.samples <= m.MAX_SAMPLES:
            raise DataError(f"{identity.name} has {learner.samples} samples to train on")
        self._identity, self._agreement, self._learner = identity, agreement, learner
        self._vault, self._initial, self._spool = site.vault, site.initial, site.spool
        self._picker = Picker(identity.name, agreement.settings, learner, site.model)
        self.outcome: Outcome | None = None
        self._run: str | None = None
        self._exchanges: dict[str, int] = {}  # the latest seen in each run
        self._prepared: str | None = None
        self._mailbox: Mailbox | None = None
        self._granted: Key | None = None

    def answer(self, packet: Packet) -> Answer:
        """Raises RefusedError for a packet that deserves no reply; other failures are declined."""
        request = verify(packet.head, self._agreement.roster.server)
        self._check_fresh(request)
        request.check_attachments(packet.blobs)
        self._run, self._exchanges[request.run] = request.run, request.exchange
        body: m.Reply
        attached: list[EncryptedModel] = []
        failure = None
        try:
            self._check_agreement(request)
            body, attached = self._handle(request, [*map(EncryptedModel, packet.blobs)])
        except errors.StorageError:
            raise
        except Exception as error:
            failure, body = error, m.Decline(problem=_PROBLEMS.get(type(error), "failed"))
            if body.problem == "corrupt":
                self._vault.forget(request.run)
        reply = request.answer(body, self._agreement)
        return Answer(reply.sign(self._identity, [each.blob for each in attached]), reply, failure)

    def _check_fresh(self, request: Envelope) -> None:
        if request.run != self._run and request.run in self._exchanges:
            raise RefusedError("the request is replayed from an earlier run")
        if request.exchange <= self._exchanges.get(request.run, -1):
            raise RefusedError("the request is replayed or repeated")

    def _check_agreement(self, request: Envelope) -> None:
        if request.agreement != self._agreement.digest:
            found = ["the settings or the roster were changed during the run"]
            if isinstance(request.body, m.Invite):
                found = differences(self._agreement.terms, request.body.terms, "at the server")
            raise MismatchError(bullets("the server's settings differ from this site's", found))

    def _handle(
        self, request: Envelope, models: list[EncryptedModel]
    ) -> tuple[m.Reply, list[EncryptedModel]]:
        match request.body:
            case m.Invite():
                return self._hello(), []
            case m.Deal() as deal:
                return self._deal(request, deal)
            case m.Grant() as grant:
                self._granted = self._open(request, grant)
                carrier = self._carrier()
                return m.Tally(), [self._granted.encrypt(carrier)] if carrier else []
            case m.Pooled() as pooled if self._granted:
                sums: tuple[int, ...] = ()
                if carrier := self._carrier():
                    self._granted.decrypt(models[0], carrier, exact=True)
                    sums = carrier.sums(pooled.contributors)
                self._vault.put(request.run, RunSecrets(self._granted, sums))
                self._granted = None
                return m.Ready(), []
            case m.Train(margin=margin) if models:
                key = self._key(request.run)
                body, upload = self._picker.train(key, models, margin, request.round, self._spool)
                return body, [upload]
            case m.Assess(margin=margin) if models:
                return self._picker.assess(self._key(request.run), models, margin), []
            case m.Finish() if models:
                self.outcome = Outcome(self._key(request.run), request.round, models[0], models[-1])
                return m.Ready(), []
        raise RefusedError(f"a {request.body.kind} message is not expected now")

    def _carrier(self) -> Carrier | None:
        tally = self._learner.tally([]) if isinstance(self._learner, Pooling) else None
        return Carrier(tally.numbers) if tally else None

    def _hello(self) -> m.Hello:
        self._mailbox, carrier = Mailbox(), self._carrier()
        return m.Hello(
            mailbox=self._mailbox.address,
            model=m.Shape(**asdict(self._picker.genome.layout)),
            tally=m.Shape(**asdict(Genome(carrier).layout)) if carrier else None,
            samples=int(self._learner.samples),
        )

    def _relayed(self, request: Envelope, sender: str, head: bytes) -> m.Body:
        """Another participant's message, checked against this participant's own roster."""
        envelope = verify(head, self._agreement.roster.member(sender))
        if (envelope.run, envelope.agreement) != (request.run, self._agreement.digest):
            raise RefusedError(f"the message from {sender!r} is for another run or other settings")
        return envelope.body

    def _deal(self, request: Envelope, deal: m.Deal) -> tuple[m.Dealt, list[EncryptedModel]]:
        settings, initial = self._agreement.settings, []
        if deal.fresh:
            if self._vault.get(request.run):
                raise RefusedError("this run already has a key")
            key = generate_key(settings.scheme, max_weight=settings.max_weight)
            initial = [key.encrypt(self._initial(), spool=self._spool)]
        else:
            key = self._granted or self._key(request.run)
        sealed = {}
        for name, head in deal.hellos.items():
            hello = self._relayed(request, name, head)
            if not isinstance(hello, m.Hello):
                raise RefusedError(f"{name!r} has not asked for the run key")
            body = m.Sealed(key=run_key.seal(key, hello.mailbox, request.run, name))
            sealed[name] = request.answer(body, self._agreement).sign(self._identity).head
        return m.Dealt(key=key.material.info, sealed=sealed), initial

    def _open(self, request: Envelope, grant: m.Grant) -> Key:
        try:
            sealed = self._relayed(request, grant.dealer, grant.sealed)
        except RefusedError as error:
            raise RefusedError(f"the run key is not signed by a roster member: {error}") from None
        if not isinstance(sealed, m.Sealed) or not self._mailbox:
            raise RefusedError("this participant has not asked for a run key")
        key = self._mailbox.open(sealed.key, request.run, self._identity.name)
        self._mailbox = None
        info, settings = key.material.info, self._agreement.settings
        if (info.scheme, info.max_weight) != (settings.scheme, settings.max_weight):
            raise MismatchError(
                f"the run key is for {info.scheme}, not the agreed {settings.scheme}"
            )
        return key

    def _key(self, run: str) -> Key:
        secrets = self._vault.get(run)
        if not secrets:
            raise errors.KeyFileError("this run's key is not in the key folder")
        if self._prepared != run and isinstance(self._learner, Pooling):
            self._learner.prepare([secrets.pooled])
        self._prepared = run
        return secrets.key
