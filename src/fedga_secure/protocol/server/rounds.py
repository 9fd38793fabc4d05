"""One round: sites train and report, the selected upload, they audit, and the server breeds."""

from collections import Counter
from collections.abc import Collection, Mapping
from statistics import fmean

import numpy as np

from fedga_secure.errors import QuorumError, bullets
from fedga_secure.evolution import bounding, steps
from fedga_secure.evolution.population import Report
from fedga_secure.evolution.steps import INCOMPLETE, Rules
from fedga_secure.protocol import messages as m
from fedga_secure.protocol.pedigree import Family
from fedga_secure.protocol.records import RoundRecord, timed
from fedga_secure.protocol.server import admission, auditing, sums
from fedga_secure.protocol.server.caller import Call, Caller, Save, Steps, require_quorum
from fedga_secure.protocol.server.inbox import Inbox

MAX_EMPTY = 5  # rounds in a row that train nothing
_ENDINGS: dict[m.Problem, str] = {  # asking again would not help
    "range": "the weights outgrew max_weight, or were not finite",
    "budget": "the privacy budget was spent",
}


def play(caller: Caller, rules: Rules) -> Steps[None]:
    progress, round = caller.progress, caller.progress.round + 1
    if not (trained := (yield from _train(caller, rules, round))):
        return
    replies = trained.replies(m.Report)
    reports = as_reports(caller, replies)
    memory, verdict = steps.judge(rules, progress.memory, reports)
    if verdict.new_best is not None:
        caller.state.keep_as_best(verdict.new_best)
    progress.memory, assignment = steps.assign(rules, memory, round, reports)
    record = _draft(round, trained, verdict, assignment, progress.memory.watch.excluded)

    # From here on uploads may exist, so the round is never asked for again.
    interrupted = {n: "the server stopped in mid-round" for g in assignment.groups for n in g}
    progress.open_round = record.model_copy(update={"left_out": record.left_out | interrupted})
    yield Save()
    offers = ({name: replies[name].offer for name in group} for group in assignment.groups)
    described = [
        sums.describe("model", round, trained, each, bound=assignment.bound) for each in offers
    ]
    calls = (call for _, call in described)
    collected = yield from caller.ask(*calls, round=round, upload=progress.packing)
    _add(record, collected)

    summed = []
    for description, _ in described:
        if uploads := sums.uploads_of(description, collected):
            with timed(record.seconds, "mix"):
                summed.append(sums.Summed(description, caller.key.add_up(uploads, caller.spool)))
        else:
            record.left_out = dict.fromkeys(description.names, INCOMPLETE) | record.left_out
    present = reports.keys() - collected.failures().keys()
    progress.memory = steps.attend(progress.memory, collected.replies(m.Upload), present)
    if summed and assignment.bound:
        summed = yield from _audit(caller, rules, record, summed, reports, assignment.bound)
    if summed:
        _breed(caller, rules, record, summed, reports, last=bool(verdict.stop))
    if verdict.stop and (summed or verdict.stop != steps.ALL_DONE):
        progress.stop, progress.phase = verdict.stop, "assess"
    yield from close(caller, record)
    yield from admission.admit(caller, trained)
    is_hopeful = progress.stop or progress.memory.watch.searching
    if (
        round - max(progress.memory.bred_in, progress.memory.trained) >= MAX_EMPTY
        and not is_hopeful
    ):
        reasons = [f"{name}: {why}" for name, why in record.left_out.items()]
        title = f"round {round}: no group is complete and passes, time after time"
        raise QuorumError(bullets(title, reasons))


def close(caller: Caller, record: RoundRecord) -> Steps[None]:
    record.flagged = {n: why for n, why in record.flagged.items() if n not in record.left_out}
    caller.progress.round, caller.progress.open_round = record.round, None
    yield Save(record)


def as_reports(caller: Caller, replies: Mapping[str, m.Scored]) -> dict[str, Report]:
    defined = [each.fitness for each in replies.values() if each.fitness is not None]
    typical = float(np.mean(defined or [-each.losses[each.pick] for each in replies.values()]))
    return {
        name: Report(
            samples=caller.progress.samples[name],
            losses=each.losses,
            pick=each.pick,
            fitness=typical if each.fitness is None else each.fitness,
            **each.model_dump(include={"crowded", "length", "response", "breadth"}),
        )
        for name, each in replies.items()
    }


