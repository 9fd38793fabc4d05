"""A round of evolution as pure steps: judge the reports, assign groups, audit and breed their sums.

Each takes the memory and returns a new one, so repeating a step repeats its result.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fedga_secure.aggregation import group_rule
from fedga_secure.arrays import Floats
from fedga_secure.errors import ConfigError, PrivacyError
from fedga_secure.evolution import breeding, grouping, sampling, watch, weighing
from fedga_secure.evolution.grouping import Groups, Membership
from fedga_secure.evolution.guard import Guard, leading
from fedga_secure.evolution.parents import Plan
from fedga_secure.evolution.population import Group, Mutation, Pool, Population, Report
from fedga_secure.evolution.sampling import Rota
from fedga_secure.evolution.strategies import Strategy
from fedga_secure.evolution.watch import GroupAudit, Watch
from fedga_secure.recipe import Blend, averaging, max_noise
from fedga_secure.settings.run import MAX_GROUPS, Settings

WARM_UP = 4  # rounds until momentum is at full strength
ALL_DONE = "all rounds done"
INCOMPLETE = "its group was incomplete"
RESTING = "it missed its last uploads, and is asked again later"
Reports = Mapping[str, Report]


@dataclass(frozen=True)
class Rules:
    settings: Settings
    strategy: Strategy
    genes: int

    def random(self, round: int, step: int) -> np.random.Generator:
        return np.random.default_rng([self.settings.seed, round, step])


@dataclass(frozen=True)
class Memory:
    """All that evolution carries from round to round."""

    trained: int = 0  # rounds that bred children
    bred_in: int = 0  # the last of them
    membership: Membership = field(default_factory=Membership)  # of those who are asked
    last_groups: Groups = ()  # as they were planned for the last round
    last_summed: Groups = ()
    rota: Rota = field(default_factory=Rota)
    parents: tuple[tuple[float, ...], ...] = ((1.0,),)  # candidates x the sums that they came from
    momentum: float = 0.0  # of the last children
    # How the last candidates were judged, and the final ones will be.
    voices: dict[str, int] = field(default_factory=dict)
    lead: float = 0.0
    guard: Guard = field(default_factory=Guard)
    watch: Watch = field(default_factory=Watch)


@dataclass(frozen=True)
class Verdict:
    mean_fitness: float | None
    held_out_loss: float | None  # of the leading candidate
    new_best: int | None  # that candidate, if it is the best so far
    stop: str | None  # why this round is to be the last
    flagged: dict[str, str]  # name -> reason


@dataclass(frozen=True)
class Assignment:
    plan: Plan
    left_out: dict[str, str]  # name -> reason
    regrouped: bool
    bound: float | None  # on the length of an update
    flagged: dict[str, str]


@dataclass(frozen=True)
class Brood:
    groups: list[Group]
    children: list[Blend]  # on the groups' sums, then the ancestors if there is momentum
    momentum: float


def draw(
    rules: Rules,
    memory: Memory,
    round: int,
    samples: Mapping[str, int],
    too_few: Collection[str] = (),
) -> tuple[Memory, list[str]]:
    """Whom to ask, of the members in `samples`. It is more, if `too_few` were asked before."""
    settings, random = rules.settings, rules.random(round, 2)
    if not settings.per_round:
        return memory, sorted(samples)
    rota = sampling.enrol(memory.rota, samples, settings, rules.strategy.max_groups, random)
    # One who is excluded is asked a last time, so that its group is made anew at once.
    members = samples.keys() - {*memory.watch.excluded}.difference(
        *rota.resting, memory.membership.members
    )
    rota, membership, asked = sampling.draw(
        rota, memory.membership, members, too_few, settings, random
    )
    return replace(memory, rota=rota, membership=membership), asked


def judge(rules: Rules, memory: Memory, reports: Reports) -> tuple[Memory, Verdict]:
    settings, flagged = rules.settings, dict[str, str]()
    memory = replace(memory, guard=replace(memory.guard, is_blind=bool(settings.privacy)))
    if rules.strategy.watchful:
        watched, flagged = watch.observe(memory.watch, _voices(rules, memory, reports), settings)
        memory = replace(memory, watch=watched)
    reports = _voices(rules, memory, reports)
    leader = leading(reports, rules.strategy.lead)
    scored = memory.trained, memory.bred_in, reports, leader
    if settings.per_round:
        rota, guard = sampling.follow(memory.rota, memory.guard, *scored)
    else:
        rota, guard = memory.rota, memory.guard.after(*scored)
    mean_fitness = float(np.mean([report.fitness for report in reports.values()]))
    stop = None
    if settings.target_fitness is not None and mean_fitness >= settings.target_fitness:
        stop = "target fitness reached"
    elif settings.patience and guard.rounds_since_best >= settings.patience:
        stop = f"no better held-out loss for {settings.patience} rounds"
    elif memory.trained + 1 >= settings.rounds:
        stop = ALL_DONE
    fitness, loss = (None, None) if guard.is_blind else (mean_fitness, guard.loss)
    verdict = Verdict(fitness, loss, leader if guard.is_best else None, stop, flagged)
    voices = {n: weight for n, (_, weight) in rota.heard.items() if n not in memory.watch.excluded}
    voices |= {name: report.samples for name, report in reports.items()}
    return replace(memory, rota=rota, guard=guard, voices=voices, lead=rules.strategy.lead), verdict


def assign(
    rules: Rules, memory: Memory, round: int, reports: Reports, samples: Mapping[str, int]
) -> tuple[Memory, Assignment]:
    """Select who uploads, and in which groups. `samples` also has those who did not report."""
    settings, strategy, standing = rules.settings, rules.strategy, memory.membership
    random, fewest = rules.random(round, 0), settings.min_group_size
    chosen = _select(rules, round, memory.watch.admitted(reports), random)
    selected = standing.reliable(chosen, round, settings.fewest)
    watched, searched = watch.search(memory.watch, selected, settings, random)

    most = sampling.group_count(len(selected), settings, strategy.max_groups)
    gone = watched.excluded.keys() | (standing.members - samples.keys())
    if searched:
        groups = searched
    elif settings.groups:
        groups = standing.groups or tuple(tuple(sorted(group)) for group in settings.groups)
    elif strategy.random_groups:
        shuffled = [selected[i] for i in random.permutation(len(selected))]
        groups = grouping.split(shuffled, fewest, most)
    elif not selected or standing.still_fits(selected, gone, fewest):
        groups = standing.groups
    else:
        groups = weighing.groups_by_size({n: samples[n] for n in selected}, settings, most)
    plan = Plan.of(groups, set(selected), samples, settings)
    plan = replace(plan, parents=plan.parents[:MAX_GROUPS])

    planned = tuple(group for parent in plan.parents for group in parent)
    grouped = {name for group in planned for name in group}
    reasons = dict.fromkeys(chosen, RESTING)
    reasons |= dict.fromkeys(selected, watch.TRIED_WITHOUT if searched else INCOMPLETE)
    reasons |= watched.excluded
    left_out = {n: reasons.get(n, strategy.reason) for n in reports if n not in grouped}
    before = standing.groups if settings.per_round else memory.last_groups
    now = groups if settings.per_round else planned
    is_cut_short = bool(settings.per_round) and grouped != {n for group in groups for n in group}
    regrouped = bool(before or settings.per_round) and (set(before) != set(now) or is_cut_short)

    bound = None
    if strategy.watchful:
        watched, bound = watch.bound(watched, _voices(rules, memory, reports))
    flagged = watch.shortened({name: reports[name] for name in sorted(grouped)}, bound)
    assignment = Assignment(plan, left_out, regrouped and not settings.groups, bound, flagged)
    membership = replace(standing, groups=groups)
    memory = replace(memory, membership=membership, watch=watched)
    return replace(memory, last_groups=planned or memory.last_groups), assignment


def attend(
    memory: Memory, round: int, uploaded: Collection[str], missed: Collection[str]
) -> Memory:
    """Take in who made its upload, and who was asked for one in vain."""
    return replace(memory, membership=memory.membership.after(round, uploaded, missed))


def note_sums(memory: Memory, summed: Sequence[tuple[str, ...]]) -> tuple[Memory, bool]:
    """Take in the groups that were summed, and tell whether any site had other partners before."""
    is_regrouped = bool(memory.last_summed) and set(memory.last_summed) != set(summed)
    return replace(memory, last_summed=tuple(summed) or memory.last_summed), is_regrouped


def audit(
    rules: Rules, memory: Memory, audits: Sequence[GroupAudit], reports: Reports
) -> tuple[Memory, dict[str, str]]:
    """Also gives the members of the groups that must sit the round out, with the reason."""
    watched, failed = watch.audit(memory.watch, audits, reports, rules.settings)
    return replace(memory, watch=watched), failed


def breed(
    rules: Rules, memory: Memory, round: int, sums: Sequence[Groups], reports: Reports, last: bool
) -> tuple[Memory, Brood]:
    """Cross over and mutate. `sums` has, for each parent, the groups that were added into it."""
    strategy, number = rules.strategy, memory.trained + 1
    weighed = [_weigh(rules.settings, groups, reports) for groups in sums]
    siblings = _wants_siblings(rules, memory, last)
    pool = Pool(round, tuple(weighed), rules.genes, siblings, rules.random(round, 1))
    parents = breeding.as_parents(strategy.cross(pool), pool)
    mutation = Mutation() if last else strategy.mutate(pool, len(parents))

    is_crowded = any(reports[name].crowded for group in weighed for name in group.weights)
    is_unsafe = is_crowded or (strategy.guarded and not memory.guard.trusts_momentum)
    momentum = 0.0 if last or is_unsafe else strategy.momentum * min(1, number / WARM_UP)
    lineage = _lineage(memory, weighed, reports) if momentum else np.zeros((len(weighed), 0))
    loudest = max_noise(rules.settings.max_weight)
    children = breeding.breed(pool, parents, lineage, momentum, mutation, loudest)
    rows = tuple(map(tuple, parents.mean(1).tolist()))
    memory = replace(memory, trained=number, bred_in=round, parents=rows, momentum=momentum)
    return memory, Brood(weighed, children, momentum)


def choose(memory: Memory, reports: Reports) -> tuple[Memory, int | None]:
    """The final candidate to keep, or None if an earlier round's was clearly better."""
    heard = {n: replace(reports[n], samples=w) for n, w in memory.voices.items() if n in reports}
    leader = leading(heard or reports, memory.lead)
    guard = memory.guard.after(memory.trained, memory.bred_in, heard or reports, leader)
    return replace(memory, guard=guard), leader if guard.near_best else None


