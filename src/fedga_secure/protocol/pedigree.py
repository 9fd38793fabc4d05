"""Saying what a ciphertext is: whose uploads are in each sum, and how sums were combined.

A sum's description is hashed into its context, from which its polynomials, masks and check values
are derived. Receivers work the context out themselves, so a false description fails the check.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field

from fedga_secure.crypto import streams
from fedga_secure.crypto.genes import Pedigree, Source
from fedga_secure.crypto.packing import Packing
from fedga_secure.errors import RefusedError
from fedga_secure.evolution import group_rule
from fedga_secure.recipe import AVERAGE_BUDGET, BUDGET, Blend, max_noise
from fedga_secure.records import Record
from fedga_secure.settings.run import MAX_GROUPS, MAX_PARTICIPANTS, Name, Settings

MAX_SAMPLES = 10**9
MAX_CHILDREN = 16
Samples = Annotated[int, Field(ge=1, le=MAX_SAMPLES)]
Length = Annotated[float, Field(gt=0, le=1e30)]
Bytes32 = Annotated[bytes, Field(min_length=32, max_length=32)]
Sha256 = Annotated[str, Field(max_length=64)]
Purpose = Literal["model", "pool", "evaluation"]


class Member(NamedTuple):
    name: Name
    samples: Samples
    ticket: Bytes32  # an X25519 public key, made for this one upload


class TallyShape(NamedTuple):
    size: Annotated[int, Field(ge=1, le=1 << 22)]
    bits: Annotated[int, Field(ge=0, le=512)]


class GroupSum(Record):
    purpose: Purpose
    round: int  # or a tally's stage
    exchange: int
    request: Bytes32  # the digest of the request that the tickets answered
    members: tuple[Member, ...] = Field(max_length=MAX_PARTICIPANTS)  # in name order
    tally: TallyShape | None = None
    # On each update. Were it not the same for all, all but one could be told to upload nothing.
    bound: Length | None = None
    about: Sha256 | None = None  # the encrypted model that an evaluation is of

    @property
    def names(self) -> list[str]:
        return [member.name for member in self.members]

    def weights(self, settings: Settings) -> dict[str, int]:
        """What each upload counts for. A tally's parts count alike."""
        if self.tally:
            return dict.fromkeys(self.names, 1)
        return group_rule.weights({name: samples for name, samples, _ in self.members}, settings)

    def tally_packing(self) -> Packing:
        assert self.tally
        return Packing.of_tally(*self.tally, len(self.members))

    def check(self, purpose: Purpose, settings: Settings) -> None:
        if self.purpose != purpose or (self.tally is None) != (purpose == "model"):
            raise RefusedError(f"a sum that was made for another purpose is given as a {purpose}")
        if self.names != sorted(self.names):
            raise RefusedError("a group's members are out of order")
        (group_rule.check_size if self.tally else group_rule.check)(self.names, settings)


class Scope(NamedTuple):
    """What every context is bound to, besides its sum's description."""

    run: str
    fingerprint: str  # of the run key
    settings: Settings
    # Digests of the pooled statistics, by stage. A site that was dealt others could be made to
    # see all its rows as zeros, and so to upload what is known already.
    pooled: tuple[bytes, ...] = ()

    def source(self, total: GroupSum | None) -> Source:
        """None stands for the initial model, which the key's maker encrypts once."""
        if total is None:
            return Source(streams.digest("initial model", self.run, self.fingerprint))
        weights = total.weights(self.settings)
        known = self.pooled[: total.round] if total.purpose == "pool" else self.pooled
        context = streams.digest(
            *(total.purpose, self.run, self.fingerprint, total.round, total.exchange),
            *(total.request, b"".join(known), total.about or ""),
            *((total.bound or 0.0).hex(), *(total.tally or (0, 0))),
            _digest_of(total.members, tuple(weights[name] for name in total.names)),
        )
        return Source(context, len(total.members))


@lru_cache(maxsize=4 * MAX_GROUPS)  # a sum is met in several exchanges, and by every local site
def _digest_of(members: tuple[Member, ...], weights: tuple[int, ...]) -> bytes:
    pairs = zip(members, weights, strict=True)
    return streams.digest(*(part for member, weight in pairs for part in (*member, weight)))


class Child(Record):
    """A Blend as it travels."""

    weights: bytes  # int16, (genes or 1) x sums
    averages: tuple[Annotated[int, Field(ge=0, le=AVERAGE_BUDGET)], ...]
    noise: bytes  # float64, genes or 1
    seed: int = Field(ge=0, lt=2**63)

    @classmethod
    def of(cls, blend: Blend) -> Self:
        return cls(
            weights=blend.weights.astype("<i2").tobytes(),
            averages=tuple(blend.averages.tolist()),
            noise=blend.noise.astype("<f8").tobytes(),
            seed=blend.seed,
        )

    def checked(self, sums: int, genes: int, max_weight: float) -> Blend:
        is_shaped = (
            len(self.weights) in (2 * sums, 2 * sums * max(1, genes))
            and len(self.noise) in (8, 8 * max(1, genes))
            and len(self.averages) == sums
        )
        if not is_shaped:
            raise RefusedError("a candidate's weights do not fit its sums and genes")
        weights = np.frombuffer(self.weights, "<i2").astype(np.int64).reshape(-1, sums)
        noise = np.frombuffer(self.noise, "<f8")
        # A small total would magnify the rounding error, and with it what a check lets through.
        is_bounded = weights.sum(1).min() >= BUDGET // 3 and np.abs(weights).sum(1).max() <= BUDGET
        if not (is_bounded and 1 <= sum(self.averages) <= AVERAGE_BUDGET):
            raise RefusedError("a candidate's weights are out of bounds")
        if not 0 <= noise.min() <= noise.max() <= max_noise(max_weight):  # false for NaN too
            raise RefusedError("a candidate's mutation is out of bounds")
        return Blend(weights, np.array(self.averages), noise, self.seed)


class Family(Record):
    """The pedigree of one or more models that were bred from the same sums."""

    sums: tuple[GroupSum | None, ...] = Field(min_length=1, max_length=2 * MAX_GROUPS)
    children: tuple[Child, ...] = Field(min_length=1, max_length=MAX_CHILDREN)

    @classmethod
    def of(cls, sums: Sequence[GroupSum | None], children: Sequence[Blend]) -> Self:
        return cls(sums=tuple(sums), children=tuple(map(Child.of, children)))

    @property
    def round(self) -> int:
        """The one that bred them; 0 for the initial model."""
        return max(total.round if total else 0 for total in self.sums)

    def only(self, child: int) -> "Family":
        return Family(sums=self.sums, children=(self.children[child],))

    def checked(self, scope: Scope, genes: int) -> list[Pedigree]:
        """Held to the receiver's own settings."""
        for total in filter(None, self.sums):
            total.check("model", scope.settings)
        sources, most = [*map(scope.source, self.sums)], scope.settings.max_weight
        return [
            Pedigree(sources, each.checked(len(sources), genes, most)) for each in self.children
        ]
