"""Founding a run, and giving newcomers the run key. The server only relays it."""

from collections import Counter
from collections.abc import Iterable
from itertools import count

from fedga_secure.evolution import steps, weighing
from fedga_secure.protocol import messages as m
from fedga_secure.protocol.pedigree import Family
from fedga_secure.protocol.server import sums
from fedga_secure.protocol.server.caller import Call, Caller, Steps, require_quorum
from fedga_secure.protocol.server.inbox import Inbox
from fedga_secure.protocol.tallies import MAX_STAGES

_LATE_AT_ONCE = 4  # a latecomer's parcel holds the pooled statistics too


def invitation(caller: Caller, names: Iterable[str] | None = None) -> Call:
    if names is None:
        names = caller.agreement.roster.participants.keys() - caller.progress.members
    return Call(sorted(names), m.Invite(terms=caller.agreement.terms, model=caller.progress.model))


def found(caller: Caller) -> Steps[None]:
    """Agree on the model, have a key made and dealt, and pool the statistics."""
    progress, failures = caller.progress, dict[str, str]()

    def check(count: int) -> None:
        require_quorum(count, caller.settings.fewest, "the run cannot start", failures)

    invited = yield from caller.ask(invitation(caller))
    failures |= invited.failures()
    if not (hellos := invited.replies(m.Hello)):
        check(0)
    shapes = Counter(hello.model.model_dump_json() for hello in hellos.values())
    progress.model = max(hellos.values(), key=lambda h: shapes[h.model.model_dump_json()]).model
    progress.capacity = caller.agreement.capacity
    # Asked again with the model's shape, those who differ find out why.
    misfits = [name for name, hello in hellos.items() if hello.model != progress.model]
    failures |= (yield from caller.ask(invitation(caller, misfits))).failures()
    check(len(hellos) - len(misfits))
    weighing.check({n: h.samples for n, h in hellos.items() if n not in misfits}, caller.settings)

    failures |= yield from _deal(caller, invited, m.DEALT_AT_ONCE)
    check(len(progress.members))
    failures |= yield from _pool(caller)
    check(len(progress.members))


def admit(caller: Caller, invited: Inbox) -> Steps[bool]:
    """Make members of those who answered an invitation. True if there are new ones."""
    before = len(caller.progress.members)
    yield from _deal(caller, invited, _LATE_AT_ONCE)
    return len(caller.progress.members) > before


def _deal(caller: Caller, invited: Inbox, at_once: int) -> Steps[dict[str, str]]:
    progress, failures, hellos = caller.progress, dict[str, str](), invited.replies(m.Hello)
    names = [name for name, hello in hellos.items() if hello.model == progress.model]
    for at in range(0, len(names), at_once):
        heads = {name: invited.received[name].packet.head for name in names[at : at + at_once]}
        dealer, sealed = yield from _seal(caller, heads, failures)
        grants = (Call([n], m.Grant(dealer=dealer, sealed=sealed[n])) for n in heads if n in sealed)
        inbox = yield from caller.ask(*grants)
        failures |= inbox.failures()
        for name in inbox.replies(m.Ready):
            progress.members.add(name)
            progress.samples[name] = hellos[name].samples
    return failures


def _seal(
    caller: Caller, heads: dict[str, bytes], failures: dict[str, str]
) -> Steps[tuple[str, dict[str, bytes]]]:
    """Ask one dealer after another, until one has sealed the key to these sites."""
    progress, models = caller.progress, caller.state.models
    fresh = progress.key is None
    for dealer in [*heads] if fresh else caller.members:
        call = Call([dealer], m.Deal(fresh=fresh, hellos=heads), models.get("inherited", []))
        inbox = yield from caller.ask(call, upload=progress.packing if fresh else None)
        failures |= inbox.failures()
        if dealt := inbox.replies(m.Dealt).get(dealer):
            if fresh:
                progress.key = dealt.key
                _begin_with(caller, inbox, dealer)
            return dealer, dealt.sealed
    return "", {}


def _begin_with(caller: Caller, inbox: Inbox, dealer: str) -> None:
    state, initial = caller.state, list(inbox.received[dealer].models)
    whole = [steps.first_parent(steps.Memory())]
    state.models.pop("inherited", None)
    state.models["ancestors"], state.progress.ancestors = initial, [None]
    state.models["candidates"] = sums.children_of(caller, initial, whole)
    state.progress.families["candidates"] = Family.of([None], whole)
    state.keep_as_best(0)


def _pool(caller: Caller) -> Steps[dict[str, str]]:
    """Once, among the founders. Whoever drops out is dealt the sums later, with the key."""
    last: sums.Summed | None = None
    failures: dict[str, str] = {}
    for stage in count():
        pool = m.Pool(stage=stage, last=last.description if last else None)
        inbox = yield from caller.ask(Call(caller.members, pool, [last.total] if last else []))
        failures |= inbox.failures()
        caller.progress.members -= inbox.failures().keys()
        if stage == MAX_STAGES or not (
            last := (yield from sums.tally(caller, "pool", stage, inbox))
        ):
            break
    return failures