def rescore_best(memory: Memory, reports: Reports) -> Memory:
    """With everyone's loss for the best model, which only a sample had scored."""
    best = {name: report.losses[0] for name, report in reports.items()}
    return replace(memory, guard=replace(memory.guard, best=best))


def first_parent(memory: Memory) -> Blend:
    """The first candidate without momentum or mutation, on the ancestors."""
    return averaging(np.array(memory.parents[0]))


def _voices(rules: Rules, memory: Memory, reports: Reports) -> dict[str, Report]:
    """The reports that count, with sample counts capped so that no claim decides for all."""
    admitted = memory.watch.admitted(reports) or dict(reports)
    if len(admitted) < rules.settings.min_group_size:
        return admitted
    weights = group_rule.weights({n: each.samples for n, each in admitted.items()}, rules.settings)
    return {name: replace(admitted[name], samples=weight) for name, weight in weights.items()}


def _wants_siblings(rules: Rules, memory: Memory, last: bool) -> bool:
    """They cost a download each, so by default only when the loss stops falling, and at the end."""
    if last and rules.settings.per_round:
        return False  # everyone would fetch them, which costs as much as many rounds
    if rules.settings.privacy:
        return False  # nobody would score them
    if (every := rules.settings.evolution.siblings_every) is None:
        return last or (memory.momentum > 0 and not memory.guard.trusts_momentum)
    return every > 0 and (last or memory.trained % every == 0)


