"""The public half of a key: it mixes ciphertexts and can open none."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from numpy.typing import ArrayLike
from pydantic import Field

from fedga_secure.errors import ConfigError, FormatError, KeyFileError
from fedga_secure.genome.layout import GENE_SIZE, Layout
from fedga_secure.recipe import Recipe, from_matrix
from fedga_secure.records import Record, parse
from fedga_secure.schemes import batches, workers
from fedga_secure.schemes.engine import Engine, Form, engine_class
from fedga_secure.schemes.wire import EncryptedModel, Header, ModelWriter
from fedga_secure.settings.run import MAX_PARTICIPANTS, MaxWeight, SchemeName
from fedga_secure.storage import read_file, write_file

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
        self.engine: Engine[Any] = engine_class(info.scheme)(info.max_weight, info.public)

    def header(self, form: Form, layout: Layout) -> Header:
        return Header(self.info.scheme, form, self.info.fingerprint, layout)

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

    def check_upload(self, upload: EncryptedModel, layout: Layout) -> None:
        """Refuse now whatever would make a later mix fail."""
        self._expect_upload(upload, layout)
        for genes in layout.batches(64):
            batches.check(self.engine, upload.header, genes, upload.genes(genes))

    def _expect_upload(self, upload: EncryptedModel, layout: Layout | None) -> None:
        self.expect(upload, layout)
        if upload.header.form is not Form.UPLOAD:
            raise FormatError("a mixed model cannot be mixed again; decrypt and encrypt it first")

    def mix(self, uploads: Sequence[EncryptedModel], weights: ArrayLike) -> list[EncryptedModel]:
        """One child for each row of `weights`, a children x uploads matrix whose rows sum to 1."""
        uploads = list(uploads)
        if not 0 < len(uploads) <= MAX_PARTICIPANTS:
            raise ConfigError(f"mix takes 1 to {MAX_PARTICIPANTS} uploads, not {len(uploads)}")
        return self.carry_out(from_matrix(weights, len(uploads)), uploads)

    def carry_out(
        self,
        recipe: Recipe,
        uploads: Sequence[EncryptedModel],
        ancestors: Sequence[EncryptedModel] = (),
        *,
        keep: bool = False,
        spool: Path | None = None,
    ) -> list[EncryptedModel]:
        """The recipe's children, followed by its groups' sums if `keep`."""
        models = [*uploads, *ancestors]
        self.expect(models[0])
        layout = models[0].header.layout
        for upload in uploads:
            self._expect_upload(upload, layout)
        forms = [Form.CHILD] * len(recipe.weights) + [Form.SUM] * len(recipe.groups) * keep
        writers = [ModelWriter(self.header(form, layout), spool) for form in forms]
        per_gene = self.engine.mixing_seconds * GENE_SIZE * (len(models) + 2 * len(forms))
        length = workers.batch_length(per_gene, 12 * GENE_SIZE * (len(models) + len(forms)))

        def jobs() -> Iterator[tuple[Any, ...]]:
            for genes in layout.batches(length):
                parts = [(model.header, model.genes(genes)) for model in models]
                yield self.engine, recipe.cut(genes), genes, parts, keep

        for results in workers.spread(batches.mix, jobs(), per_gene * layout.values / GENE_SIZE):
            for writer, records in zip(writers, results, strict=True):
                writer.write(records)
        return [writer.finish() for writer in writers]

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
