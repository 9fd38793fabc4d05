"""The last exchange of a round: sites check the groups' sums against the bound."""

import secrets
from collections.abc import Sequence

from fedga_secure.aggregation.group_rule import WHOLE
from fedga_secure.crypto import folds
from fedga_secure.evolution import bounding
from fedga_secure.evolution.defence import GroupAudit
from fedga_secure.protocol import messages as m
from fedga_secure.protocol.records import timed
from fedga_secure.protocol.server.caller import Call, Caller, Steps
from fedga_secure.protocol.server.inbox import Expecting, Inbox
from fedga_secure.protocol.server.uploads import GroupSum


def ask(caller: Caller, sums: Sequence[GroupSum], bound: float) -> Steps[list[GroupAudit]]:
    """Have each group audit its own sum and the next few, and gather what is said of each."""
    assert caller.costs
    seed = secrets.token_bytes(32)  # only now, or an upload could hide from the fold
    with timed(caller.costs.seconds, "mix"):
        engine = caller.key.engine
        folded = [folds.of_ciphers(engine, each.total, seed).blob for each in sums]

    count, reach = len(sums), min(len(sums), m.MAX_AUDITED)
    calls = []
    for index, own in enumerate(sums):
        audited = [(index + step) % count for step in range(reach)]
        audit = m.Audit(seed=seed, sums=tuple(sums[at].label for at in audited))
        calls.append(Call(own.group.names, audit, [folded[at] for at in audited]))

    error = bounding.error(caller.progress.packing.layout.weights, caller.settings.max_weight)

    def gathered(inbox: Inbox) -> list[GroupAudit]:
        replies, audits = inbox.replies(m.Audited), []
        for index, (group, _, _) in enumerate(sums):
            auditors = [
                (name, step) for step in range(reach) for name in sums[index - step].group.names
            ]
            audits.append(
                GroupAudit(
                    members=group.names,
                    bound=bounding.Bound.of_group(bound, error, group.share / WHOLE),
                    claims={name: replies[name].claim for name in group.names if name in replies},
                    lengths=[replies[n].lengths[step] for n, step in auditors if n in replies],
                    auditors=len(auditors),
                )
            )
        return audits

    def enough(inbox: Inbox) -> bool:
        return all(2 * len(each.lengths) > each.auditors for each in gathered(inbox))

    return gathered((yield from caller.ask(*calls, expecting=Expecting(enough))))
