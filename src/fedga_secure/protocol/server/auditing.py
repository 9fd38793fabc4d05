"""The third exchange of a round: sites check the groups' sums against the bound."""

import secrets
from collections.abc import Sequence

from fedga_secure.crypto import folds
from fedga_secure.evolution.watch import Testimony
from fedga_secure.protocol import messages as m
from fedga_secure.protocol.records import RoundRecord, timed
from fedga_secure.protocol.server.caller import Call, Caller, Steps
from fedga_secure.protocol.server.inbox import Inbox
from fedga_secure.protocol.server.sums import Summed


def ask(caller: Caller, summed: Sequence[Summed], record: RoundRecord) -> Steps[Inbox]:
    seed = secrets.token_bytes(32)  # only now, or an upload could hide from the fold
    with timed(record.seconds, "mix"):
        engine = caller.key.engine
        folded = [folds.of_ciphers(engine, each.total, seed) for each in summed]
    audit = m.Audit(seed=seed, sums=tuple(each.description for each in summed))
    names = [name for total in audit.sums for name in total.names]
    return (yield from caller.ask(Call(names, audit, folded), round=record.round))


def testimonies(inbox: Inbox) -> dict[str, Testimony]:
    replies = inbox.replies(m.Audited)
    return {name: Testimony(each.claim, each.lengths) for name, each in replies.items()}
