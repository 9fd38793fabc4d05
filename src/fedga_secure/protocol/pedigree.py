"""Saying what an encrypted model is made of, so that a site can check it.

The server adds a few groups' sums into each parent, and breeds children from the parents. A site is
told the sums' labels and the children's weights. It works out each sum's context itself, so a false
pedigree fails the check on decryption.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field

from fedga_secure.aggregation.group_rule import WHOLE
from fedga_secure.aggregation.masks import Subject
from fedga_secure.aggregation.messages import Label
from fedga_secure.arrays import Floats
from fedga_secure.crypto import streams
from fedga_secure.crypto.genes import Pedigree, Source
from fedga_secure.errors import RefusedError
from fedga_secure.parties.agreement import Agreement
from fedga_secure.parties.journal import Purpose
from fedga_secure.recipe import AVERAGE_BUDGET, BUDGET, Blend, averaging, max_noise
from fedga_secure.records import Record
from fedga_secure.settings.run import MAX_GROUP_SIZE, MAX_GROUPS, MAX_PARTICIPANTS, Name

MAX_CHILDREN = 16

# Sites' signed `Compared` messages, which say how their unseeded tensors were drawn.
Statements = Annotated[dict[Name, bytes], Field(max_length=MAX_PARTICIPANTS)]
UNCHANGED = averaging(np.ones(1))  # the blend that makes a candidate of one parent


class Scope(NamedTuple):
    """What every sum of a run is bound to."""

    run: str
    fingerprint: str  # of the run key
    # A digest of the pooled statistics. A site that was dealt others could be made to see all its
    # rows as zeros, and so to upload what is known already.
    statistics: bytes

    def subject(self, purpose: Purpose, round: int, *more: bytes | str | int) -> Subject:
        """Return what a sum of this run is of, with anything `more` that it depends on."""
        return Subject(purpose, round, streams.digest(*self, *more))


class Parent(NamedTuple):
    """Groups' sums of one round, added up. The initial model is the parent of round 0."""

    round: Annotated[int, Field(ge=0, le=10**6)]
    samples: Annotated[int, Field(ge=0)]
    sums: Annotated[tuple[Label, ...], Field(min_length=1, max_length=MAX_PARTICIPANTS)]

    @classmethod
    def initial(cls, nonce: bytes) -> Self:
        """Describe an initial model, which one site encrypted by itself."""
        return cls(0, 0, (Label(1, WHOLE, nonce),))

    @property
    def share(self) -> float:
        """How much of a whole model it is: less than 1 if some of its groups dropped out."""
        return sum(label.share for label in self.sums) / WHOLE


def least_share(agreement: Agreement) -> float:
    """Return the least share that a parent may have.

    Dividing by it magnifies the rounding error, and with it what a check lets through.
    """
    has_one_group = len(agreement.roster.participants) <= MAX_GROUP_SIZE
    return 1.0 if has_one_group and not agreement.roster.revoked else 0.25


class Child(Record):
    """A Blend as it travels."""

    weights: bytes  # int16, (genes or 1) x parents
    averages: tuple[Annotated[int, Field(ge=0, le=AVERAGE_BUDGET)], ...]
    noise: bytes  # float64, genes or 1
    seed: int = Field(ge=0, lt=2**63)

    @classmethod
    def of(cls, blend: Blend) -> Self:
        """Describe a blend."""
        return cls(
            weights=blend.weights.astype("<i2").tobytes(),
            averages=tuple(blend.averages.tolist()),
            noise=blend.noise.astype("<f8").tobytes(),
            seed=blend.seed,
        )

    def checked(self, shares: Floats, genes: int, max_weight: float) -> Blend:
        """Return the blend on parents of these shares, if it keeps within the bounds."""
        parents = len(shares)
        is_shaped = (
            len(self.weights) in (2 * parents, 2 * parents * max(1, genes))
            and len(self.noise) in (8, 8 * max(1, genes))
            and len(self.averages) == parents
        )
        if not is_shaped:
            raise RefusedError("a candidate's weights do not fit its parents and genes")
        weights = np.frombuffer(self.weights, "<i2").astype(np.int64).reshape(-1, parents)
        noise = np.frombuffer(self.noise, "<f8")
        blend = Blend(weights, np.array(self.averages), noise, self.seed, shares)

        rounding = parents / 2  # of weights that were divided by a share
        gain = (np.abs(weights) * shares).sum(1).max()
        # A small total would magnify the rounding error, and with it what a check lets through.
        is_bounded = blend.totals.min() >= BUDGET // 3 - rounding and gain <= BUDGET + rounding
        if not (is_bounded and 1 <= sum(self.averages) <= AVERAGE_BUDGET):
            raise RefusedError("a candidate's weights are out of bounds")
        if not 0 <= noise.min() <= noise.max() <= max_noise(max_weight):  # false for NaN too
            raise RefusedError("a candidate's mutation is out of bounds")
        return blend


