"""Mixing users' uploads by a matrix of weights."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fedga_secure.crypto import server_key
from fedga_secure.crypto.packing import Packing
from fedga_secure.crypto.server_key import KeyInfo
from fedga_secure.crypto.wire import Form
from fedga_secure.errors import ConfigError, FormatError, KeyFileError
from fedga_secure.records import parse
from fedga_secure.settings.run import MAX_PARTICIPANTS
from fedga_secure.standalone.encrypted_model import EncryptedModel, check_type
from fedga_secure.standalone.weights import as_integers, from_matrix
from fedga_secure.storage import read_file, write_file


class ServerKey(server_key.ServerKey):
    """The public half of a key. It mixes encrypted models, and can decrypt none.

    Get one from `Key.server_key`, and hand it to the server with `save` and `load`, or with
    `to_bytes` and `from_bytes`.

    Example:
        server_key = fedga.ServerKey.load("study.server-key")
        (mean,) = server_key.mix([first, second], [[0.5, 0.5]])
    """

    def mix(self, uploads: Sequence[EncryptedModel], weights: ArrayLike) -> list[EncryptedModel]:
        """Compute weighted sums of encrypted models.

        Args:
            uploads: Models of one architecture, each fresh from `Key.encrypt`.
            weights: A matrix with a row for each result and a column for each upload. A row must
                sum to 1, and its absolute values to at most 2.8. Buffers follow its positive part.

        Returns:
            One child for each row. A child must be decrypted and encrypted to be mixed again.
        """
        uploads = list(uploads)
        if not 0 < len(uploads) <= MAX_PARTICIPANTS:
            raise ConfigError(f"mix takes 1 to {MAX_PARTICIPANTS} uploads, not {len(uploads)}")
        matrix = as_integers(weights, len(uploads))
        for upload in uploads:
            check_type(upload)
            self.expect(upload, uploads[0].header.layout)
            _check_mixable(upload)

        # An upload that is given twice enters once, with the sum of its weights.
        by_seed = {_seed_of(upload): upload for upload in uploads}
        columns = {seed: column for column, seed in enumerate(by_seed)}
        merged = np.zeros((len(matrix), len(by_seed)), np.int64)
        for upload, column in zip(uploads, matrix.T, strict=True):
            merged[:, columns[_seed_of(upload)]] += column

        parents = [
            tuple((seed, weight) for seed, weight in zip(by_seed, row, strict=True) if weight)
            for row in merged.tolist()
        ]
        children = self.carry_out(from_matrix(merged), list(by_seed.values()), parents=parents)
        return [EncryptedModel(child.blob) for child in children]

    def to_bytes(self) -> bytes:
        """Return the key as bytes, which hold no secret."""
        return self.info.model_dump_json().encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Read what `to_bytes` gave."""
        if b'"secret"' in data:
            raise KeyFileError(
                "this file holds a secret, which must never reach the server; "
                "give it key.server_key() instead"
            )
        return cls(parse(KeyInfo, data, "the server key"))

    def save(self, path: str | Path) -> None:
        """Write the key to a new file at `path`."""
        write_file(Path(path), self.to_bytes(), replace=False)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read the file that `save` wrote."""
        return cls.from_bytes(read_file(Path(path), "the server key"))


def _check_mixable(upload: EncryptedModel) -> None:
    header = upload.header
    if upload.is_version_1:
        raise FormatError(
            "a model that release 0.1 encrypted can be opened, but no longer mixed; "
            "decrypt it with key.decrypt, and mix what key.encrypt makes of that"
        )
    if header.form is not Form.UPLOAD:
        raise FormatError("a mixed model cannot be mixed again; decrypt and encrypt it first")
    if header.packing != Packing.stand_alone(header.layout) or len(header.parents) != 1:
        raise FormatError("this upload belongs to a run, or its header is damaged")


def _seed_of(upload: EncryptedModel) -> bytes:
    ((seed, _),) = upload.header.parents
    return seed
