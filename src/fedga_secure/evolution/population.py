"""What the operators are shown, and what they hand back."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fedga_secure.arrays import Floats


@dataclass(frozen=True)
class Report:
    """What a participant says in plaintext about its upload."""

    samples: int
    losses: tuple[float, ...]  # on its held-out data, one for each candidate it was sent
    pick: int  # the candidate behind its upload
    fitness: float  # where its metric is undefined, the others' mean
    crowded: bool = False  # its weights are growing towards max_weight
    length: float = 0.0  # of its update, where the strategy bounds that
    response: float | None = None  # these two are explained in conduct.py
    breadth: float = 1.0


@dataclass(frozen=True)
class Group:
    weights: dict[str, int]  # each member's weight in the group's sum
    samples: float  # fewer than its members have, if max_share capped them
    fitness: float

    @property
    def total(self) -> int:
        return sum(self.weights.values())


@dataclass(frozen=True)
class Population:
    """The input of selection."""

    round: int
    reports: Mapping[str, Report]
    fewest: int  # a selection must keep at least this many
    random: np.random.Generator


@dataclass(frozen=True)
class Pool:
    """The input of crossover and mutation: the groups' aggregates, known only by their members."""

    round: int
    groups: tuple[Group, ...]
    genes: int
    siblings: bool  # whether alternatives to the first child are worth their bytes this round
    random: np.random.Generator

    @property
    def shares(self) -> Floats:
        """Each group's share of the samples."""
        samples = np.array([group.samples for group in self.groups], np.float64)
        return samples / float(samples.sum())


@dataclass(frozen=True)
class Mutation:
    """Standard deviations: a number, one for each child, or children x genes."""

    noise: ArrayLike = 0.0  # Gaussian noise on every parameter
    jitter: ArrayLike = 0.0  # relative change, gene by gene, of the step away from the ancestors


Selection = Callable[[Population], Iterable[str]]
Crossover = Callable[[Pool], ArrayLike]  # children x groups, or children x genes x groups
Mutate = Callable[[Pool, int], Mutation]


def trimmed_mean(values: ArrayLike, weights: ArrayLike) -> float:
    """A weighted mean that, from five values on, one liar cannot move far.

    The largest and the smallest are dropped, unless one has most of the weight.
    """
    order = np.argsort(values, kind="stable")
    ordered = np.take(weights, order)
    is_kept = (2 * ordered > ordered.sum()) | (len(order) < 5)
    is_kept[1:-1] = True
    kept = order[is_kept]
    return float(np.average(np.take(values, kept), weights=np.take(weights, kept)))
