"""The participants' secret key."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field

from fedga_secure.arrays import Floats
from fedga_secure.crypto import folds, release, workers
from fedga_secure.crypto.engine import Placement, engine_class
from fedga_secure.crypto.genes import Codec, Pedigree, Source
from fedga_secure.crypto.lockbox import read_secret, write_secret
from fedga_secure.crypto.packing import Packing
from fedga_secure.crypto.server_key import KeyInfo, ServerKey
from fedga_secure.crypto.wire import EncryptedModel, Form, Header, ModelWriter
from fedga_secure.errors import ConfigError, CorruptionError, FormatError
from fedga_secure.genome.arrays import Arrays
from fedga_secure.genome.flat import Array, Blur, Flat, Readable
from fedga_secure.genome.layout import Layout
from fedga_secure.migrate import models as legacy
from fedga_secure.recipe import FINE_BUDGET, Blend
from fedga_secure.records import Record, parse
from fedga_secure.settings.run import Settings


class KeyMaterial(Record):
    version: Literal[1, 2] = 1
    info: KeyInfo
    secret: bytes = Field(repr=False)


class Key:
    """Encrypts and decrypts models. Make one with `generate_key`.

    A model is an `nn.Module`, a `state_dict`, or a list or dict of numpy arrays.
    """

    def __init__(self, material: KeyMaterial) -> None:
        self.material, self.info = material, material.info
        self._public, secret = ServerKey(self.info), material.secret
        if material.version == 1:
            secret = legacy.current_secret(self.info.scheme, secret)
        self.engine = engine_class(self.info.scheme)(self.info.public, secret)
        self._retired = False

    def server_key(self) -> ServerKey:
        return self._public

    def encrypt(self, model: Any, *, spool: Path | None = None) -> EncryptedModel:
        """Encrypt trainable parameters and floating buffers, into a file of `spool` if given."""
        self._check_in_service()
        flat, seed = _as_flat(model), os.urandom(32)
        flat.check(self.info.max_weight)
        header = self._public.header(Form.UPLOAD, Packing.stand_alone(flat.layout))
        return self._encrypt(flat, replace(header, parents=((seed, 1),)), Placement(seed), spool)

    def decrypt(
        self, encrypted: EncryptedModel, into: Any, *, exact: bool = False, rounds: int = 1
    ) -> None:
        """Overwrite `into`, which stays untouched on any error.

        A CKKS ciphertext and its exact decryption together give away the key, so fresh noise is
        added, more of it the more `rounds` of encryption the model has been through. `exact` leaves
        it out: only for models that stay with the key's holders.
        """
        self._check_in_service()
        flat, sigma = _as_flat(into), 0.0 if exact else self.release_sigma(rounds)
        self._public.expect(encrypted, flat.layout)
        try:
            if isinstance(encrypted, legacy.OldModel):
                legacy.decrypt(self, encrypted, flat, sigma)
            else:
                self.open(encrypted, _listed_pedigree(encrypted.header), flat, sigma)
        except CorruptionError:
            self._retired = True  # each further failure would tell an attacker about the key
            raise

    def release_sigma(self, rounds: int) -> float:
        return release.sigma(self.info.max_weight, rounds) if self.engine.approximate else 0.0

    # A run's own calls. The caller has checked what goes in, and retires the key on a failure.

    def upload(
        self, values: Readable, packing: Packing, placement: Placement, spool: Path | None = None
    ) -> EncryptedModel:
        return self._encrypt(values, self._public.header(Form.UPLOAD, packing), placement, spool)

    def open(self, model: EncryptedModel, pedigree: Pedigree, into: Flat, sigma: float = 0) -> None:
        blend = pedigree.blend
        uploads = (
            blend.averages @ [each.uploads for each in pedigree.sources] / blend.averages_total
        )
        blur = Blur(
            weights=9 * sigma + self.info.max_weight * 2.0**-26,
            statistics=float(uploads) * 2.0**-model.header.packing.fraction_bits,
        )
        into.write(self._decrypt(model, pedigree, into.dtype, sigma), blur)

    def open_tally(self, model: EncryptedModel, source: Source) -> tuple[int, ...]:
        pedigree = Pedigree([source], Blend(np.ones((1, 1), np.int64), np.ones(1, np.int64)))
        return tuple(n for chunk in self._decrypt(model, pedigree, object, 0) for n in chunk)

    def open_fold(
        self, fold: EncryptedModel, source: Source, share: float, of: Layout, seed: bytes
    ) -> Floats:
        return folds.opened(self._codec(fold.header), fold, source, share, of, seed)

    def _codec(self, header: Header) -> Codec:
        return Codec(self.engine, header, self.info.max_weight)

    def _encrypt(
        self, values: Readable, header: Header, placement: Placement, spool: Path | None
    ) -> EncryptedModel:
        cost, writer = self.engine.encrypting_seconds, ModelWriter(header, spool)
        batches = header.packing.batches(workers.batch_length(cost))
        jobs = ((batch, values.read(batch.start, batch.stop), placement) for batch in batches)
        for records in workers.spread(
            self._codec(header).encrypt, jobs, cost * header.packing.size
        ):
            writer.write(records)
        return writer.finish()

    def _decrypt(
        self, model: EncryptedModel, pedigree: Pedigree, dtype: Any, sigma: float
    ) -> Iterator[Array]:
        cost, packing = self.engine.encrypting_seconds / 3, model.header.packing
        jobs = (
            (batch, model.genes(batch.genes), pedigree.cut(batch.genes), dtype, sigma)
            for batch in packing.batches(workers.batch_length(cost))
        )
        return workers.spread(self._codec(model.header).decrypt, jobs, cost * packing.size)

    def _check_in_service(self) -> None:
        if self._retired:
            raise CorruptionError("this key was retired after a failed decryption")

    def save(self, path: str | Path, passphrase: str | None = None) -> None:
        """Write the key, encrypted under `passphrase` or FEDGA_PASSPHRASE. Never overwrites."""
        write_secret(Path(path), "key", self.material.model_dump_json().encode(), passphrase)

    @classmethod
    def load(cls, path: str | Path, passphrase: str | None = None) -> Key:
        return cls(parse(KeyMaterial, read_secret(Path(path), "key", passphrase), "the key"))

    def __repr__(self) -> str:
        return f"<Key {self.info.scheme} {self.info.fingerprint[:8]}>"


def generate_key(scheme: str = "ckks", *, max_weight: float = 64.0) -> Key:
    """A fresh key from the system's randomness, for parameters within ±`max_weight`."""
    kind = engine_class(scheme)
    settings = Settings(scheme=scheme, max_weight=max_weight)
    engine = kind.generate()
    info = KeyInfo(
        scheme=settings.scheme,
        fingerprint=secrets.token_hex(16),
        max_weight=settings.max_weight,
        public=engine.public,
    )
    return Key(KeyMaterial(version=2, info=info, secret=engine.secret))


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
    from fedga_secure.genome.model import Genome

    return Genome(named)


def _listed_pedigree(header: Header) -> Pedigree:
    weights = np.array([weight for _, weight in header.parents], np.int64)
    least = FINE_BUDGET // 8 if header.form is Form.CHILD else 1
    in_budget = least <= weights.sum() <= np.abs(weights).sum() <= FINE_BUDGET
    if header.packing != Packing.stand_alone(header.layout) or not in_budget:
        raise FormatError("this model belongs to a run, or its header is damaged")
    sources = [Source(seed) for seed, _ in header.parents]
    return Pedigree(sources, Blend(weights[None], weights.clip(min=0)))
