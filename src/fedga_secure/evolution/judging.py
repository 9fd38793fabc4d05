"""The steps that judge: which candidate is best, which sites do harm, and when to stop."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedga_secure.evolution import sampling, watch
from fedga_secure.evolution.guard import leading
from fedga_secure.evolution.population import Reports
from fedga_secure.evolution.state import Memory, Rules
from fedga_secure.evolution.watch import GroupAudit
from fedga_secure.settings.run import Settings

ALL_DONE = "all rounds done"


@dataclass(frozen=True)
class Verdict:
    """What a round's reports say. Under differential privacy they hold no scores."""

    mean_fitness: float | None
    held_out_loss: float | None  # of the leading candidate
    new_best: int | None  # that candidate, if it is the best so far
    stop: str | None  # why this round is to be the last
    flagged: dict[str, str]  # name -> reason


def judge(rules: Rules, memory: Memory, reports: Reports) -> tuple[Memory, Verdict]:
    """Take in a round's reports."""
    settings, strategy = rules.settings, rules.strategy
    flagged: dict[str, str] = {}
    if strategy.watchful:
        updated, flagged = watch.observe(
            memory.watch, memory.watch.counted(reports, settings), settings
        )
        memory = replace(memory, watch=updated)

    counted = memory.watch.counted(reports, settings)
    leader = leading(counted, strategy.lead)
    schedule = memory.schedule
    guard = replace(memory.guard, is_blind=bool(settings.privacy))
    if settings.per_round:
        schedule, guard = sampling.track_losses(
            schedule, guard, memory.trained, memory.bred_in, counted, leader
        )
    else:
        guard = guard.after(memory.trained, memory.bred_in, counted, leader)

    loss_weights = {
        name: latest.weight
        for name, latest in schedule.latest_losses.items()
        if name not in memory.watch.excluded
    }
    loss_weights |= {name: report.samples for name, report in counted.items()}
    memory = replace(
        memory, schedule=schedule, guard=guard, loss_weights=loss_weights, lead=strategy.lead
    )

    mean_fitness = float(np.mean([report.fitness for report in counted.values()]))
    return memory, Verdict(
        mean_fitness=None if guard.is_blind else mean_fitness,
        held_out_loss=None if guard.is_blind else guard.loss,
        new_best=leader if guard.is_best else None,
        stop=_reason_to_stop(settings, memory, mean_fitness),
        flagged=flagged,
    )


def audit(
    rules: Rules, memory: Memory, audits: Sequence[GroupAudit], reports: Reports
) -> tuple[Memory, dict[str, str]]:
    """Take in the audits, and return who must sit the round out, with the reason."""
    updated, failed = watch.audit(memory.watch, audits, reports, rules.settings)
    return replace(memory, watch=updated), failed


def choose(memory: Memory, reports: Reports) -> tuple[Memory, int | None]:
    """Return the final candidate to keep, or None if an earlier round's was clearly better."""
    weighted = {
        name: replace(reports[name], samples=weight)
        for name, weight in memory.loss_weights.items()
        if name in reports
    }
    counted = weighted or reports
    leader = leading(counted, memory.lead)
    guard = memory.guard.after(memory.trained, memory.bred_in, counted, leader)
    return replace(memory, guard=guard), leader if guard.near_best else None


def rescore_best(memory: Memory, reports: Reports) -> Memory:
    """Take in everyone's loss for the best model, which only a sample had scored."""
    best = {name: report.losses[0] for name, report in reports.items()}
    return replace(memory, guard=replace(memory.guard, best=best))


def _reason_to_stop(settings: Settings, memory: Memory, mean_fitness: float) -> str | None:
    if settings.target_fitness is not None and mean_fitness >= settings.target_fitness:
        return "target fitness reached"
    if settings.patience and memory.guard.rounds_since_best >= settings.patience:
        return f"no better held-out loss for {settings.patience} rounds"
    if memory.trained + 1 >= settings.rounds:
        return ALL_DONE
    return None