def _train(caller: Caller, rules: Rules, round: int) -> Steps[Inbox | None]:
    """The first exchange, if enough sites report. Otherwise it is asked again, or the run ends."""
    progress, members, fewest = caller.progress, caller.members, caller.settings.fewest
    family, best = progress.families["candidates"], progress.families["best"].round
    train = m.Train(family=family, margin=rules.strategy.margin, best=best)
    asked, count, inbox = list[str](), 0, None
    while True:  # a sample grows until enough report, or nobody is left to add
        samples = {name: progress.samples[name] for name in caller.members}
        progress.memory, wider = steps.draw(rules, progress.memory, round, samples, asked)
        if inbox and set(wider) <= set(asked):
            break
        call = Call(asked := wider, train, caller.state.models["candidates"])
        inbox = yield from caller.ask(call, admission.invitation(caller), round=round)
        if (count := len(inbox.replies(m.Report))) >= fewest:
            return inbox
    yield from admission.admit(caller, inbox)
    if caller.members != members:  # newcomers, or those who must get the key anew, may be enough
        return None
    for problem, reason in _ENDINGS.items():
        if progress.memory.trained and count + len(inbox.declined(problem)) >= fewest:
            progress.stop, progress.phase = f"in round {round} {reason}", "assess"
            yield Save()
            return None
    require_quorum(count, fewest, f"round {round}", inbox.failures())
    return None


def _audit(
    caller: Caller,
    rules: Rules,
    record: RoundRecord,
    summed: list[sums.Summed],
    reports: steps.Reports,
    limit: float,
) -> Steps[list[sums.Summed]]:
    """The sums that pass."""
    progress = caller.progress
    inbox = yield from auditing.ask(caller, summed, record)
    _add_costs(record, inbox)  # a site that is silent now is not left out for it
    error = bounding.error(progress.packing.layout.weights, caller.settings.max_weight)
    groups = tuple(tuple(each.description.names) for each in summed)
    bound, testimonies = bounding.Bound(limit, error), auditing.testimonies(inbox)
    progress.memory, failed = steps.audit(
        rules, progress.memory, groups, reports, bound, testimonies
    )
    record.left_out |= failed
    return [each for each in summed if failed.keys().isdisjoint(each.description.names)]


def _breed(
    caller: Caller,
    rules: Rules,
    record: RoundRecord,
    summed: list[sums.Summed],
    reports: steps.Reports,
    last: bool,
) -> None:
    progress, models = caller.progress, caller.state.models
    descriptions, totals = [each.description for each in summed], [each.total for each in summed]
    groups = tuple(tuple(each.names) for each in descriptions)
    progress.memory, brood = steps.breed(
        rules, progress.memory, record.round, groups, reports, last
    )
    ancestors, described = (models["ancestors"], progress.ancestors) if brood.momentum else ([], [])
    with timed(record.seconds, "mix"):
        models["candidates"] = sums.children_of(caller, totals + ancestors, brood.children)
    progress.families["candidates"] = Family.of([*descriptions, *described], brood.children)
    models["ancestors"], progress.ancestors = totals, [*descriptions]
    record.groups, record.momentum = [group.weights for group in brood.groups], brood.momentum
    record.capped = any(w != progress.samples[n] for g in record.groups for n, w in g.items())


def _draft(
    round: int,
    trained: Inbox,
    verdict: steps.Verdict,
    assignment: steps.Assignment,
    excluded: Collection[str],
) -> RoundRecord:
    replies = trained.replies(m.Report)
    heard = [report for name, report in replies.items() if name not in excluded]
    named = dict.fromkeys(name for report in heard for name in report.metrics)

    def metric(name: str) -> float | None:
        return _mean([(report.metrics.get(name), 1) for report in heard])

    record = RoundRecord(
        round=round,
        mean_fitness=verdict.mean_fitness,
        held_out_loss=verdict.held_out_loss,
        training_loss=_mean([(each.training_loss, each.offer.samples) for each in heard]),
        metrics={name: mean for name in named if (mean := metric(name)) is not None},
        bytes_up=0,
        bytes_down=0,
        candidates=len(next(iter(replies.values())).losses),
        momentum=0,
        fitness={name: report.fitness for name, report in replies.items()},
        losses={name: report.losses for name, report in replies.items()},
        picks={name: report.pick for name, report in replies.items()},
        groups=[],
        regrouped=assignment.regrouped,
        left_out=dict.fromkeys(trained.replies(m.Hello), "joining") | assignment.left_out,
        flagged=assignment.flagged | verdict.flagged,
        refused=[],
        seconds=dict.fromkeys(("decrypt", "score", "train", "encrypt", "mix"), 0),
    )
    _add(record, trained)
    return record


def _mean(weighted: list[tuple[float | None, int]]) -> float | None:
    """Over the sites that have a value."""
    told = [(value, weight) for value, weight in weighted if value is not None]
    return fmean(*zip(*told, strict=True)) if told else None


def _add(record: RoundRecord, inbox: Inbox) -> None:
    """Take an exchange's bytes, times and failures into the round's record."""
    record.left_out |= inbox.failures()
    _add_costs(record, inbox)


def _add_costs(record: RoundRecord, inbox: Inbox) -> None:
    up, down = inbox.traffic()
    record.bytes_up, record.bytes_down = record.bytes_up + up, record.bytes_down + down
    record.refused += [f"{name}: {why}" for name, why in inbox.refused.items()]
    seconds = Counter(record.seconds)
    for received in inbox.received.values():
        seconds.update(getattr(received.body, "seconds", {}))
    record.seconds = {stage: round(took, 5) for stage, took in seconds.items()}
