"""Inviting sites, and having the run key dealt to them. The server only relays it."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace

from fedga_secure.evolution import weighing
from fedga_secure.protocol import messages as m
from fedga_secure.protocol.exchanges import Wait
from fedga_secure.protocol.server.caller import Call, Caller, Steps, at_least, require_quorum
from fedga_secure.protocol.server.inbox import Expecting, Inbox

_LATE_AT_ONCE = 4  # a latecomer's parcel holds the analyses' sums too
_READMISSIONS = 3


def invitation(caller: Caller, names: Iterable[str] | None = None) -> Call:
    """Return the call that invites these sites, or else all who lack the key."""
    progress, inherited = caller.progress, caller.state.inherited
    if names is None:
        names = caller.agreement.roster.participants.keys() - progress.members
    invite = m.Invite(
        terms=caller.agreement.terms, model=progress.model, inherited=progress.inherited
    )
    return Call(sorted(names), invite, [inherited] if inherited else [])


def found(caller: Caller) -> Steps[None]:
    """Wait for the roster, find out what model it has, and have a key made and dealt."""
    progress, fewest = caller.progress, caller.settings.fewest
    everyone = replace(at_least(fewest, m.Hello), wait=Wait.ALWAYS)
    invited = yield from caller.ask(invitation(caller), expecting=everyone)
    hellos, failures = invited.replies(m.Hello), invited.failures()
    require_quorum(len(hellos), fewest, "the run cannot start", failures)

    shapes = Counter(hello.model.model_dump_json() for hello in hellos.values())
    progress.model = max(hellos.values(), key=lambda h: shapes[h.model.model_dump_json()]).model
    progress.capacity = caller.agreement.capacity
    # Asked again with the model's shape, those who differ find out why.
    misfits = [name for name, hello in hellos.items() if hello.model != progress.model]
    failures |= (yield from caller.ask(invitation(caller, misfits))).failures()
    samples = {name: hello.samples for name, hello in hellos.items() if name not in misfits}
    require_quorum(len(samples), fewest, "the run cannot start", failures)
    if progress.has_model:
        weighing.check(samples, caller.settings)

    failures |= yield from _deal(caller, invited, m.DEALT_AT_ONCE)
    for _ in range(_READMISSIONS):  # a site that restarted meanwhile has lost its mailbox
        again = invitation(caller, samples.keys() - progress.members)
        invited = yield from caller.ask(again, expecting=Expecting(wait=Wait.ALWAYS))
        if not invited.replies(m.Hello):
            break
        failures |= yield from _deal(caller, invited, m.DEALT_AT_ONCE)
    require_quorum(len(progress.members), fewest, "the run cannot start", failures)


def admit(caller: Caller, invited: Inbox) -> Steps[None]:
    """Make members of those who answered an invitation."""
    yield from _deal(caller, invited, _LATE_AT_ONCE)


def ask_admitting(
    caller: Caller, calls: Callable[[], list[Call]], expecting: Expecting | None = None
) -> Steps[Inbox]:
    """Make an exchange, and make it again if a site had to be dealt the key first."""
    for _ in range(_READMISSIONS):
        inbox = yield from caller.ask(*calls(), expecting=expecting)
        if not (lost := inbox.declined("no_key")):
            break
        invited = yield from caller.ask(invitation(caller, lost))
        yield from admit(caller, invited)
    return inbox


def admit_latecomers(caller: Caller) -> Steps[None]:
    """Admit whoever is connected and lacks the key."""
    invited = yield from caller.ask(invitation(caller), expecting=at_least(0, m.Hello))
    yield from admit(caller, invited)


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
    progress = caller.progress
    fresh = progress.key is None
    # Those who added to the last sum know the most sums.
    informed = progress.evaluation.partners or progress.pool.partners
    dealers = sorted(caller.members, key=lambda name: name not in informed)
    for dealer in [*heads] if fresh else dealers:
        inbox = yield from caller.ask(Call([dealer], m.Deal(fresh=fresh, hellos=heads)))
        failures |= inbox.failures()
        if dealt := inbox.replies(m.Dealt).get(dealer):
            progress.key = dealt.key
            return dealer, dealt.sealed
    return "", {}
