"""One round's cryptography, from a model to bytes and back, our way and NVIDIA FLARE's."""

from typing import Any, Protocol

import numpy as np
import tenseal
import torch
from torch import nn

from fedga_secure.schemes.secret_key import generate_key
from fedga_secure.schemes.wire import EncryptedModel
from fedga_secure.schemes.workers import worker_count

Payload = list[bytes]


class Pipeline(Protocol):
    def encrypt(self, model: nn.Module) -> Payload: ...

    def mix(self, uploads: list[Payload]) -> Payload:
        """The uploads' mean."""

    def decrypt(self, child: Payload, into: nn.Module) -> None: ...


class Ours:
    def __init__(self, scheme: str) -> None:
        self._key = generate_key(scheme)

    def encrypt(self, model: nn.Module) -> Payload:
        return [self._key.encrypt(model).to_bytes()]

    def mix(self, uploads: list[Payload]) -> Payload:
        models = [EncryptedModel.from_bytes(data) for (data,) in uploads]
        (child,) = self._key.server_key().mix(models, np.full((1, len(models)), 1 / len(models)))
        return [child.to_bytes()]

    def decrypt(self, child: Payload, into: nn.Module) -> None:
        self._key.decrypt(EncryptedModel.from_bytes(child[0]), into)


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

    def encrypt(self, model: nn.Module) -> Payload:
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


def pipeline(name: str) -> Pipeline:
    return Flare() if name == "flare" else Ours(name)
