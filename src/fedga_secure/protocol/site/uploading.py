"""The only way for a site's values to leave it: masked, within a group that it has checked.

An offer makes a ticket for one request. The Collect that follows uses the ticket up, whether or not
it is accepted.
"""

from dataclasses import dataclass
from typing import NamedTuple

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from fedga_secure.crypto.packing import Packing
from fedga_secure.crypto.wire import EncryptedModel, Form, model_size
from fedga_secure.errors import RefusedError
from fedga_secure.evolution.bounding import Bound
from fedga_secure.genome.flat import Readable
from fedga_secure.genome.layout import Layout
from fedga_secure.parties.agreement import Agreement
from fedga_secure.parties.identity import Identity
from fedga_secure.parties.run_key import RunSecrets
from fedga_secure.protocol import messages as m
from fedga_secure.protocol import tickets
from fedga_secure.protocol.pedigree import GroupSum, Member, Purpose, TallyShape
from fedga_secure.protocol.records import timed
from fedga_secure.protocol.site.auditing import Sent
from fedga_secure.protocol.site.journal import Entry, Journal
from fedga_secure.protocol.site.objections import Misfit, OtherPartners
from fedga_secure.protocol.site.opening import scope_of
from fedga_secure.protocol.site.updates import Update
from fedga_secure.protocol.site.workspace import Workspace

_FEW = 5  # samples


class Asked(NamedTuple):
    """The request that an offer answers."""

    run: str
    exchange: int
    digest: bytes


@dataclass(frozen=True)
class Contribution:
    purpose: Purpose
    round: int  # or a tally's stage
    values: Readable
    shape: Layout | TallyShape
    about: str | None = None  # the digest of the model that it evaluates
    update: Update | None = None  # where the values are weights that may be bounded


class _Pending(NamedTuple):
    asked: Asked
    contribution: Contribution
    private: X25519PrivateKey
    member: Member


class Uploading:
    def __init__(
        self, identity: Identity, agreement: Agreement, workspace: Workspace, journal: Journal
    ) -> None:
        self._identity, self._agreement = identity, agreement
        self._workspace, self._journal = workspace, journal
        self._pending: _Pending | None = None
        self._may_change = set[Purpose](["pool", "evaluation"] if workspace.pool_again else [])
        self.sent: Sent | None = None  # by the last Collect, if it had a bound

    def offer(self, asked: Asked, samples: int, contribution: Contribution) -> m.Offer:
        private = X25519PrivateKey.generate()
        member = Member(self._identity.name, samples, private.public_key().public_bytes_raw())
        self._pending = _Pending(asked, contribution, private, member)
        signature = self._identity.sign(tickets.statement(asked.digest, member))
        return m.Offer(ticket=member.ticket, samples=samples, signature=signature)

    def withdraw(self) -> None:
        self._pending = None

    def upload(
        self, run: str, collect: m.Collect, secrets: RunSecrets
    ) -> tuple[m.Upload, list[EncryptedModel]]:
        pending, self._pending = self._pending, None
        if not pending or pending.asked.run != run:
            raise RefusedError("this site has no ticket open, and never uploads twice")
        asked, contribution, private, own = pending
        shape, settings = contribution.shape, self._agreement.settings
        total = GroupSum(
            purpose=contribution.purpose,
            round=contribution.round,
            exchange=asked.exchange,
            request=asked.digest,
            members=tuple(member for member, _ in collect.group),
            tally=shape if isinstance(shape, TallyShape) else None,
            bound=collect.bound,
            about=contribution.about,
        )
        total.check(contribution.purpose, settings)
        self._check_members(collect, asked, own)
        self._check_against_journal(run, total)
        if isinstance(shape, TallyShape):
            packing = total.tally_packing()
        elif len(total.members) <= secrets.capacity:
            packing = Packing.in_run(shape, secrets.capacity)
        else:
            raise RefusedError("the group is larger than the run has room for")
        values, update = contribution.values, contribution.update
        if collect.bound and not update:
            raise RefusedError("these settings put no bound on this upload")
        seat = tickets.seat(private, own.name, total, scope_of(run, secrets, settings))
        self._journal.note(
            Entry(
                run=run,
                event="upload",
                purpose=total.purpose,
                round=total.round,
                group={name: samples for name, samples, _ in total.members},
                size=model_size(settings.scheme, Form.UPLOAD, packing),
            )
        )
        if collect.bound and update:
            bound = Bound(collect.bound, update.error)
            update.scale = bound.scale(update.length)
            values, self.sent = update.uploaded, Sent(total, update, bound)
        seconds: m.Seconds = {}
        with timed(seconds, "encrypt"):
            upload = secrets.key.upload(values, packing, seat, self._workspace.spool)
        return m.Upload(seconds=seconds), [upload]

    def _check_members(self, collect: m.Collect, asked: Asked, own: Member) -> None:
        if own not in (member for member, _ in collect.group):
            raise RefusedError("the group does not list this site's ticket")
        for member, signature in collect.group:
            signer = self._agreement.roster.member(member.name)
            if not tickets.is_signed(signer, asked.digest, member, signature):
                raise RefusedError(f"the ticket of {member.name!r} was not signed for this request")

    def _check_against_journal(self, run: str, total: GroupSum) -> None:
        """Two sums that differ in one member, or in one member's share, give that member away."""
        past, names = self._journal.of(run), set(total.names)
        for name, samples, _ in total.members:
            if past.samples.get(name, samples) != samples:
                raise RefusedError(f"the sample count of {name!r} has changed during the run")
        if total.purpose == "model":
            if total.round <= past.uploaded_round:
                raise RefusedError(f"this site has already uploaded for round {total.round}")
        elif past.partners.get(total.purpose, names) != names:
            raise RefusedError("this run's statistics were summed with other sites")
        elif total.purpose in self._may_change:
            self._may_change.remove(total.purpose)  # the operator allowed it once
        elif change := self._change_since_last_run(total):
            why = f"{change}. If those concerned accept that, use --pool-again"
            raise Misfit("founders", why) if total.purpose == "pool" else OtherPartners(why)

    def _change_since_last_run(self, total: GroupSum) -> str | None:
        """One that would show in the difference between the two runs' sums."""
        now = {name: samples for name, samples, _ in total.members}
        before, own = self._journal.groups.get(total.purpose, now), self._identity.name
        if before.keys() != now.keys():
            return (
                f"this site summed its statistics with {', '.join(before)} before, and is now "
                f"asked to with {', '.join(now)}; the two sums would give away those who differ"
            )
        if 0 < abs(now[own] - before[own]) < _FEW and not self._agreement.settings.privacy:
            return (
                f"this site summed the statistics of {before[own]:,} samples before, and now has "
                f"{now[own]:,}; the two sums would give away the few who differ"
            )
        return None
