"""The server's part in a masked sum: naming each group to its members, and adding up."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fedga_secure.crypto.wire import EncryptedModel
from fedga_secure.errors import QuorumError, bullets
from fedga_secure.protocol import messages as m
from fedga_secure.protocol.pedigree import GroupSum, Member, Purpose, TallyShape
from fedga_secure.protocol.server.caller import Call, Caller, Steps, require_quorum
from fedga_secure.protocol.server.inbox import Inbox
from fedga_secure.recipe import Blend, Recipe


class Summed(NamedTuple):
    description: GroupSum
    total: EncryptedModel


def describe(
    purpose: Purpose,
    round: int,
    offered: Inbox,
    offers: Mapping[str, m.Offer],
    tally: TallyShape | None = None,
    bound: float | None = None,
    about: str | None = None,
) -> tuple[GroupSum, Call]:
    """The sum of the given offers, and the call that collects it."""
    group = [
        m.SignedMember(Member(name, offer.samples, offer.ticket), offer.signature)
        for name, offer in sorted(offers.items())
    ]
    question = offered.asked[group[0].member.name]
    description = GroupSum(
        purpose=purpose,
        round=round,
        exchange=question.envelope.exchange,
        request=question.digest,
        members=tuple(member for member, _ in group),
        tally=tally,
        bound=bound,
        about=about,
    )
    return description, Call(description.names, m.Collect(group=tuple(group), bound=bound))


def uploads_of(description: GroupSum, inbox: Inbox) -> list[EncryptedModel] | None:
    """None if one is missing: the masks of the others would not cancel."""
    if not set(description.names) <= inbox.replies(m.Upload).keys():
        return None
    return [inbox.received[name].models[0] for name in description.names]


def tally(
    caller: Caller, purpose: Purpose, stage: int, offered: Inbox, about: str | None = None
) -> Steps[Summed | None]:
    """The sum of one stage's tallies, or None if nobody has another. Raises QuorumError."""
    if not (counted := offered.replies(m.Counted)):
        return None
    when = "the statistics cannot be summed"
    require_quorum(len(counted), caller.settings.min_group_size, when, offered.failures())
    shape, *others = {each.shape for each in counted.values()}
    if others or offered.replies(m.Ready):
        raise QuorumError(f"{when}: the sites' tallies differ in kind")
    offers = {name: each.offer for name, each in counted.items()}
    description, call = describe(purpose, stage, offered, offers, shape, about=about)
    inbox = yield from caller.ask(call, upload=description.tally_packing())
    if not (uploads := uploads_of(description, inbox)):
        missing = [
            f"{name}: {why}" for name, why in (offered.failures() | inbox.failures()).items()
        ]
        raise QuorumError(bullets(f"{when} unless all take part", missing))
    whole = Blend(np.ones((1, 1), np.int64), np.ones(1, np.int64))
    recipe = Recipe([range(len(uploads))], [whole])
    return Summed(description, caller.key.carry_out(recipe, uploads, spool=caller.spool)[0])


def children_of(
    caller: Caller, totals: Sequence[EncryptedModel], blends: Sequence[Blend]
) -> list[EncryptedModel]:
    recipe = Recipe([[index] for index in range(len(totals))], blends)
    return caller.key.carry_out(recipe, totals, spool=caller.spool)
