"""Parents as weights on the group aggregates."""

import numpy as np

from fedga_secure.arrays import Floats
from fedga_secure.evolution.population import Pool


def mean(pool: Pool) -> Floats:
    """Return one child: the mean of all groups, by their samples."""
    return pool.shares[None]


def mean_and_siblings(pool: Pool) -> Floats:
    """Return the mean, and if siblings are due, the mean without each group in turn."""
    if not pool.siblings or len(pool.groups) == 1:
        return mean(pool)
    without = pool.shares * (1 - np.eye(len(pool.groups)))
    return np.vstack([pool.shares, without / without.sum(1, keepdims=True)])


def arithmetic(pool: Pool, children: int) -> Floats:
    """Return children that each blend two random groups, in a new proportion for every gene."""
    rows = np.zeros((children, pool.genes, len(pool.groups)))
    for row in rows:
        first, second = pool.random.choice(len(pool.groups), 2, replace=len(pool.groups) < 2)
        share = pool.random.random(pool.genes)
        row[:, first] += share
        row[:, second] += 1 - share
    return rows
