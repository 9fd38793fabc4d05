"""Random changes to children."""

import numpy as np

from fedga_secure.evolution.population import Mutation, Pool


def of_all(pool: Pool, children: int, noise: float) -> Mutation:
    """Add the same amount of noise to every child."""
    return Mutation(noise)


def of_siblings(pool: Pool, children: int, noise: float, jitter: float) -> Mutation:
    """Mutate all but the first child, which most participants will train."""
    is_sibling = np.arange(children) > 0
    return Mutation(np.where(is_sibling, noise, 0.0), np.where(is_sibling, jitter, 0.0))
