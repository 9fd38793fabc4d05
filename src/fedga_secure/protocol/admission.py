"""The server's part in giving newcomers the run key: it only relays."""

from collections import Counter
from collections.abc import Generator, Mapping, Sequence
from itertools import islice

import numpy as np

from fedga_secure.errors import QuorumError, bullets
from fedga_secure.protocol import messages as m
from fedga_secure.protocol.inbox import Inbox
from fedga_secure.protocol.state import State
from fedga_secure.schemes.server_key import ServerKey
from fedga_secure.schemes.wire import EncryptedModel

Questions = Mapping[str, tuple[m.Request, Sequence[EncryptedModel]]]


def require_quorum(count: int, fewest: int, when: str, failures: dict[str, str]) -> None:
    if count < fewest:
        title = f"{when}: below quorum, with {count} of the {fewest} participants needed"
        raise QuorumError(bullets(title, [f"{name}: {why}" for name, why in failures.items()]))


def admit(state: State, invited: Inbox, fewest: int) -> Generator[Questions, Inbox, dict[str, str]]:
    """Make members of those who answered an invitation. Returns why any of them failed."""
    progress, hellos = state.progress, invited.replies(m.Hello)
    founding, failures = progress.key is None, invited.failures()

    def check(count: int) -> None:
        require_quorum(count, fewest * founding, "the run cannot start", failures)

    if founding and hellos:
        layouts = Counter(hello.model.digest for hello in hellos.values())
        typical = max(hellos.values(), key=lambda hello: layouts[hello.model.digest])
        progress.model, progress.tally = typical.model, typical.tally
    for name, hello in list(hellos.items()):
        if (hello.model, hello.tally) != (progress.model, progress.tally):
            failures[name] = "its model has another architecture than the others'"
            del hellos[name]
    check(len(hellos))

    tallies: dict[str, Sequence[EncryptedModel]] = {}
    waiting = iter(hellos)
    while batch := {
        name: invited.received[name].packet.head for name in islice(waiting, m.DEALT_AT_ONCE)
    }:
        holders = [name for name in progress.members if name in invited.received] + [*tallies]
        for dealer in holders if progress.key else hellos:
            inbox = yield {dealer: (m.Deal(fresh=progress.key is None, hellos=batch), ())}
            failures |= inbox.failures()
            if dealt := inbox.replies(m.Dealt).get(dealer):
                break
        else:
            continue
        if progress.key is None:
            progress.key, initial = dealt.key, list(inbox.received[dealer].models)
            state.models |= {"candidates": initial, "ancestors": initial, "best": initial}
        inbox = yield {
            name: (m.Grant(dealer=dealer, sealed=dealt.sealed[name]), ())
            for name in batch
            if name in dealt.sealed
        }
        failures |= inbox.failures()
        tallies |= {name: inbox.received[name].models for name in inbox.replies(m.Tally)}
    check(len(tallies))

    if founding and progress.key and progress.tally:
        uploads = [models[0] for models in tallies.values()]
        equal = np.full((1, len(uploads)), 1 / len(uploads))
        state.models["pooled"] = ServerKey(progress.key).mix(uploads, equal)
        progress.contributors = len(uploads)
    if tallies:
        pooled = m.Pooled(contributors=progress.contributors), state.models.get("pooled", [])
        inbox = yield dict.fromkeys(tallies, pooled)
        failures |= inbox.failures()
        progress.members |= {name: hellos[name].samples for name in inbox.replies(m.Ready)}
    check(len(progress.members))
    return failures
