"""Pairwise masks (Bonawitz et al., 2017), which hide an upload even from the key's holders.

For each upload a site makes a ticket: a fresh X25519 key, whose private half stays in memory. Two
members' tickets give a stream that one adds and the other subtracts, so only the whole group's sum
is free of masks. Nothing is ever recovered: a group that misses an upload stays noise.

Assumes that a ticket is used once, and that the partners' signatures were checked.
"""

from functools import lru_cache

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from fedga_secure.crypto import streams
from fedga_secure.crypto.engine import Seat
from fedga_secure.errors import RefusedError
from fedga_secure.parties.identity import PublicIdentity
from fedga_secure.protocol.pedigree import GroupSum, Member, Scope

_FEWEST_PARTNERS = 8


def statement(request: bytes, member: Member) -> bytes:
    """What a site signs. The request's digest covers the run, round, exchange and settings."""
    return b"fedga ticket 2\n" + streams.digest(request, *member)


@lru_cache(maxsize=4096)  # a local run's sites all check the same ones
def is_signed(signer: PublicIdentity, request: bytes, member: Member, signature: bytes) -> bool:
    return signer.has_signed(statement(request, member), signature)


def partners(position: int, count: int, min_group_size: int) -> set[int]:
    """The nearest on a ring. Colluders cannot cut it, as they are fewer than the partners."""
    reach = -(-max(_FEWEST_PARTNERS, min_group_size) // 2)
    return {(position + step) % count for step in range(-reach, reach + 1)} - {position}


def seat(private: X25519PrivateKey, name: str, total: GroupSum, scope: Scope) -> Seat:
    context, members = scope.source(total).context, total.members
    position, weights = total.names.index(name), total.weights(scope.settings)
    masks = []
    for other in sorted(partners(position, len(members), scope.settings.min_group_size)):
        partner, _, ticket = members[other]
        try:
            shared = private.exchange(X25519PublicKey.from_public_bytes(ticket))
        except ValueError:
            raise RefusedError(f"the ticket of {partner!r} is not a usable key") from None
        key = streams.derive(shared, "mask", context, *sorted([name, partner]))
        masks.append((key, 1 if position < other else -1))
    is_last, share = position == len(members) - 1, weights[name] / sum(weights.values())
    return Seat(context, position, is_last, share, tuple(masks))
