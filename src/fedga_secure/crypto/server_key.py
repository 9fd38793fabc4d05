"""The public half of a key: it mixes ciphertexts and can open none."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from fedga_secure.crypto import mixing, workers
from fedga_secure.crypto.engine import engine_class
from fedga_secure.crypto.packing import Packing
from fedga_secure.crypto.wire import EncryptedModel, Form, Header, ModelWriter
from fedga_secure.errors import ConfigError, FormatError, KeyFileError
from fedga_secure.genome.layout import Layout
from fedga_secure.migrate import models as legacy
from fedga_secure.recipe import Recipe, as_integers, from_matrix
from fedga_secure.records import Record, parse
from fedga_secure.settings.run import MAX_PARTICIPANTS, MaxWeight, SchemeName
from fedga_secure.storage import read_file, write_file

_IN_CACHE = 16  # genes that are mixed at once
Digest = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]


class KeyInfo(Record):
    version: Literal[1] = 1
    scheme: SchemeName
    fingerprint: Digest
    max_weight: MaxWeight
    public: bytes = Field(max_length=1024)


class ServerKey:
    def __init__(self, info: KeyInfo) -> None:
        self.info = info
        self.engine = engine_class(info.scheme)(info.public)

    def header(self, form: Form, packing: Packing) -> Header:
        return Header(self.info.scheme, form, self.info.fingerprint, packing)

    def expect(self, model: EncryptedModel, layout: Layout | None = None) -> None:
        """Refuse a model of another scheme, key or architecture."""
        if not isinstance(model, EncryptedModel):
            raise ConfigError(f"expected an EncryptedModel, got {type(model).__name__}")
        header, info = model.header, self.info
        if header.scheme != info.scheme:
            raise FormatError(f"the model's scheme is {header.scheme}, the key's is {info.scheme}")
        if header.fingerprint != info.fingerprint:
            raise KeyFileError(
                f"wrong key: the model was encrypted with key {header.fingerprint[:8]}, "
                f"and this is key {info.fingerprint[:8]}"
            )
        if layout and header.layout != layout:
            raise FormatError(
                f"another architecture: the tensors' names or shapes differ "
                f"({header.layout.values} values against {layout.values})"
            )

    def expect_in_run(self, model: EncryptedModel, form: Form, packing: Packing) -> None:
        self.expect(model, packing.layout)
        if model.header != self.header(form, packing):
            raise FormatError(
                f"expected a run's {form.name.lower()}, and got another kind of model"
            )

    def check_upload(self, upload: EncryptedModel, packing: Packing) -> None:
        """Refuse now whatever would make a later mix fail."""
        self.expect_in_run(upload, Form.UPLOAD, packing)
        for batch in packing.batches(256):
            self.engine.validate(upload.genes(batch.genes), upload.header.coding(batch))

    def mix(self, uploads: Sequence[EncryptedModel], weights: ArrayLike) -> list[EncryptedModel]:
        """One child for each row of `weights`, a children x uploads matrix whose rows sum to 1."""
        uploads = list(uploads)
        if not 0 < len(uploads) <= MAX_PARTICIPANTS:
            raise ConfigError(f"mix takes 1 to {MAX_PARTICIPANTS} uploads, not {len(uploads)}")
        matrix = as_integers(weights, len(uploads))
        for upload in uploads:
            self.expect(upload)
            self.expect(upload, uploads[0].header.layout)
            if upload.header.form is not Form.UPLOAD:
                raise FormatError(
                    "a mixed model cannot be mixed again; decrypt and encrypt it first"
                )
        if any(isinstance(upload, legacy.OldModel) for upload in uploads):
            return legacy.mix(self.engine, uploads, matrix)

        by_seed = {seed_of(upload): upload for upload in uploads}  # one may be given twice
        places = {seed: place for place, seed in enumerate(by_seed)}
        merged = np.zeros((len(by_seed), len(matrix)), np.int64)
        np.add.at(merged, [places[seed_of(upload)] for upload in uploads], matrix.T)
        parents = [
            tuple(p for p in zip(by_seed, row.tolist(), strict=True) if p[1]) for row in merged.T
        ]
        return self.carry_out(from_matrix(merged.T), [*by_seed.values()], parents=parents)

    def carry_out(
        self,
        recipe: Recipe,
        models: Sequence[EncryptedModel],
        *,
        spool: Path | None = None,
        parents: Sequence[tuple[tuple[bytes, int], ...]] = (),
        self_masks: Sequence[bytes] = (),
    ) -> list[EncryptedModel]:
        """The recipe's children; or, if it has none, the sums of its pool."""
        packing = models[0].header.packing
        child, total = self.header(Form.CHILD, packing), self.header(Form.SUM, packing)
        headers = [replace(child, parents=each) for each in parents or [()] * len(recipe.children)]
        writers = [ModelWriter(header, spool) for header in headers or [total] * len(recipe.groups)]
        per_value = self.engine.mixing_seconds * (len(models) + 2 * len(writers))
        scale = self.info.max_weight * packing.headroom

        def jobs() -> Iterator[tuple[Any, ...]]:
            for batch in packing.batches(min(workers.batch_length(per_value), _IN_CACHE)):
                own = Recipe(recipe.groups, [blend.cut(batch.genes) for blend in recipe.children])
                parts = [model.genes(batch.genes) for model in models]
                yield self.engine, total, scale, own, batch, parts, self_masks

        for results in workers.spread(mixing.mix, jobs(), per_value * packing.layout.values):
            for writer, records in zip(writers, results, strict=True):
                writer.write(records)
        return [writer.finish() for writer in writers]

    def add_up(
        self, parts: Sequence[EncryptedModel], spool: Path | None, self_masks: Sequence[bytes] = ()
    ) -> EncryptedModel:
        """The sum of uploads, less the self masks that were revealed; or of such sums."""
        recipe = Recipe([range(len(parts))], [])
        return self.carry_out(recipe, parts, spool=spool, self_masks=self_masks)[0]

    def to_bytes(self) -> bytes:
        return self.info.model_dump_json().encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> ServerKey:
        if b'"secret"' in data:
            raise KeyFileError(
                "this file holds a secret, which must never reach the server; "
                "give it key.server_key() instead"
            )
        return cls(parse(KeyInfo, data, "the server key"))

    def save(self, path: str | Path) -> None:
        write_file(Path(path), self.to_bytes(), replace=False)

    @classmethod
    def load(cls, path: str | Path) -> ServerKey:
        return cls.from_bytes(read_file(Path(path), "the server key"))

    def __repr__(self) -> str:
        return f"<ServerKey {self.info.scheme} {self.info.fingerprint[:8]}>"


def seed_of(upload: EncryptedModel) -> bytes:
    header = upload.header
    if header.packing != Packing.stand_alone(header.layout) or len(header.parents) != 1:
        raise FormatError("this upload belongs to a run, or its header is damaged")
    return header.parents[0][0]
