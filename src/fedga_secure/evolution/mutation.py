"""Random changes to children."""

import numpy as np

from fedga_secure.evolution.population import Mutation, Pool


def of_all(pool: Pool, children: int, noise: float) -> Mutation:
    return Mutation(noise)


def of_siblings(pool: Pool, children: int, noise: float, jitter: float) -> Mutation:
    """The first child, which most participants will train, is left as it is."""
    is_sibling = np.arange(children) > 0
    return Mutation(noise * is_sibling, jitter * is_sibling)