def _select(rules: Rules, round: int, reports: Reports, random: np.random.Generator) -> list[str]:
    if len(reports) < (fewest := rules.settings.min_group_size):
        return []  # too many of those who came are excluded
    names = set(rules.strategy.select(Population(round, dict(reports), fewest, random)))
    if unknown := names - reports.keys():
        raise ConfigError(f"selection returned {unknown.pop()!r}, who is not in the population")
    names |= reports.keys() & set(rules.settings.exempt)
    if len(names) < fewest:
        raise PrivacyError(
            f"selection kept {len(names)} uploads, and a group needs {fewest} (min_group_size)"
        )
    return sorted(names)


def _weigh(settings: Settings, groups: Groups, reports: Reports) -> Group:
    weights, worth = dict[str, int](), 0.0
    for names in groups:
        samples = {name: reports[name].samples for name in names}
        weights |= group_rule.weights(samples, settings)
        worth += weighing.worth(names, samples, settings)
    fitness = np.average([reports[name].fitness for name in weights], weights=[*weights.values()])
    return Group(weights, worth, float(fitness))


def _lineage(memory: Memory, groups: Sequence[Group], reports: Reports) -> Floats:
    """For each group, the mean of the parents behind its members' picks."""
    behind = np.array(memory.parents)
    return np.array(
        [
            np.average(behind[[reports[n].pick for n in g.weights]], 0, [*g.weights.values()])
            for g in groups
        ]
    )
