"""Our CKKS against SEAL itself, and the guards around SEAL's memory."""

import os

import numpy as np
import pytest
import torch
from support import Federation, Seeker, python, vector
from tenseal import sealapi

import fedga_secure as fedga
from fedga_secure.crypto import ckks, seal, seal_memory, streams
from fedga_secure.crypto.ckks import MODULUS
from fedga_secure.crypto.engine import Term


def test_a_child_expands_to_a_ciphertext_that_seal_opens():
    learners = {name: Seeker(target, samples=10 + target) for target, name in enumerate("abcdef")}
    federation = Federation(
        6, learners, size=4094, strategy="fedavg", evolution={"max_groups": 2, "momentum": 0.8}
    )
    for _ in range(2):
        federation.fill(federation.until("collect"))
    question = federation.until("train").asked["a"]
    (child,) = federation.opener.candidates([question.envelope.body.family], question.packet.blobs)
    (weights,) = child.pedigree.blend.weights.tolist()
    assert len(weights) == 4

    # In Python's integers, and through the bindings, so that none of our arithmetic is trusted.
    words = np.frombuffer(child.encrypted.genes(range(1)).read(), "<u4").tolist()
    first = np.array([[word * MODULUS >> 32 for word in words]], np.uint64)
    polynomials = [
        ckks._uniform(s.context, 0, range(1))[0].astype(object) for s in child.pedigree.sources
    ]
    second = sum(w * each for w, each in zip(weights, polynomials, strict=True)) % MODULUS
    key, cipher, plain = child.key.engine.key.key, sealapi.Ciphertext(), sealapi.Plaintext()
    sealapi.Encryptor(seal.context(), key).encrypt_zero_symmetric(cipher)
    seal_memory.coefficients(cipher)[:] = seal.transform(first)[0], second.astype(np.uint64)
    sealapi.Decryptor(seal.context(), key).decrypt(cipher, plain)
    (residues,) = seal.transform(
        np.array([[plain[i] for i in range(4096)]], np.uint64), inverse=True
    )
    values = ((residues / MODULUS + 0.5) % 1 - 0.5) * 2 * 64 * 1024 / sum(weights)
    assert values[2:] == pytest.approx(federation.candidates()[0].numpy(), abs=1e-6)
    assert values[2:].min() > 1


def test_an_upload_has_seals_noise_and_looks_uniform():
    key, other = (fedga.generate_key().engine.key for _ in range(2))
    second = streams.below(MODULUS, os.urandom(32), range(2))
    first = key.encrypt_zero(second)
    assert np.histogram(first / MODULUS, 8, (0, 1))[0].min() > 850
    noise, garbage = (
        ((first + k.times(second) + 99) % MODULUS).astype(float) for k in (key, other)
    )
    assert noise.std() == pytest.approx(3.2, rel=0.1)
    assert abs(np.corrcoef(noise)[0, 1]) < 0.1
    assert garbage.std() > 1e15


def test_every_gene_member_and_upload_has_its_own_polynomial():
    rows = [ckks._uniform(context, at, range(3)) for context in (b"1", b"2") for at in range(3)]
    assert len(np.unique(rows)) == 18 * 4096
    assert np.array_equal(ckks._uniform(b"1", 0, range(1, 3)), rows[0][1:])
    key, model = fedga.generate_key(), vector(torch.zeros(3))
    assert key.encrypt(model).header.parents != key.encrypt(model).header.parents


def test_redraws_are_uniform_and_do_not_depend_on_the_batch():
    drawn = streams.below(7, bytes(32), range(4))
    assert np.bincount(drawn.ravel().astype(int)) == pytest.approx([4 * 4096 / 7] * 7, rel=0.08)
    assert np.array_equal(streams.below(7, bytes(32), range(2, 3)), drawn[2:3])


@pytest.mark.parametrize("weights", [[45875], [-22000, 23000], [7] * 200])
def test_the_modular_arithmetic_is_exact(weights):
    terms = [Term(bytes([at]), range(1), np.array([[w]])) for at, w in enumerate(weights)]
    exact = sum(
        w * ckks._uniform(t.context, 0, t.genes).astype(object)
        for w, t in zip(weights, terms, strict=True)
    )
    second = ckks.second_polynomial(terms)
    assert second.tolist() == (exact % MODULUS).tolist()
    assert (
        abs(ckks._switch(second).astype(object) - (second.astype(object) << 64) // MODULUS).max()
        < 2**11
    )


@pytest.mark.parametrize(
    "change",
    [
        "tenseal.__version__ = '0.3.19'",
        "seal_memory._SIZE_AT = 0",
        "seal_memory._SIZE_AT = 16",  # capacity, then size as the address
        "seal_memory.id = lambda item: 4096",  # nothing is mapped there
        "seal.subtract = lambda left, right: None",
    ],
)
def test_an_unknown_build_is_an_error_and_not_a_crash(change):
    script = f"""
import numpy, tenseal, fedga_secure as fedga
from fedga_secure.crypto import seal, seal_memory
{change}
try:
    fedga.generate_key().encrypt([numpy.zeros(3)])
except fedga.FedGAError as error:
    print(error)
"""
    assert "cannot be used" in python("-c", script)
