"""The participants' secret key."""

from __future__ import annotations

import math
import secrets
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from fedga_secure.errors import CorruptionError, FormatError
from fedga_secure.genome.layout import GENE_SIZE, Layout
from fedga_secure.genome.model import Genome
from fedga_secure.lockbox import read_secret, write_secret
from fedga_secure.records import Record, parse
from fedga_secure.schemes import batches, workers
from fedga_secure.schemes.engine import Engine, Form, engine_class
from fedga_secure.schemes.server_key import KeyInfo, ServerKey
from fedga_secure.schemes.wire import EncryptedModel, ModelWriter
from fedga_secure.settings.run import Settings


class KeyMaterial(Record):
    info: KeyInfo
    secret: bytes = Field(repr=False)


class Key:
    """Encrypts and decrypts models. Make one with `generate_key`."""

    def __init__(self, material: KeyMaterial) -> None:
        self.material, info = material, material.info
        self._public = ServerKey(info)
        self._engine: Engine[Any] = type(self._public.engine)(
            info.max_weight, info.public, material.secret
        )
        self._retired = False

    def server_key(self) -> ServerKey:
        return self._public

    def encrypt(self, model: nn.Module | Genome, *, spool: Path | None = None) -> EncryptedModel:
        """Encrypt trainable parameters and floating buffers, into a file of `spool` if given."""
        self._check_in_service()
        genome = model if isinstance(model, Genome) else Genome(model)
        genome.check(self._engine.max_weight)
        layout, cost = genome.layout, self._engine.encrypting_seconds
        header = self._public.header(Form.UPLOAD, layout)
        runs = layout.batches(workers.batch_length(cost * GENE_SIZE, 64 * GENE_SIZE))
        jobs = (
            (self._engine, header, genes, values.numpy())
            for genes, values in zip(runs, genome.read(map(layout.span, runs)), strict=True)
        )
        writer = ModelWriter(header, spool)
        with _leaving_cores_to_workers(layout):
            for records in workers.spread(batches.encrypt, jobs, cost * layout.values):
                writer.write(records)
        return writer.finish()

    def decrypt(
        self,
        encrypted: EncryptedModel,
        into: nn.Module | Genome,
        *,
        exact: bool = False,
        rounds: int = 1,
    ) -> None:
        """Overwrite `into`, which stays untouched on any error.

        A CKKS ciphertext and its exact decryption together give away the key, so fresh noise is
        added, more of it the more `rounds` of encryption the model has been through. `exact` leaves
        it out: only for models that stay with the key's holders.
        """
        self._check_in_service()
        genome = into if isinstance(into, Genome) else Genome(into)
        self._public.expect(encrypted, genome.layout)
        if encrypted.header.form is Form.SUM:
            raise FormatError("a group's sum is for the server's use and cannot be decrypted")
        noise = 0.0
        if self._engine.approximate and not exact:
            noise = max(1e-6, 2e-7 * math.sqrt(rounds)) * self._engine.coarseness
        try:
            with _leaving_cores_to_workers(genome.layout):
                genome.write(self._chunks(encrypted, genome.dtype, noise))
        except CorruptionError:
            self._retired = True  # each further failure would tell an attacker about the key
            raise

    def _chunks(self, model: EncryptedModel, dtype: torch.dtype, noise: float) -> Iterator[Tensor]:
        layout, cost = model.header.layout, self._engine.encrypting_seconds / 2
        runs = layout.batches(workers.batch_length(cost * GENE_SIZE, 64 * GENE_SIZE))
        width = f"f{dtype.itemsize}"
        jobs = ((self._engine, model.header, genes, model.genes(genes), width) for genes in runs)
        results = workers.spread(batches.decrypt, jobs, cost * layout.values)
        for genes, values in zip(runs, map(torch.from_numpy, results), strict=True):
            wide = genes[0] >= layout.weight_genes
            if wide:  # rounding error must not make a variance negative, nor may the noise
                values[(values < 0) & (values > -2e-6)] = 0
            if noise:
                noisy = _secret_normal(len(values)).mul_(noise).to(dtype).add_(values)
                values = torch.where(values >= 0, noisy.abs(), noisy) if wide else noisy
            yield values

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
        info = self.material.info
        return f"<Key {info.scheme} {info.fingerprint[:8]}>"


def generate_key(scheme: str = "ckks", *, max_weight: float = 64.0) -> Key:
    """A fresh key from the system's randomness, for parameters within ±`max_weight`."""
    kind = engine_class(scheme)
    settings = Settings(scheme=scheme, max_weight=max_weight)
    engine = kind.generate(settings.max_weight)
    info = KeyInfo(
        scheme=settings.scheme,
        fingerprint=secrets.token_hex(16),
        max_weight=settings.max_weight,
        public=engine.public,
    )
    return Key(KeyMaterial(info=info, secret=engine.secret))


@contextmanager
def _leaving_cores_to_workers(layout: Layout) -> Iterator[None]:
    """Torch's threads spin after each small copy, on the cores that the workers need."""
    threads = torch.get_num_threads()
    if threads == 1 or layout.genes < 50:
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _secret_normal(count: int) -> Tensor:
    """Standard normal values from OpenSSL's generator, which the system seeds."""
    odd = np.frombuffer(ssl.RAND_bytes(4 * count), np.int32) >> 7 | 1
    return torch.from_numpy(odd.astype(np.float32)).mul_(2.0**-24).erfinv_().mul_(math.sqrt(2))
