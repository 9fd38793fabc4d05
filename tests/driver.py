"""Evolution's steps, fed with made-up reports."""

from types import SimpleNamespace

from fedga_secure.evolution import steps
from fedga_secure.evolution.bounding import Bound
from fedga_secure.evolution.population import Report
from fedga_secure.evolution.strategies import strategy_for
from fedga_secure.evolution.watch import Testimony
from fedga_secure.settings.run import Settings


class Driver:
    def __init__(self, count, **options):
        chosen = Settings(**{"rounds": 99} | options)
        self.rules, self.memory = steps.Rules(chosen, strategy_for(chosen), 2), steps.Memory()
        self.names = [f"p{index:02}" for index in range(count)]
        self.round, self.candidates = 0, 1

    @property
    def excluded(self):
        return sorted(self.memory.watch.excluded)

    def step(
        self, losses=None, absent=(), samples=None, fitness=None, picks=None, signs=None, liars=()
    ):
        """`liars` make their groups longer than they admit."""
        self.round += 1
        losses = losses or (lambda name, k: 1 / self.round)
        reports = {
            name: Report(
                samples[at] if samples else 100,
                tuple(losses(name, k) for k in range(self.candidates)),
                picks[at] if picks else 0,
                fitness[at] if fitness else 0.5,
                **{"length": 1} | (signs(name) if signs else {}),
            )
            for at, name in enumerate(self.names)
            if name not in absent
        }
        memory, verdict = steps.judge(self.rules, self.memory, reports)
        memory, assignment = steps.assign(self.rules, memory, self.round, reports)
        groups, failed, brood = assignment.groups, {}, None
        uploaded = [name for group in groups for name in group]
        memory = steps.attend(memory, uploaded, reports)
        if assignment.bound:
            lengths = tuple(100 if set(group).isdisjoint(liars) else 900 for group in groups)
            told = dict.fromkeys(uploaded, Testimony(100, lengths))
            bound = Bound(assignment.bound, 1e-6)
            memory, failed = steps.audit(self.rules, memory, groups, reports, bound, told)
        if groups := tuple(group for group in groups if group[0] not in failed):
            last = bool(verdict.stop)
            memory, brood = steps.breed(self.rules, memory, self.round, groups, reports, last)
            self.candidates = len(brood.children)
        self.memory = memory
        return SimpleNamespace(
            verdict=verdict,
            brood=brood,
            groups=groups,
            bound=assignment.bound,
            regrouped=assignment.regrouped,
            left_out=assignment.left_out | failed,
            flagged=assignment.flagged | verdict.flagged,
        )
