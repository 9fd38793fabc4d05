"""One round of evolution: judge, select, group, cross over, mutate."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from fedga_secure.errors import ConfigError, PrivacyError
from fedga_secure.evolution import grouping, privacy
from fedga_secure.evolution.breeding import as_parents, breed
from fedga_secure.evolution.guard import Guard, leading
from fedga_secure.evolution.membership import Groups, Membership
from fedga_secure.evolution.population import Group, Mutation, Pool, Population, Report, influence
from fedga_secure.evolution.strategies import Strategy
from fedga_secure.evolution.strikes import LIMIT, Strikes, winning_sibling
from fedga_secure.recipe import Floats, Recipe, quantise
from fedga_secure.settings.run import Settings

WARM_UP = 4  # rounds until momentum is at full strength
SPOILT = 0.5  # a rise in loss at which a candidate is given up
WORRYING = 0.15  # a rise at which siblings are sent
# How much better than the first a candidate must be to get picked. Under skew a small lead only
# means that a sibling is closer to home, so it counts only while the first candidate is in doubt.
MARGIN, WARY_MARGIN = 0.5, 0.05


@dataclass
class Memory:
    """All that evolution carries from round to round."""

    membership: Membership = field(default_factory=Membership)
    ancestors: list[Group] = field(default_factory=lambda: [Group({"": 1}, 1, 0)])
    parents: list[list[float]] = field(default_factory=lambda: [[1.0]])  # candidates x ancestors
    margin: float = 0.0
    first_losses: dict[str, float] = field(default_factory=dict)
    lowest_losses: dict[str, float] = field(default_factory=dict)
    trusted: list[str] = field(default_factory=list)
    strikes: Strikes = field(default_factory=Strikes)
    guard: Guard = field(default_factory=Guard)


@dataclass(frozen=True)
class Plan:
    uploads: list[str]  # the recipe's uploads, in order; none if the children come from ancestors
    groups: list[Group]
    recipe: Recipe
    left_out: dict[str, str]  # name -> reason
    regrouped: bool
    momentum: float
    mean_fitness: float
    new_best: int | None  # a candidate of this round that is the best so far
    stop: str | None  # why this round is the last


class Planner:
    def __init__(self, settings: Settings, strategy: Strategy, memory: Memory, genes: int) -> None:
        self.settings, self.strategy, self.memory = settings, strategy, memory
        self.genes = max(1, genes)

    def plan(self, round: int, reports: Mapping[str, Report]) -> Plan:
        memory, strategy = self.memory, self.strategy
        random = np.random.default_rng([self.settings.seed, round])
        reports = dict(sorted(reports.items()))  # the order of arrival must not matter
        for name, report in reports.items():
            first = memory.first_losses.setdefault(name, min(report.losses))
            memory.lowest_losses[name] = min(memory.lowest_losses.get(name, first), *report.losses)

        struck = strategy.watchful and self._judge(reports)
        admitted = {n: r for n, r in reports.items() if n not in memory.strikes.excluded} or reports
        selected = self._select(round, admitted, random)
        trusted = selected if strategy.watchful else admitted
        memory.trusted = list(trusted)
        leader = leading(trusted)
        improved = memory.guard.update(round - 1, trusted, leader)
        mean_fitness = float(np.mean([report.fitness for report in admitted.values()]))
        stop = self._reason_to_stop(round, mean_fitness)

        before = memory.membership.as_sets()
        groups = [] if self._spoilt() else self._group(selected, reports, struck, random)
        privacy.check(groups, selected.keys(), self.settings.min_group_size)
        uploads = [name for group in groups for name in group.weights]
        momentum = 0.0 if stop or not groups else self._momentum(round)
        sources = tuple(groups or memory.ancestors)
        pool = Pool(round, sources, self.genes, self._siblings(round), random)
        if strategy.watchful:
            wary = round == 1 or memory.strikes.counts or self._spoilt()
            memory.margin = WARY_MARGIN if wary else MARGIN
        left_out = self._reasons(reports, selected, set(uploads))
        return Plan(
            uploads=uploads,
            groups=groups,
            recipe=self._breed(pool, groups, reports, momentum, last=bool(stop)),
            left_out=left_out,
            regrouped=bool(before) and before != memory.membership.as_sets(),
            momentum=momentum,
            mean_fitness=mean_fitness,
            new_best=leader if improved else None,
            stop=stop,
        )

    def choose(self, round: int, reports: Mapping[str, Report]) -> int | None:
        """The final candidate to keep, or None if an earlier round's was clearly better."""
        memory = self.memory
        trusted = {n: reports[n] for n in memory.trusted if n in reports} or dict(reports)
        leader = leading(trusted)
        if leader and self.strategy.watchful and not memory.strikes.counts:
            # Unless it is clear, a sibling's lead is chance, and the sibling has seen less data.
            leader = winning_sibling(trusted, self._omitted(), memory.first_losses) or 0
        memory.guard.update(round, trusted, leader)
        return leader if memory.guard.near_best else None

    def first_parent(self) -> Recipe:
        """The first candidate without momentum or mutation, from the ancestors."""
        totals = np.array([group.total for group in self.memory.ancestors])
        row = np.array(self.memory.parents[:1])
        weights, averages = quantise(row[:, None], totals), quantise(row.clip(0), totals)
        return Recipe([], totals, weights, averages, np.zeros((1, 1)))

    def _omitted(self) -> list[set[str]]:
        """For each candidate, the members of the groups that are not in it."""
        ancestors = self.memory.ancestors
        return [
            {
                n
                for group, share in zip(ancestors, row, strict=True)
                if not share
                for n in group.weights
            }
            for row in self.memory.parents
        ]

    def _judge(self, reports: dict[str, Report]) -> bool:
        judges = {name: reports[name] for name in self.memory.trusted if name in reports}
        omitted = self._omitted()
        if not judges or not any(omitted[1:]):
            return False
        winner = winning_sibling(judges, omitted, self.memory.first_losses)
        self.memory.strikes.update(omitted[winner] if winner else set(), self.settings.exempt)
        return bool(winner)

    def _select(
        self, round: int, reports: dict[str, Report], random: np.random.Generator
    ) -> dict[str, Report]:
        fewest = min(self.settings.min_group_size, len(reports))
        losses = dict(self.memory.first_losses), dict(self.memory.lowest_losses)
        population = Population(round, dict(reports), *losses, fewest, random)
        names = set(self.strategy.select(population))
        if unknown := names - reports.keys():
            raise ConfigError(f"selection returned {unknown.pop()!r}, who is not in the population")
        names |= reports.keys() & set(self.settings.exempt)
        if len(names) < fewest:
            raise PrivacyError(
                f"selection kept {len(names)} uploads, and a group needs {fewest} (min_group_size)"
            )
        return {name: report for name, report in reports.items() if name in names}

    def _reason_to_stop(self, round: int, mean_fitness: float) -> str | None:
        target, patience = self.settings.target_fitness, self.settings.patience
        if target is not None and mean_fitness >= target:
            return "target fitness reached"
        if patience and round - 1 - self.memory.guard.best_round >= patience:
            return f"no better held-out loss for {patience} rounds"
        return "all rounds done" if round >= self.settings.rounds else None

    def _spoilt(self) -> bool:
        """The only candidate was ruined, and with it every upload; its parents may not all be."""
        memory = self.memory
        if not (self.strategy.watchful and self.settings.evolution.siblings_every):
            return False
        had_no_siblings = len(memory.parents) == 1 and len(memory.ancestors) > 1
        return had_no_siblings and memory.guard.above_previous > SPOILT

    def _group(
        self,
        selected: dict[str, Report],
        reports: dict[str, Report],
        struck: bool,
        random: np.random.Generator,
    ) -> list[Group]:
        samples = influence(selected)
        new = self._new_groups(samples, reports, struck, random)
        complete = self.memory.membership.convene(reports, new)
        return [self._weigh({name: samples[name] for name in group}, reports) for group in complete]

    def _new_groups(
        self,
        samples: dict[str, float],
        present: Collection[str],
        struck: bool,
        random: np.random.Generator,
    ) -> Groups | None:
        """None keeps the standing groups."""
        membership, strikes = self.memory.membership, self.memory.strikes.counts
        names, limits = list(samples), (self.settings.min_group_size, self.strategy.max_groups)
        if len(names) < limits[0]:
            return []
        if self.strategy.random_groups:
            return grouping.split([names[i] for i in random.permutation(len(names))], *limits)
        fits = membership.still_fits(present, samples)
        if fits and not (struck and membership.everyone_came(present)):
            return None
        groups = grouping.split(sorted(names, key=lambda name: samples[name]), *limits)
        return grouping.separate(groups, strikes, random) if strikes else groups

    def _weigh(self, samples: dict[str, float], reports: dict[str, Report]) -> Group:
        # The finer these weights, the less of the budget is left for crossover, if it needs any.
        alone = len(self.memory.membership.groups) == 1 and not self.strategy.momentum
        weights = grouping.weights_for(samples, 8192 if alone else min(12 * len(samples), 200))
        fitness = np.average(
            [reports[name].fitness for name in weights], weights=[*weights.values()]
        )
        return Group(weights, sum(samples.values()), float(fitness))

    def _momentum(self, round: int) -> float:
        if self.strategy.guarded and not self.memory.guard.trusts_momentum(round - 1):
            return 0.0
        return self.strategy.momentum * min(1, round / WARM_UP)

    def _siblings(self, round: int) -> bool:
        every, memory = self.settings.evolution.siblings_every, self.memory
        if not every:
            return False
        suspicious = bool(memory.strikes.counts) or memory.guard.above_previous > WORRYING
        return suspicious or (round - 1) % every == 0 or round == self.settings.rounds

    def _breed(
        self,
        pool: Pool,
        groups: list[Group],
        reports: dict[str, Report],
        momentum: float,
        last: bool,
    ) -> Recipe:
        memory = self.memory
        parents = as_parents(self.strategy.cross(pool), pool)
        mutation = Mutation() if last else self.strategy.mutate(pool, len(parents))
        lineage = self._lineage(groups, reports) if momentum else np.zeros((len(pool.groups), 0))
        sums = [*pool.groups, *(memory.ancestors if momentum else ())]
        index = iter(range(len(reports)))
        members = [{next(index): weight for weight in g.weights.values()} for g in groups]
        totals = np.array([group.total for group in sums])
        recipe = breed(pool, parents, lineage, momentum, mutation, members, totals)
        memory.ancestors, memory.parents = list(pool.groups), parents.mean(1).tolist()
        return recipe

    def _lineage(self, groups: list[Group], reports: dict[str, Report]) -> Floats:
        """For each group, the mean of the parents behind its members' picks."""
        behind = np.array(self.memory.parents)
        return np.array(
            [
                np.average(behind[[reports[n].pick for n in g.weights]], 0, [*g.weights.values()])
                for g in groups
            ]
        )

    def _reasons(
        self, reports: dict[str, Report], selected: dict[str, Report], used: set[str]
    ) -> dict[str, str]:
        def reason(name: str) -> str:
            if name in self.memory.strikes.excluded:
                return f"excluded: children without it were better, for {LIMIT} strikes"
            if name not in selected:
                return self.strategy.reason
            return "the candidate was spoilt" if self._spoilt() else "its group was incomplete"

        return {name: reason(name) for name in reports if name not in used}
