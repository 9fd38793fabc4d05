"""Getting the run key from another site, and handing it on. The server only relays.

Assumes that each site has the true roster. A key is sealed only to a mailbox that a roster member
signed for this run and these settings, and taken only under a roster member's signature.
"""

from collections.abc import Sequence

from torch import nn

from fedga_secure.crypto.engine import Seat
from fedga_secure.crypto.packing import Packing
from fedga_secure.crypto.secret_key import generate_key
from fedga_secure.crypto.wire import EncryptedModel, version_of
from fedga_secure.errors import CorruptionError, KeyFileError, MismatchError, RefusedError
from fedga_secure.genome.model import shared_genome
from fedga_secure.migrate.models import OldModel
from fedga_secure.parties import run_key
from fedga_secure.parties.agreement import Agreement
from fedga_secure.parties.identity import Identity
from fedga_secure.parties.run_key import Mailbox, RunSecrets
from fedga_secure.protocol import messages as m
from fedga_secure.protocol.envelope import Envelope, verify
from fedga_secure.protocol.pedigree import Scope
from fedga_secure.protocol.site.journal import Entry, Journal
from fedga_secure.protocol.site.workspace import Workspace
from fedga_secure.storage import Blob


class Dealing:
    def __init__(
        self, identity: Identity, agreement: Agreement, workspace: Workspace, journal: Journal
    ) -> None:
        self._identity, self._agreement = identity, agreement
        self._workspace, self._journal = workspace, journal
        self._mailbox: Mailbox | None = None

    def secrets(self, run: str) -> RunSecrets:
        if not (held := self._workspace.vault.get(run)):
            raise KeyFileError("this run's key is not in the key folder")
        return held

    def open_mailbox(self) -> bytes:
        self._mailbox = Mailbox()
        return self._mailbox.address

    def deal(
        self, request: Envelope, deal: m.Deal, attached: Sequence[Blob]
    ) -> tuple[m.Dealt, list[EncryptedModel]]:
        if deal.fresh:
            secrets, initial = self._found(request.run, attached)
        else:
            secrets, initial = self.secrets(request.run), []
        sealed = {}
        for name, head in deal.hellos.items():
            hello = self._relayed(request, name, head)
            if not isinstance(hello, m.Hello):
                raise RefusedError(f"{name!r} has not asked for the run key")
            body = m.Sealed(secrets=run_key.wrap(secrets, hello.mailbox, request.run, name))
            sealed[name] = request.answer(body, self._agreement).sign(self._identity).head
        return m.Dealt(key=secrets.key.info, sealed=sealed), initial

    def accept(self, request: Envelope, grant: m.Grant, samples: int, shape: m.Shape) -> None:
        try:
            sealed = self._relayed(request, grant.dealer, grant.sealed)
        except RefusedError as error:
            raise RefusedError(f"the run key is not signed by a roster member: {error}") from None
        mailbox, self._mailbox = self._mailbox, None
        if not isinstance(sealed, m.Sealed) or not mailbox:
            raise RefusedError("this participant has not asked for a run key")
        name, settings = self._identity.name, self._agreement.settings
        secrets = mailbox.open(sealed.secrets, request.run, name)
        info = secrets.key.info
        if (info.scheme, info.max_weight) != (settings.scheme, settings.max_weight):
            raise MismatchError(
                f"the run key is for {info.scheme}, not the agreed {settings.scheme}"
            )
        if info.fingerprint in self._journal.retired_keys:
            raise CorruptionError("this key was retired after a failed check")
        if self._journal.of(request.run).key not in (None, info.fingerprint):
            raise RefusedError("this run already has another key")
        own = {name: samples}
        self._journal.note(
            Entry(run=request.run, event="key", key=info.fingerprint, group=own, shape=shape)
        )
        self._workspace.vault.put(request.run, secrets)

    def _found(self, run: str, attached: Sequence[Blob]) -> tuple[RunSecrets, list[EncryptedModel]]:
        """A new key, and the only encryption there will ever be under its initial context."""
        settings, workspace = self._agreement.settings, self._workspace
        if self._journal.of(run).key:
            raise RefusedError("this run already has a key")
        model = workspace.initial()
        if attached or workspace.old_key:
            self._inherit(run, attached, model)
        key = generate_key(settings.scheme, max_weight=settings.max_weight)
        genome = shared_genome(model, settings.training.local)
        genome.check(settings.max_weight)
        secrets = RunSecrets(key, self._agreement.capacity)
        seat = Seat(Scope(run, key.info.fingerprint, settings).source(None).context)
        packing = Packing.in_run(genome.layout, secrets.capacity)
        return secrets, [key.upload(genome, packing, seat, workspace.spool)]

    def _inherit(self, run: str, attached: Sequence[Blob], into: nn.Module) -> None:
        """One old model for each old key. They cannot be checked, so each try tells of the key."""
        key = self._workspace.old_key
        if not (key and len(attached) == 1 and version_of(attached[0]) == 1):
            raise RefusedError(
                "a version 1 run goes on only if both the server and this site are resumed"
            )
        fingerprint, digest = key.info.fingerprint, attached[0].digest
        if self._journal.inherited.get(fingerprint, digest) != digest:
            raise RefusedError("this site has already opened another model of the version 1 run")
        self._journal.note(Entry(run=run, event="inherit", key=fingerprint, model=digest))
        key.decrypt(OldModel(attached[0]), into, exact=True)

    def _relayed(self, request: Envelope, sender: str, head: bytes) -> m.Body:
        """Another participant's message, checked against this participant's own roster."""
        envelope = verify(head, self._agreement.roster.member(sender))
        if (envelope.run, envelope.agreement) != (request.run, self._agreement.digest):
            raise RefusedError(f"the message from {sender!r} is for another run or other settings")
        return envelope.body
