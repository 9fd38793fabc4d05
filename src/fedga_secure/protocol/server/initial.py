"""Finding an initial model that the sites accept. `site/initial.py` says which they do."""

from collections.abc import Sequence

from fedga_secure.evolution import steps
from fedga_secure.protocol import messages as m
from fedga_secure.protocol.pedigree import Parent
from fedga_secure.protocol.server import admission, breeding
from fedga_secure.protocol.server.caller import Call, Caller, Steps, at_least, require_quorum
from fedga_secure.protocol.server.inbox import Expecting, Inbox

_PROPOSERS = 2  # the first may be the one whose copy is odd


def agree(caller: Caller) -> Steps[None]:
    """Try sites' own copies, and if none agree because nobody seeded them, a public draw."""
    compared, tried = None, list[str]()
    for _ in range(_PROPOSERS):
        proposer, compared = yield from _propose(caller, _untried_first(caller, tried, compared))
        tried.append(proposer)
        if _is_accepted(caller, compared):
            return

    assert compared
    verdicts = compared.replies(m.Compared)
    if len(_accepting(compared)) <= 1 and all(each.can_redraw for each in verdicts.values()):
        differing = sorted({number for each in verdicts.values() for number in each.differing})
        _, compared = yield from _propose(caller, caller.members, redraw=differing)
        if _is_accepted(caller, compared):
            return

    yield from _tell_those_who_differ(caller, compared)
    accepting, differing_sites = _accepting(compared), compared.replies(m.Compared)
    failures = {name: m.PROBLEMS["initial"] for name in differing_sites if name not in accepting}
    needed = max(caller.settings.fewest, len(differing_sites) // 2 + 1)
    when = "the sites' copies of the initial model differ"
    require_quorum(len(accepting), needed, when, failures | compared.failures())


def _untried_first(caller: Caller, tried: Sequence[str], compared: Inbox | None) -> list[str]:
    agreeing = _accepting(compared) if compared else []
    return sorted(caller.members, key=lambda name: name in tried or name in agreeing)


def _propose(
    caller: Caller, proposers: Sequence[str], redraw: Sequence[int] = ()
) -> Steps[tuple[str, Inbox]]:
    """Have the first who answers propose its copy, and everyone compare it with its own."""
    state, failures = caller.state, dict[str, str]()
    for proposer in proposers:
        call = Call([proposer], m.Propose(redraw=tuple(redraw)))
        inbox = yield from caller.ask(call, expecting=Expecting(upload=state.progress.packing))
        failures |= inbox.failures()
        if proposed := inbox.replies(m.Proposed).get(proposer):
            break
    else:
        require_quorum(0, caller.settings.fewest, "the run cannot start", failures)
    assert proposed

    parent, upload = Parent.initial(proposed.nonce), inbox.received[proposer].models[0]
    state.progress.ancestors, state.models["ancestors"] = [parent], [upload]
    family, models = breeding.children(
        caller, [parent], [upload], [steps.first_parent(steps.Memory())]
    )
    state.progress.families["candidates"], state.models["candidates"] = family, models
    state.keep_as_best(0)

    def calls() -> list[Call]:
        # With a sample, the others compare it if they are ever sent it.
        asked = caller.members[: caller.settings.per_round]
        return [Call(asked, m.Compare(family=family), [models[0].blob])]

    quorum = at_least(caller.settings.fewest, m.Compared)
    return proposer, (yield from admission.ask_admitting(caller, calls, quorum))


def _accepting(compared: Inbox) -> list[str]:
    return [name for name, each in compared.replies(m.Compared).items() if not each.differing]


def _is_accepted(caller: Caller, compared: Inbox) -> bool:
    """By a quorum and a majority. Any others refuse it in round 1, and are told why."""
    count = len(_accepting(compared))
    return count >= caller.settings.fewest and 2 * count > len(compared.replies(m.Compared))


def _tell_those_who_differ(caller: Caller, compared: Inbox) -> Steps[None]:
    """Asked to score the model, a site refuses it, and so its operator hears of the cause."""
    names = compared.replies(m.Compared).keys() - set(_accepting(compared))
    assess = m.Assess(family=caller.progress.families["candidates"], margin=0)
    yield from caller.ask(Call(sorted(names), assess, [caller.state.models["candidates"][0].blob]))
