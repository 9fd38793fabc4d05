"""One round's cryptography, from a model to bytes and back, our way and NVIDIA FLARE's."""

import os
from typing import Any, Protocol

import numpy as np
import tenseal
import torch
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from torch import nn

from fedga_secure.crypto.genes import Pedigree
from fedga_secure.crypto.packing import Packing
from fedga_secure.crypto.secret_key import generate_key
from fedga_secure.crypto.wire import EncryptedModel
from fedga_secure.crypto.workers import worker_count
from fedga_secure.evolution import grouping
from fedga_secure.genome.model import Genome
from fedga_secure.protocol import tickets
from fedga_secure.protocol.pedigree import GroupSum, Member, Scope
from fedga_secure.recipe import BUDGET, Blend, Recipe
from fedga_secure.settings.run import Settings

Payload = list[bytes]


class Pipeline(Protocol):
    def encrypt(self, model: nn.Module, site: int) -> Payload: ...

    def mix(self, uploads: list[Payload]) -> Payload:
        """The mean of all sites' uploads."""

    def decrypt(self, child: Payload, into: nn.Module) -> None: ...


class Ours:
    """As in a run: masked within up to three groups, and checked. Nothing here is secret, so
    tickets are used again and again."""

    def __init__(self, scheme: str, sites: int) -> None:
        self._key, settings = generate_key(scheme), Settings(min_group_size=min(3, sites))
        self._scope = Scope("benchmark", self._key.info.fingerprint, settings)
        self._tickets = {f"{site:04}": X25519PrivateKey.generate() for site in range(sites)}
        self._sums = [
            GroupSum(
                purpose="model",
                round=1,
                exchange=0,
                request=os.urandom(32),
                members=tuple(
                    Member(n, 1, self._tickets[n].public_key().public_bytes_raw()) for n in names
                ),
            )
            for names in grouping.split([*self._tickets], settings.min_group_size, 3)
        ]
        sizes = np.array([len(each.members) for each in self._sums])
        self._mean = Blend(sizes[None] * (BUDGET // sites), sizes)

    def encrypt(self, model: nn.Module, site: int) -> Payload:
        name, genome = f"{site:04}", Genome(model)
        total = next(each for each in self._sums if name in each.names)
        genome.check(self._key.info.max_weight)
        seat = tickets.seat(self._tickets[name], name, total, self._scope)
        return [self._key.upload(genome, Packing.in_run(genome.layout, 16), seat).to_bytes()]

    def mix(self, uploads: list[Payload]) -> Payload:
        server, models = self._key.server_key(), [EncryptedModel.from_bytes(u) for (u,) in uploads]
        totals = [server.add_up([models[int(n)] for n in each.names], None) for each in self._sums]
        (child,) = server.carry_out(
            Recipe([[at] for at in range(len(totals))], [self._mean]), totals
        )
        return [child.to_bytes()]

    def decrypt(self, child: Payload, into: nn.Module) -> None:
        """With release noise, which a run adds only to its final model."""
        pedigree = Pedigree([*map(self._scope.source, self._sums)], self._mean)
        model, genome = EncryptedModel.from_bytes(child[0]), Genome(into, workspace=True)
        self._key.open(model, pedigree, genome, self._key.release_sigma(1))


class Flare:
    """The TenSEAL parameters and calls of NVIDIA FLARE 2.9, without the framework around them."""

    def __init__(self) -> None:
        self._context: Any = tenseal.context(
            tenseal.SCHEME_TYPE.CKKS,
            poly_modulus_degree=8192,
            coeff_mod_bit_sizes=[60, 40, 40],
            encryption_type=tenseal.ENCRYPTION_TYPE.SYMMETRIC,
            n_threads=worker_count(),
        )
        self._context.generate_relin_keys()
        self._context.global_scale = 2**40

    def encrypt(self, model: nn.Module, site: int) -> Payload:
        tensors = (tensor.detach().flatten().numpy() for tensor in model.parameters())
        return [tenseal.ckks_vector(self._context, values).serialize() for values in tensors]

    def mix(self, uploads: list[Payload]) -> Payload:
        result = []
        for first, *others in zip(*uploads, strict=True):
            total = tenseal.ckks_vector_from(self._context, first)
            for other in others:
                total += tenseal.ckks_vector_from(self._context, other)
            total *= 1 / len(uploads)
            result.append(total.serialize())
        return result

    def decrypt(self, child: Payload, into: nn.Module) -> None:
        for tensor, data in zip(into.parameters(), child, strict=True):
            values = np.array(tenseal.ckks_vector_from(self._context, data).decrypt())
            tensor.detach().copy_(torch.from_numpy(values).view(tensor.shape))


def pipeline(name: str, sites: int) -> Pipeline:
    return Flare() if name == "flare" else Ours(name, sites)
