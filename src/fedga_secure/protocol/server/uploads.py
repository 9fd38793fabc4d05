"""Getting a round's sums, whoever drops out on the way."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from fedga_secure.aggregation.collector import Collector
from fedga_secure.aggregation.messages import MAX_ATTEMPTS, Label, Offer, Offered, Retry, Upload
from fedga_secure.crypto.wire import EncryptedModel
from fedga_secure.evolution import grouping
from fedga_secure.evolution.grouping import Groups
from fedga_secure.evolution.parents import Plan, PlannedGroup
from fedga_secure.protocol.server import summing
from fedga_secure.protocol.server.caller import Call, Caller, Steps
from fedga_secure.protocol.server.inbox import Expecting, Inbox


class GroupSum(NamedTuple):
    """One group's mean, times its share, with the masks off and still encrypted."""

    group: PlannedGroup
    label: Label
    total: EncryptedModel


@dataclass
class Collected:
    """What came of a round's uploads."""

    sums: list[GroupSum] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)  # who dropped out, and why


def collect(
    caller: Caller, plan: Plan, offers: Mapping[str, Offer], request: bytes, bound: float | None
) -> Steps[Collected]:
    """Sum each group. Those whose group misses an upload try again in a new one."""
    result, planned = Collected(), plan.groups
    for attempt in range(MAX_ATTEMPTS):
        collectors = {
            Collector({n: offers[n] for n in each.names}, request, attempt, each.share, bound): each
            for each in planned
        }
        groups = tuple(each.names for each in planned)

        def uploaded_enough(inbox: Inbox, groups: Groups = groups) -> bool:
            return _can_train(caller, result, groups, inbox.replies(Upload))

        made = yield from summing.attempt(
            caller, [*collectors], caller.progress.packing, uploaded_enough
        )
        result.sums += [GroupSum(collectors[c], c.label, total) for c, total in made.totals.items()]
        result.failures |= made.collected.failures() | made.revealed.failures()

        broken = tuple(each.names for each in made.incomplete)
        uploaded = set(made.collected.replies(Upload))
        groups = grouping.mended(broken, uploaded, caller.settings)
        if broken and plan.resting and not (groups or result.sums):
            there = uploaded.union(plan.resting)
            groups = grouping.mended((*broken, plan.resting), there, caller.settings)
            plan = plan.with_the_resting()
        if not groups or attempt + 1 == MAX_ATTEMPTS:
            break

        def offered_enough(inbox: Inbox, groups: Groups = groups) -> bool:
            return _can_train(caller, result, groups, inbox.replies(Offered))

        retry = Call([name for group in groups for name in group], Retry(attempt=attempt + 1))
        inbox = yield from caller.ask(
            retry, expecting=Expecting(offered_enough, tickets_for=request)
        )
        result.failures |= inbox.failures()
        offers = {name: each.offer for name, each in inbox.replies(Offered).items()}
        summed = [each.group for each in result.sums]
        planned = plan.placed(grouping.mended(groups, offers, caller.settings), summed)
    return result


def _can_train(caller: Caller, result: Collected, groups: Groups, there: Collection[str]) -> bool:
    """Those who are missing are asked again only if the round would otherwise train nothing."""
    return bool(result.sums or grouping.mended(groups, there, caller.settings))
