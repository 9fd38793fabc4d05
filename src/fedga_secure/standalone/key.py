"""Encrypting and decrypting users' models."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from fedga_secure.crypto import secret_key
from fedga_secure.crypto.engine import Placement
from fedga_secure.crypto.genes import Pedigree, Source
from fedga_secure.crypto.lockbox import read_secret, write_secret
from fedga_secure.crypto.packing import Packing
from fedga_secure.crypto.wire import Form, Header
from fedga_secure.errors import ConfigError, CorruptionError, FormatError
from fedga_secure.genome.arrays import Arrays
from fedga_secure.genome.flat import Flat
from fedga_secure.migrate.keys import StoredKey, open_version_1
from fedga_secure.recipe import FINE_BUDGET, Blend
from fedga_secure.records import parse
from fedga_secure.standalone.encrypted_model import EncryptedModel, check_type
from fedga_secure.standalone.server_key import ServerKey


class Key(secret_key.Key):
    """The sites' secret, which encrypts and decrypts models. Make one with `generate_key`.

    A model is an `nn.Module`, a `state_dict`, or a list or dict of numpy arrays. These calls
    neither sign nor mask anything, so whoever has the key can open a single upload.

    Example:
        key = fedga.generate_key()
        uploads = [key.encrypt(model) for model in (first, second)]
        (mean,) = key.server_key().mix(uploads, [[0.5, 0.5]])
        key.decrypt(mean, into=first)
    """

    def __init__(self, stored: StoredKey) -> None:
        super().__init__(stored.current())
        self.stored = stored
        self._is_retired = False

    def server_key(self) -> ServerKey:
        """Return the public half, which the server needs in order to mix."""
        return ServerKey(self.info)

    def encrypt(self, model: Any, *, spool: Path | None = None) -> EncryptedModel:
        """Encrypt a model's trainable parameters and floating buffers.

        Args:
            model: The model. Its parameters must be finite and within ±`max_weight`.
            spool: A folder for the result, if it should be held in a file instead of in memory.

        Returns:
            An upload for `ServerKey.mix`.
        """
        self._check_in_service()
        flat = _as_flat(model)
        flat.check(self.info.max_weight)
        seed = os.urandom(32)
        header = self._public.header(Form.UPLOAD, Packing.stand_alone(flat.layout))
        header = replace(header, parents=((seed, 1),))
        return EncryptedModel(self._encrypt(flat, header, Placement(seed), spool).blob)

    def decrypt(
        self, encrypted: EncryptedModel, into: Any, *, exact: bool = False, rounds: int = 1
    ) -> None:
        """Check an encrypted model, and overwrite another with its values.

        A CKKS ciphertext and its exact decryption together give away the key, so a little fresh
        noise is added. A model that fails its check retires the key, which then refuses all work.

        Args:
            encrypted: An upload, or a child from `ServerKey.mix`.
            into: A model of the same architecture. It stays untouched on any error.
            exact: Leave the noise out. Use it only for models that stay with the key's holders.
            rounds: How many rounds of encryption the model has been through. More need more noise.
        """
        self._check_in_service()
        flat = _as_flat(into)
        sigma = 0.0 if exact else self.release_sigma(rounds)
        check_type(encrypted)
        self._public.expect(encrypted, flat.layout)
        try:
            if encrypted.is_version_1:
                open_version_1(self.stored, encrypted.blob, flat, sigma)
            else:
                self.open(encrypted, _listed_pedigree(encrypted.header), flat, sigma)
        except CorruptionError:
            self._is_retired = True  # each further failure would tell an attacker about the key
            raise

    def save(self, path: str | Path, passphrase: str | None = None) -> None:
        """Write the key to a new file, encrypted under `passphrase` or else FEDGA_PASSPHRASE."""
        write_secret(Path(path), "key", self.stored.model_dump_json().encode(), passphrase)

    @classmethod
    def load(cls, path: str | Path, passphrase: str | None = None) -> Self:
        """Read the file that `save` wrote, with `passphrase` or else FEDGA_PASSPHRASE."""
        return cls(parse(StoredKey, read_secret(Path(path), "key", passphrase), "the key"))

    def _check_in_service(self) -> None:
        if self._is_retired:
            raise CorruptionError("this key was retired after a failed decryption")


def generate_key(scheme: str = "ckks", *, max_weight: float = 64.0) -> Key:
    """Make a fresh key from the operating system's randomness.

    Args:
        scheme: "ckks", "paillier" (far slower), or "plain" (no encryption, for comparisons).
        max_weight: The largest size that a parameter may have. Precision falls as it grows.

    Returns:
        The secret key, for the sites alone. The server gets `key.server_key()`.

    Example:
        key = fedga.generate_key("ckks")
        key.save("study.key", passphrase)
        key.server_key().save("study.server-key")
    """
    material = secret_key.generate_key(scheme, max_weight=max_weight).material
    return Key(StoredKey(version=material.version, info=material.info, secret=material.secret))


def _as_flat(model: Any) -> Flat:
    named: Any = dict(enumerate(model)) if isinstance(model, list | tuple) else model
    if isinstance(named, Mapping):
        named = {str(name): value for name, value in named.items()}
        if all(isinstance(value, np.ndarray) for value in named.values()):
            return Arrays(named)
    elif not hasattr(model, "state_dict"):
        raise ConfigError(
            "expected a torch.nn.Module, a state_dict or a list of numpy arrays, "
            f"got {type(model).__name__}"
        )
    from fedga_secure.genome.model import Genome  # arrays need no torch

    return Genome(named)


def _listed_pedigree(header: Header) -> Pedigree:
    weights = np.array([weight for _, weight in header.parents], np.int64)
    least = FINE_BUDGET // 8 if header.form is Form.CHILD else 1
    in_budget = least <= weights.sum() <= np.abs(weights).sum() <= FINE_BUDGET
    if header.packing != Packing.stand_alone(header.layout) or not in_budget:
        raise FormatError("this model belongs to a run, or its header is damaged")
    sources = [Source(seed) for seed, _ in header.parents]
    return Pedigree(sources, Blend(weights[None], weights.clip(min=0)))
