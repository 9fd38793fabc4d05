"""The work on vectors in Flower's SecAgg+, through Flower's own functions and defaults.

Each site has two neighbours, as in one of our groups of three, and nobody drops out. Key agreement
and secret sharing are left out. The server sees the mean, and sends it back in plaintext.
"""

import os

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"

import numpy as np
import torch
from flwr.common import bytes_to_ndarray, ndarray_to_bytes
from flwr.common.secure_aggregation import ndarrays_arithmetic as arithmetic
from flwr.common.secure_aggregation.quantization import dequantize, quantize
from flwr.common.secure_aggregation.secaggplus_utils import pseudo_rand_gen

CLIP, LEVELS, MODULUS = 8.0, 2**22, 2**32


class SecAgg:
    def __init__(self, sites):
        self.own, self.with_next = ([os.urandom(32) for _ in range(sites)] for _ in range(2))

    def encrypt(self, model, site):
        arrays = quantize([p.detach().numpy() for p in model.parameters()], CLIP, LEVELS)
        for seed in (self.own[site], self.with_next[site]):
            arrays = arithmetic.parameters_addition(arrays, mask(seed, arrays))
        arrays = arithmetic.parameters_subtraction(arrays, mask(self.with_next[site - 1], arrays))
        return [*map(ndarray_to_bytes, arithmetic.parameters_mod(arrays, MODULUS))]

    def mix(self, uploads):
        total, *others = ([*map(bytes_to_ndarray, upload)] for upload in uploads)
        for arrays in others:
            total = arithmetic.parameters_addition(total, arrays)
        for seed in self.own:
            total = arithmetic.parameters_subtraction(total, mask(seed, total))
        sums = dequantize(arithmetic.parameters_mod(total, MODULUS), CLIP, LEVELS)
        means = ((each - len(others) * CLIP) / len(uploads) for each in sums)
        return [ndarray_to_bytes(each.astype(np.float32)) for each in means]

    def decrypt(self, child, into):
        for tensor, data in zip(into.parameters(), child, strict=True):
            tensor.detach().copy_(torch.from_numpy(bytes_to_ndarray(data)))


def mask(seed, like):
    return pseudo_rand_gen(seed, MODULUS, arithmetic.get_parameters_shape(like))
