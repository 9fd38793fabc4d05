"""From operators' outputs to the integer weights of the children."""

import numpy as np
from numpy.typing import ArrayLike

from fedga_secure.arrays import Floats
from fedga_secure.errors import ConfigError
from fedga_secure.evolution.population import Mutation, Pool
from fedga_secure.recipe import AVERAGE_BUDGET, BUDGET, MAX_GAIN, Blend, check_rows, quantise

MAX_CHILDREN = 16


def as_parents(rows: ArrayLike, pool: Pool) -> Floats:
    """Check a crossover's output and shape it as children x (genes or 1) x groups."""
    parents = np.asarray(rows, np.float64)
    if parents.ndim == 2:
        parents = parents[:, None]
    groups = len(pool.groups)
    if parents.shape[1:] not in ((1, groups), (pool.genes, groups)):
        raise ConfigError(
            f"crossover must return children x {groups} groups, or children x {pool.genes} genes "
            f"x {groups} groups, not shape {np.shape(rows)}: it cannot reach single uploads"
        )
    if not 1 <= len(parents) <= MAX_CHILDREN:
        raise ConfigError(f"crossover must return 1 to {MAX_CHILDREN} children")
    check_rows(parents)
    return parents


def blends(
    pool: Pool,
    parents: Floats,
    lineage: Floats,
    momentum: float,
    mutation: Mutation,
    most_noise: float,
) -> list[Blend]:
    """Return each child = (1 + b) parent - b ancestor, where b is the momentum.

    `lineage` (groups x ancestors) says what each group's members started from, so a parent's
    ancestor is the same combination of those. Buffers take the parent alone.
    """
    children = len(parents)
    noise = _spread(mutation.noise, children, pool.genes)
    jitter = _spread(mutation.jitter, children, pool.genes)
    if noise.max() > most_noise:
        raise ConfigError(f"mutation noise must be at most {most_noise:g}")
    step = np.full((children, 1), momentum)
    if momentum and jitter.any():
        step = step * (1 + jitter * pool.random.standard_normal((children, pool.genes)))
    ancestors = parents @ lineage
    # The step is cut to what the ciphertexts have room for.
    parent_gain, ancestor_gain = np.abs(parents).sum(-1), np.abs(ancestors).sum(-1)
    room = (MAX_GAIN - parent_gain).clip(0) / (parent_gain + ancestor_gain + 1e-12)
    step = step.clip(0, room)[..., None]
    rows = np.concatenate([(1 + step) * parents, -step * ancestors], axis=-1)
    averages = np.hstack([parents.mean(1).clip(0), np.zeros((children, lineage.shape[1]))])
    seeds = pool.random.integers(2**63, size=children).tolist()
    columns = quantise(rows, BUDGET), quantise(averages, AVERAGE_BUDGET), noise, seeds
    return [Blend(*child) for child in zip(*columns, strict=True)]


def _spread(value: ArrayLike, children: int, genes: int) -> Floats:
    spread = np.asarray(value, np.float64)
    if spread.shape not in ((), (children,), (children, genes)) or not np.all(spread >= 0):
        raise ConfigError(
            "mutation takes standard deviations: a number, one for each of "
            f"{children} children, or children x {genes} genes"
        )
    return spread if spread.ndim == 2 else np.broadcast_to(spread, children)[:, None]
