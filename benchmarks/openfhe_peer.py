"""OpenFHE's public-key CKKS at depth 1, run by crypto.py under a Python that has it."""

import json
import sys
import time

import numpy as np
import openfhe

count, uploads = map(int, sys.argv[1:])
parameters = openfhe.CCParamsCKKSRNS()
parameters.SetMultiplicativeDepth(1)
parameters.SetScalingModSize(40)
parameters.SetScalingTechnique(openfhe.ScalingTechnique.FIXEDMANUAL)
context = openfhe.GenCryptoContext(parameters)
context.Enable(openfhe.PKESchemeFeature.PKE)
context.Enable(openfhe.PKESchemeFeature.LEVELEDSHE)
keys, slots = context.KeyGen(), context.GetRingDimension() // 2
found = {"encrypt": [], "mix": [], "decrypt": []}


def save(cipher):
    return openfhe.Serialize(cipher, openfhe.BINARY)


def load(data):
    return openfhe.DeserializeCiphertextString(data, openfhe.BINARY)


def encrypt(values):
    parts = (values[at : at + slots].tolist() for at in range(0, count, slots))
    return [
        save(context.Encrypt(keys.publicKey, context.MakeCKKSPackedPlaintext(p))) for p in parts
    ]


def mix(sent):
    result = []
    for first, *others in zip(*sent, strict=True):
        total = load(first)
        for other in others:
            context.EvalAddInPlace(total, load(other))
        result.append(save(context.Rescale(context.EvalMult(total, 1 / uploads))))
    return result


def decrypt(child):
    plains = (context.Decrypt(load(data), keys.secretKey) for data in child)
    return np.concatenate([plain.GetRealPackedValue() for plain in plains])[:count]


def timed(stage, argument):
    start = time.perf_counter()
    result = stage(argument)
    found[stage.__name__].append(time.perf_counter() - start)
    return result


models = np.random.default_rng(0).normal(0, 0.1, (uploads, count))
sent = [timed(encrypt, model) for model in models]
for _ in range(3):
    mean = timed(decrypt, child := timed(mix, sent))
found["bytes"] = [sum(map(len, each)) for each in (sent[0], child)]
print(json.dumps(found | {"error": np.abs(mean - models.mean(0)).max()}))
