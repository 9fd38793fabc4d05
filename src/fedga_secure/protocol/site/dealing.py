"""Getting the run key from another site, and handing it on. The server only relays.

Assumes that each site has the true roster. A key is sealed only to a mailbox that a roster member
signed for this run and these settings, and taken only under a roster member's signature.
"""

from fedga_secure.crypto.secret_key import generate_key
from fedga_secure.errors import CorruptionError, KeyFileError, MismatchError, RefusedError
from fedga_secure.parties import run_key
from fedga_secure.parties.agreement import Agreement, Shape
from fedga_secure.parties.identity import Identity
from fedga_secure.parties.journal import Entry, Journal
from fedga_secure.parties.run_key import Mailbox, RunSecrets, Vault
from fedga_secure.protocol import messages as m
from fedga_secure.protocol.envelope import Envelope, relayed


class KeyHolder:
    """A site's hold on the run key, and on the sums that are dealt with it."""

    def __init__(
        self, identity: Identity, agreement: Agreement, vault: Vault, journal: Journal
    ) -> None:
        self._identity, self._agreement = identity, agreement
        self._vault, self._journal = vault, journal
        self._mailbox: Mailbox | None = None

    def secrets(self, run: str) -> RunSecrets:
        """Return the run's secrets. If there are none, the server has them dealt again."""
        if not (held := self._vault.get(run)):
            raise KeyFileError("this run's key is not in the key folder")
        return held

    def open_mailbox(self) -> bytes:
        """Return a new address to which the run key can be sealed."""
        self._mailbox = Mailbox()
        return self._mailbox.address

    def deal(self, request: Envelope, deal: m.Deal) -> m.Dealt:
        """Seal the run's secrets to each site that asked for them."""
        secrets = self._new_secrets(request.run) if deal.fresh else self.secrets(request.run)
        sealed = {}
        for name, head in deal.hellos.items():
            hello = relayed(head, name, request.run, self._agreement)
            if not isinstance(hello, m.Hello):
                raise RefusedError(f"{name!r} has not asked for the run key")
            body = m.Sealed(secrets=run_key.wrap(secrets, hello.mailbox, request.run, name))
            sealed[name] = request.answer(body, self._agreement).sign(self._identity).head
        return m.Dealt(key=secrets.key.info, sealed=sealed)

    def accept(self, request: Envelope, grant: m.Grant, samples: int, shape: Shape) -> None:
        """Take the secrets that another site sealed, and so join the run."""
        try:
            sealed = relayed(grant.sealed, grant.dealer, request.run, self._agreement)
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
        self._vault.put(request.run, secrets)

    def retire(self, run: str) -> None:
        """Never use the key again: each failed check teaches the server about the secret checks."""
        self._journal.note(Entry(run=run, event="retired"))
        self._vault.forget(run)

    def _new_secrets(self, run: str) -> RunSecrets:
        if self._journal.of(run).key:
            raise RefusedError("this run already has a key")
        settings = self._agreement.settings
        key = generate_key(settings.scheme, max_weight=settings.max_weight)
        return RunSecrets(key, self._agreement.capacity)
