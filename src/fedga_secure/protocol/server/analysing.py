"""Running an analysis: one masked sum for each stage, until the sites have no more.

All of a run's analyses are summed over the same partners. Two sums that differed by one site would
give that site's part away.
"""

from collections.abc import Sequence

from fedga_secure.aggregation.collector import Collector
from fedga_secure.aggregation.messages import MAX_ATTEMPTS
from fedga_secure.analyses.tallies import BITS
from fedga_secure.crypto.packing import Packing
from fedga_secure.errors import QuorumError, bullets
from fedga_secure.protocol import messages as m
from fedga_secure.protocol.exchanges import Wait
from fedga_secure.protocol.server import admission, summing
from fedga_secure.protocol.server.caller import Call, Caller, Save, Steps, require_quorum
from fedga_secure.protocol.server.inbox import Expecting, Inbox
from fedga_secure.recipe import TIMES_ONE, Recipe

_PASSING: set[m.Problem | None] = {None, "refused", "no_key"}  # as after a restart


def pool(caller: Caller) -> Steps[None]:
    """The analysis before training. Those who take part in its first stage are the partners."""
    analysis, failures = caller.progress.pool, dict[str, str]()
    partners = list(analysis.partners) or caller.members
    while not analysis.has_ended:
        if not (missing := (yield from _stage(caller, "pool", partners))):
            continue
        failures |= missing.failures()
        if analysis.partners:
            reasons = [f"{name}: {why}" for name, why in failures.items()]
            raise QuorumError(bullets("the statistics cannot be summed unless all go on", reasons))
        for name in missing.declined("partners"):  # it has left, and is owed no model
            caller.progress.members.discard(name)
            caller.progress.samples.pop(name, None)
        partners = [name for name in partners if name not in failures]
        require_quorum(len(partners), caller.settings.fewest, "the run cannot start", failures)


def evaluate(caller: Caller) -> Steps[None]:
    """The analysis of the final model. If a partner is away, a resumed run takes it up again."""
    progress, roster = caller.progress, caller.agreement.roster.participants
    analysis = progress.evaluation
    partners = [n for n in analysis.partners or progress.pool.partners if n in roster]
    analysis.missing = {}
    while not (analysis.has_ended or analysis.missing):
        progress.delivered.clear()  # whoever has the model is still to get the results
        if missing := (yield from _stage(caller, "evaluation", partners)):
            analysis.missing = missing.problems()


def _stage(caller: Caller, phase: m.Phase, partners: Sequence[str]) -> Steps[Inbox | None]:
    """Sum the next stage, or find that there is none. Returns the exchange that failed, if any."""
    analysis = caller.progress.analysis(phase)
    for _ in range(MAX_ATTEMPTS):
        offered = yield from _ask_for_tallies(caller, phase, partners)
        counted = offered.replies(m.Counted)
        if (
            offered.replies(m.Ready)
            and not counted
            and _all_have_joined(phase, analysis.stages, offered)
        ):
            analysis.partners, analysis.has_ended = tuple(partners), True
            return None
        if offered.problems():
            return offered
        (size, _), *others = {(each.size, each.form) for each in counted.values()}
        if others or len(counted) < len(partners):
            raise QuorumError(
                "at one stage of the analysis the sites yield different shapes, or whole numbers "
                "at one site and real ones at another (then use float), or some have ended. "
                "Only settings and earlier sums may decide what is yielded"
            )

        # Once a self mask may have been revealed, the sites hold the server to these partners.
        fixed, analysis.partners = analysis.partners, tuple(partners)
        if not fixed:
            yield Save()
        request = offered.questions[partners[0]].envelope.digest
        group = Collector({name: each.offer for name, each in counted.items()}, request)
        made = yield from summing.attempt(
            caller, [group], Packing.of_tally(size, BITS, len(partners))
        )
        if total := made.totals.get(group):
            recipe = Recipe([[0]], [TIMES_ONE])
            caller.state.models["sum"] = caller.key.carry_out(recipe, [total], spool=caller.spool)
            analysis.stages, analysis.last = analysis.stages + 1, m.Stage(group.label, size)
            yield Save()
            return None
        if made.incomplete:
            analysis.partners = fixed
        failed = made.collected if made.incomplete else made.revealed
        if not _may_be_restarting(failed):
            break
    return failed


def _all_have_joined(phase: m.Phase, stage: int, offered: Inbox) -> bool:
    """Even with nothing to sum yet, each partner must have agreed to the study before round 1."""
    return phase != "pool" or stage > 0 or not offered.problems()


def _may_be_restarting(failed: Inbox) -> bool:
    """A site that is connected and has let every deadline pass is merely too slow."""
    too_slow = set(failed.silent) - failed.offline - failed.restarted
    return not too_slow and set(failed.problems().values()) <= _PASSING


def _ask_for_tallies(caller: Caller, phase: m.Phase, partners: Sequence[str]) -> Steps[Inbox]:
    progress, models = caller.progress, caller.state.models
    analysis, is_evaluation = progress.analysis(phase), phase == "evaluation"
    analyse = m.Analyse(
        phase=phase,
        stage=analysis.stages,
        last=analysis.last,
        model=progress.families["best"] if is_evaluation else None,
        partners=() if analysis.stages else tuple(partners),
    )
    attached = (models["best"] if is_evaluation else []) + (models["sum"] if analysis.last else [])
    call = Call(partners, analyse, [model.blob for model in attached])

    def enough(inbox: Inbox) -> bool:
        """Nobody is waited for once it is clear that there is nothing to evaluate."""
        has_nothing = is_evaluation and not analysis.stages and inbox.replies(m.Ready)
        return bool(has_nothing) or not inbox.silent

    wait = Wait.FOR_RESTART if is_evaluation else Wait.ALWAYS
    return (yield from admission.ask_admitting(caller, lambda: [call], Expecting(enough, wait)))
