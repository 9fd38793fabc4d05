"""Which uploads may breed."""

import math

from fedga_secure.evolution.population import Population


def everyone(population: Population) -> list[str]:
    """Select all who reported."""
    return list(population.reports)


def fittest(population: Population, keep: float) -> list[str]:
    """Select the top share by fitness. Under label skew this throws away whole classes."""
    reports = population.reports
    count = max(population.fewest, math.ceil(keep * len(reports) - 1e-9))
    return sorted(reports, key=lambda name: -reports[name].fitness)[:count]
