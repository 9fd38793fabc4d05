"""All that Microsoft SEAL does for us: keys, noise, and every product with a key.

SEAL is given polynomials in memory and parses nothing. Its bindings hold the interpreter lock, so
it is never entered by two threads at once.
"""

import threading
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tenseal import sealapi

from fedga_secure.crypto.ckks import MODULUS, subtract
from fedga_secure.crypto.seal_memory import coefficients, unsupported
from fedga_secure.crypto.streams import DEGREE, Words

Ternary = NDArray[np.int8]


def context_for(*moduli: int) -> Any:
    """Return a SEAL context for CKKS with these moduli, at 128 bits of security."""
    parameters = sealapi.EncryptionParameters(sealapi.SCHEME_TYPE.CKKS)
    parameters.set_poly_modulus_degree(DEGREE)
    parameters.set_coeff_modulus([sealapi.Modulus(modulus) for modulus in moduli])
    return sealapi.SEALContext(parameters, True, sealapi.SEC_LEVEL_TYPE.TC128)


@cache
def context() -> Any:
    """Return the SEAL context of our one modulus."""
    return context_for(MODULUS)


class _Scratch(threading.local):
    """Each thread's reusable objects."""

    def __init__(self) -> None:
        self.evaluator, self.plain = sealapi.Evaluator(context()), sealapi.Plaintext()
        self.cipher, self.in_ntt, self.out_of_ntt, self.result = (
            sealapi.Ciphertext() for _ in range(4)
        )
        filler = sealapi.Encryptor(context(), sealapi.KeyGenerator(context()).secret_key())
        filler.encrypt_zero_symmetric(self.cipher)
        filler.encrypt_zero_symmetric(self.in_ntt)
        self.evaluator.transform_from_ntt(self.in_ntt, self.out_of_ntt)


_scratch = cache(_Scratch)


def transform(polynomials: Words, *, inverse: bool = False) -> Words:
    """Take each row's NTT in place. SEAL has it only for ciphertexts, which are pairs."""
    scratch = _scratch()
    carrier = scratch.in_ntt if inverse else scratch.out_of_ntt
    apply = scratch.evaluator.transform_from_ntt if inverse else scratch.evaluator.transform_to_ntt
    rows = coefficients(carrier)
    for at in range(0, len(polynomials), 2):
        pair = polynomials[at : at + 2]
        rows[:] = pair
        if not rows[1, 0] and not rows[1].any():  # SEAL refuses zero as a second polynomial
            rows[1], pair = 1, pair[:-1]
        apply(carrier, scratch.result)
        pair[:] = coefficients(scratch.result)[: len(pair)]
    return polynomials


def as_ternary(spectrum: Words) -> Ternary:
    """Return a secret key's coefficients, from the NTT form in which SEAL holds them."""
    (residues,) = transform(spectrum[None].copy(), inverse=True)
    return np.where(residues > 1, -1, residues.astype(np.int8)).astype(np.int8)


def new_secret() -> Ternary:
    """Return the coefficients of a fresh secret key."""
    key = sealapi.KeyGenerator(context()).secret_key()
    return as_ternary(coefficients(key.data())[0])


class Secret:
    """The key s. Arguments are in NTT form and results are not; all have a row for each gene."""

    def __init__(self, ternary: Ternary) -> None:
        self.key = sealapi.KeyGenerator(context()).secret_key()  # only as a container
        residues = ternary[None].astype(np.int64) % MODULUS
        coefficients(self.key.data())[:] = transform(residues.view(np.uint64))
        self._encryptor = sealapi.Encryptor(context(), self.key)
        self._decryptor = sealapi.Decryptor(context(), self.key)

    def encrypt_zero(self, second: Words) -> Words:
        """Return e - a*s, with fresh noise e, for a given second polynomial a.

        SEAL encrypts zero as (e - c*s, c) with a c of its own. Decrypting (e - c*s, c - a) gives
        what it would have made from a.
        """
        scratch, first = _scratch(), np.empty_like(second)
        for index, wanted in enumerate(second):
            self._encryptor.encrypt_zero_symmetric(scratch.cipher)
            subtract(coefficients(scratch.cipher)[1], wanted)
            self._decryptor.decrypt(scratch.cipher, scratch.plain)
            first[index] = coefficients(scratch.plain)
        return transform(first, inverse=True)

    def times(self, second: Words) -> Words:
        """Return a*s, as the decryption of (0, a)."""
        scratch, products = _scratch(), np.empty_like(second)
        rows = coefficients(scratch.cipher)
        rows[0] = 0
        for index, polynomial in enumerate(second):
            rows[1] = polynomial
            self._decryptor.decrypt(scratch.cipher, scratch.plain)
            products[index] = coefficients(scratch.plain)
        return transform(products, inverse=True)


@cache
def self_test() -> None:
    """With x as the key, a product is a known shift; and noise must have SEAL's size."""
    ramp, x = np.arange(1, DEGREE + 1, dtype=np.uint64)[None], np.eye(1, DEGREE, 1, np.int8)[0]
    secret, spectrum = Secret(x), transform(ramp.copy())
    (product,) = secret.times(spectrum)
    noise = (secret.encrypt_zero(spectrum)[0] + product + 32) % MODULUS
    if product.tolist() != [MODULUS - DEGREE, *range(1, DEGREE)] or not 2.9 < noise.std() < 3.6:
        raise unsupported("it fails a known-answer test")
