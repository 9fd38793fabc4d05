"""Ending a run: choosing the model, evaluating it together, and delivering it."""

import logging
from collections.abc import Callable, Iterable
from typing import Literal

from fedga_secure.crypto.wire import EncryptedModel
from fedga_secure.errors import QuorumError
from fedga_secure.evolution import steps
from fedga_secure.protocol import messages as m
from fedga_secure.protocol.pedigree import Family
from fedga_secure.protocol.server import admission, rounds, sums
from fedga_secure.protocol.server.caller import Call, Caller, Save, Steps, require_quorum
from fedga_secure.protocol.server.inbox import Inbox
from fedga_secure.protocol.tallies import MAX_EVALUATION_STAGES

_MARGIN = 0.1  # by which a sibling must be better for a site to keep it as its own pick


def assess(caller: Caller) -> Steps[None]:
    """A score-only round."""
    progress, state = caller.progress, caller.state
    scores = yield from _scores(caller, "candidates")
    memory, choice = steps.choose(progress.memory, scores)
    if choice is None and caller.settings.per_round:
        rescored = steps.rescore_best(progress.memory, (yield from _scores(caller, "best")))
        memory, choice = steps.choose(rescored, scores)
    progress.memory = memory
    progress.final_loss = progress.memory.guard.loss
    if choice is None:
        progress.final_round = progress.memory.guard.best_round
    else:
        state.keep_as_best(choice)
        progress.final_round = progress.memory.bred_in
        progress.final_picks = {name: s.pick for name, s in scores.items() if s.pick != choice}
    progress.phase, progress.ancestors, state.models["ancestors"] = "evaluate", [], []
    yield Save()


def evaluate(caller: Caller) -> Steps[None]:
    """Masked sums about the final model. Without them, sites still have their own figures."""
    progress, models, summed = caller.progress, caller.state.models, list[sums.Summed]()

    def calls() -> list[Call]:
        names = summed[0].description.names if summed else caller.members
        body = m.Evaluate(
            model=progress.families["best"], sums=tuple(s.description for s in summed)
        )
        return [Call(names, body, [*models["best"], *(each.total for each in summed)])]

    try:
        for stage in range(MAX_EVALUATION_STAGES):
            inbox = yield from _ask_all(caller, calls)
            about = models["best"][0].blob.digest
            if not (total := (yield from sums.tally(caller, "evaluation", stage, inbox, about))):
                break
            summed.append(total)
    except QuorumError as error:
        logging.getLogger("fedga_secure").warning("There will be no joint evaluation; %s", error)
        summed = []
    progress.evaluation = [each.description for each in summed]
    progress.phase, models["evaluation"] = "finish", [each.total for each in summed]
    yield Save()


def deliver(caller: Caller) -> Steps[None]:
    """Sites keep the key until the Close, so that one who lost it can still be dealt it."""
    progress, models = caller.progress, caller.state.models

    def call(names: Iterable[str], pick: int | None) -> Call:
        families, attached = [progress.families["best"]], [*models["best"]]
        if pick is not None:
            families.append(progress.families["candidates"].only(pick))
            attached.append(models["candidates"][pick])
        body = m.Finish(
            models=tuple(families), sums=tuple(progress.evaluation), bred_in=progress.final_round
        )
        return Call(names, body, attached + models["evaluation"])

    def calls() -> list[Call]:
        picks = {
            n: progress.final_picks.get(n) for n in caller.members if n not in progress.delivered
        }
        return [call([n for n in picks if picks[n] == pick], pick) for pick in set(picks.values())]

    yield from _ask_all(
        caller, calls, lambda inbox: progress.delivered.update(inbox.replies(m.Ready))
    )
    yield Save()
    yield from caller.ask(Call(sorted(progress.delivered), m.Close()))


def suspend(caller: Caller) -> Steps[None]:
    """A run that cannot go on still hands out its best model."""
    progress = caller.progress
    if progress.phase == "train" and progress.memory.guard.near_best:
        (family, model), bred_in = preview(caller), progress.memory.bred_in
    else:
        family, model = progress.families["best"], caller.state.models["best"][0]
        bred_in = progress.memory.guard.best_round
    yield from caller.ask(
        Call(caller.members, m.Suspend(models=(family,), bred_in=bred_in), [model])
    )


def retire(caller: Caller) -> Steps[None]:
    """There is no diagnosis and no new key: each would be another try for a cheat."""
    caller.progress.phase = "retired"
    yield Save()
    yield from caller.ask(Call(caller.members, m.Retire()))


def preview(caller: Caller) -> tuple[Family, EncryptedModel]:
    """The latest round's model, without momentum."""
    candidates = caller.progress.families["candidates"]
    if len(candidates.sums) == len(caller.progress.ancestors):  # there was no momentum
        return candidates.only(0), caller.state.models["candidates"][0]
    blends = [steps.first_parent(caller.progress.memory)]
    (model,) = sums.children_of(caller, caller.state.models["ancestors"], blends)
    return Family.of(caller.progress.ancestors, blends), model


def _scores(caller: Caller, role: Literal["candidates", "best"]) -> Steps[steps.Reports]:
    body = m.Assess(family=caller.progress.families[role], margin=_MARGIN)
    models = caller.state.models[role]
    inbox = yield from _ask_all(caller, lambda: [Call(caller.members, body, models)])
    scores = inbox.replies(m.Scores)
    require_quorum(len(scores), 1, "the closing round", inbox.failures())
    return rounds.as_reports(caller, scores)


def _ask_all(
    caller: Caller, calls: Callable[[], list[Call]], heard: Callable[[Inbox], None] | None = None
) -> Steps[Inbox]:
    """Asks again if a site first needs a model sent again, or the key dealt, or both."""
    for _ in range(3):
        inbox = yield from caller.ask(*calls())
        if heard:
            heard(inbox)
        invited = yield from caller.ask(admission.invitation(caller))
        yield from admission.admit(caller, invited)
        if not (invited.replies(m.Hello) or inbox.declined("no_model")):
            break
    return inbox
