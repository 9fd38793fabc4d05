"""Finding an initial model that the sites accept. `site/initial.py` says which they do."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import islice

from fedga_secure.protocol import messages as m
from fedga_secure.protocol.pedigree import UNCHANGED, Parent
from fedga_secure.protocol.server import admission, breeding
from fedga_secure.protocol.server.caller import Call, Caller, Steps, at_least, require_quorum
from fedga_secure.protocol.server.inbox import Expecting, Inbox

_STATEMENTS = 9  # are enough for a median
_PROPOSERS = 3  # one's copy may be odd, and two draws of a tiny tensor may agree by chance


def agree(caller: Caller) -> Steps[None]:
    """Try sites' own copies, and if none agree because nobody seeded them, a public draw."""
    compared, tried, statements = None, list[str](), dict[str, bytes]()
    stated = Counter[str]()  # how many tensors each site's statement has
    for _ in range(_PROPOSERS):
        proposer, compared = yield from _propose(caller, _untried_first(caller, tried, compared))
        if _is_accepted(caller, compared):
            return
        tried.append(proposer)
        for name, each in compared.replies(m.Compared).items():
            if len(each.draws) > stated[name] and each.draws.keys() == set(each.differing):
                statements[name] = compared.received[name].packet.head
                stated[name] = len(each.draws)

    assert compared
    fewest = caller.settings.min_group_size
    if len(_accepting(compared)) <= 1 and len(statements) >= fewest:
        some = dict(islice(statements.items(), max(_STATEMENTS, fewest)))
        for first in range(2):  # the first may be the odd one
            _, compared = yield from _propose(caller, list(some)[first:], some)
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
    caller: Caller, proposers: Sequence[str], statements: Mapping[str, bytes] | None = None
) -> Steps[tuple[str, Inbox]]:
    """Have the first who answers propose its copy, and everyone compare it with its own."""
    state, failures = caller.state, dict[str, str]()
    for proposer in proposers:
        inbox = yield from _ask_for_copy(caller, proposer, statements or {})
        failures |= inbox.failures()
        if proposed := inbox.replies(m.Proposed).get(proposer):
            break
    else:
        require_quorum(0, caller.settings.fewest, "the run cannot start", failures)
    assert proposed

    parent, upload = Parent.initial(proposed.nonce), inbox.received[proposer].models[0]
    state.progress.ancestors, state.models["ancestors"] = [parent], [upload]
    family, models = breeding.children(caller, [parent], [upload], [UNCHANGED])
    family.statements = dict(statements or {})
    state.progress.families["candidates"], state.models["candidates"] = family, models
    state.keep_as_best(0)

    def calls() -> list[Call]:
        # With a sample, the others compare it if they are ever sent it.
        asked = caller.members[: caller.settings.per_round]
        return [Call(asked, m.Compare(family=family), [models[0].blob])]

    quorum = at_least(caller.settings.fewest, m.Compared)
    return proposer, (yield from admission.ask_admitting(caller, calls, quorum))


def _ask_for_copy(caller: Caller, proposer: str, statements: Mapping[str, bytes]) -> Steps[Inbox]:
    call = Call([proposer], m.Propose(statements=dict(statements)))
    expecting = Expecting(upload=caller.progress.packing)
    return (yield from admission.ask_admitting(caller, lambda: [call], expecting))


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
