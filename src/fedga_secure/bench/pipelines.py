"""One round's cryptography, from a model to bytes and back, our way and NVIDIA FLARE's."""

import os
from typing import Any, Protocol

import numpy as np
import tenseal
import torch
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from torch import nn

from fedga_secure.aggregation import masks
from fedga_secure.aggregation.messages import Member
from fedga_secure.crypto.engine import Placement
from fedga_secure.crypto.genes import Pedigree, Source
from fedga_secure.crypto.packing import Packing
from fedga_secure.crypto.secret_key import generate_key
from fedga_secure.crypto.wire import EncryptedModel
from fedga_secure.crypto.workers import worker_count
from fedga_secure.evolution import grouping
from fedga_secure.genome.model import Genome
from fedga_secure.recipe import BUDGET, Blend, Recipe

Payload = list[bytes]


class Pipeline(Protocol):
    """The three steps that are timed."""

    def encrypt(self, model: nn.Module, site: int) -> Payload:
        """Return one site's upload."""

    def mix(self, uploads: list[Payload]) -> Payload:
        """Return the mean of all sites' uploads."""

    def decrypt(self, child: Payload, into: nn.Module) -> None:
        """Overwrite a model with that mean."""


class Ours:
    """As in a run: masked within up to three groups, and checked.

    Nothing here is secret, so tickets and masks are used again and again.
    """

    def __init__(self, scheme: str, sites: int) -> None:
        self._key, self._fewest = generate_key(scheme), min(3, sites)
        self._tickets = {f"{site:04}": X25519PrivateKey.generate() for site in range(sites)}
        self._self_masks = {name: os.urandom(32) for name in self._tickets}
        self._groups = grouping.split([*self._tickets], self._fewest, 3)
        self._sources = [Source(os.urandom(32), len(group)) for group in self._groups]
        sizes = np.array([len(group) for group in self._groups])
        self._mean = Blend(sizes[None] * (BUDGET // sites), sizes)

    def encrypt(self, model: nn.Module, site: int) -> Payload:
        name, genome = f"{site:04}", Genome(model)
        genome.check(self._key.info.max_weight)
        packing = Packing.in_run(genome.layout, 16)
        return [self._key.upload(genome, packing, self._placement(name)).to_bytes()]

    def mix(self, uploads: list[Payload]) -> Payload:
        server, models = self._key.server_key(), [EncryptedModel.from_bytes(u) for (u,) in uploads]
        totals = [
            server.add_up(
                [models[int(n)] for n in group], None, [self._self_masks[n] for n in group]
            )
            for group in self._groups
        ]
        recipe = Recipe([[at] for at in range(len(totals))], [self._mean])
        return [server.carry_out(recipe, totals)[0].to_bytes()]

    def decrypt(self, child: Payload, into: nn.Module) -> None:
        """With release noise, which a run adds only to its final model."""
        model, genome = EncryptedModel.from_bytes(child[0]), Genome(into, workspace=True)
        pedigree = Pedigree(self._sources, self._mean)
        self._key.open(model, pedigree, genome, self._key.release_sigma(1))

    def _placement(self, name: str) -> Placement:
        number = next(at for at, group in enumerate(self._groups) if name in group)
        group, context = self._groups[number], self._sources[number].context
        position = group.index(name)
        near = (group[at] for at in masks.partners(position, len(group), self._fewest))
        partners = [Member(n, 1, self._tickets[n].public_key().public_bytes_raw()) for n in near]
        return Placement(
            context=context,
            position=position,
            last=name == group[-1],
            share=1 / len(group),
            masks=masks.pairwise(self._tickets[name], name, partners, context),
            self_mask=self._self_masks[name],
        )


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
    """Return the pipeline of a scheme, or of "flare"."""
    return Flare() if name == "flare" else Ours(name, sites)