class Family(Record):
    """The pedigree of one or more models that were bred from the same parents."""

    parents: tuple[Parent, ...] = Field(min_length=1, max_length=2 * MAX_GROUPS)
    children: tuple[Child, ...] = Field(min_length=1, max_length=MAX_CHILDREN)
    statements: Statements = Field(default_factory=dict)  # by which an initial model was drawn

    @classmethod
    def of(cls, parents: Sequence[Parent], children: Sequence[Blend]) -> Self:
        """Describe the children of these parents."""
        return cls(parents=tuple(parents), children=tuple(map(Child.of, children)))

    @property
    def round(self) -> int:
        """The one that bred them; 0 for the initial model."""
        return max(parent.round for parent in self.parents)

    @property
    def is_proposal(self) -> bool:
        """Whether it is one site's initial model, neither mixed nor mutated."""
        nonce = self.parents[0].sums[0].digest
        return (self.parents, self.children) == ((Parent.initial(nonce),), (Child.of(UNCHANGED),))

    @property
    def sums(self) -> list[tuple[Parent, Label]]:
        """Each group's sum, in the order in which a checked pedigree weighs them."""
        return [(parent, label) for parent in self.parents for label in parent.sums]

    def only(self, child: int) -> "Family":
        """Return the pedigree of one of the children."""
        return self.model_copy(update={"children": (self.children[child],)})

    def checked(self, scope: Scope, genes: int, agreement: Agreement) -> list[Pedigree]:
        """Return each child's pedigree, if the family keeps to the receiver's own settings."""
        settings, shares = agreement.settings, np.array([each.share for each in self.parents])
        if shares.min() < least_share(agreement) or shares.max() > 1:
            raise RefusedError("a parent's share is out of bounds")
        for parent, label in self.sums:
            if parent.round and label.uploads < settings.min_group_size:
                raise RefusedError(f"a sum has fewer than {settings.min_group_size} members")

        sources = [source_of(scope, parent.round, label) for parent, label in self.sums]
        sums_shares = np.array([label.share / WHOLE for _, label in self.sums])
        counts = [len(parent.sums) for parent in self.parents]
        pedigrees = []
        for child in self.children:
            on_parents = child.checked(shares, genes, settings.max_weight)
            # Without weight, a parent could be made up, and an old model pass for a new one.
            is_newest = [parent.round == self.round for parent in self.parents]
            if not on_parents.weights[:, is_newest].any():
                raise RefusedError("a candidate has no part of the round that it is said to be of")
            on_sums = replace(
                on_parents,
                weights=on_parents.weights.repeat(counts, axis=1),
                averages=on_parents.averages.repeat(counts),
                shares=sums_shares,
            )
            pedigrees.append(Pedigree(sources, on_sums))
        return pedigrees


def source_of(scope: Scope, round: int, label: Label) -> Source:
    """Return what decrypting needs to know of one round's sum of models."""
    return Source(scope.subject("model", round).context(label), label.uploads)
