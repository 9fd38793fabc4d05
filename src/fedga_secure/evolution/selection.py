"""Which uploads may breed."""

import math

import numpy as np

from fedga_secure.evolution.population import Population

FIRST_GATED_ROUND = 4


def everyone(population: Population) -> list[str]:
    return list(population.reports)


def fittest(population: Population, keep: float) -> list[str]:
    """The top share by fitness. Under label skew this throws away whole classes."""
    reports = population.reports
    count = max(population.fewest, math.ceil(keep * len(reports) - 1e-9))
    return sorted(reports, key=lambda name: -reports[name].fitness)[:count]


def gate(population: Population) -> list[str]:
    """All but those whom the shared model never helped, and now serves far worse than others."""
    best = {name: min(report.losses) for name, report in population.reports.items()}
    if population.round < FIRST_GATED_ROUND:
        return list(best)
    median = float(np.median(list(best.values())))

    def is_outlier(name: str) -> bool:
        first = population.first_losses[name]
        never_helped = population.lowest_losses[name] > first - 0.25 * abs(first)
        return never_helped and best[name] > max(first + 0.25 * abs(first), median + abs(median))

    outliers = sorted(filter(is_outlier, best), key=lambda name: -best[name])
    left_out = set(outliers[: min(len(best) // 3, len(best) - population.fewest)])
    return [name for name in best if name not in left_out]
