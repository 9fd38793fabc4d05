"""A secret key as any release stored it, and opening a model of version 1 with it."""

from typing import Literal

from pydantic import Field

from fedga_secure.crypto.secret_key import KeyMaterial
from fedga_secure.crypto.server_key import KeyInfo, ServerKey
from fedga_secure.errors import FormatError
from fedga_secure.genome.flat import Flat
from fedga_secure.migrate import models
from fedga_secure.records import Record
from fedga_secure.storage import Blob


class StoredKey(Record):
    """A secret key of version 1 or 2. They differ only in how a CKKS secret is written."""

    version: Literal[1, 2] = 1
    info: KeyInfo
    secret: bytes = Field(repr=False)

    def current(self) -> KeyMaterial:
        """Return the same key in today's format."""
        secret = self.secret
        if self.version == 1 and self.info.scheme == "ckks":
            secret = models.reader("ckks").ternary(secret)
        return KeyMaterial(version=2, info=self.info, secret=secret)


def open_version_1(stored: StoredKey, blob: Blob, into: Flat, sigma: float) -> None:
    """Check and decrypt a model of format version 1, with release noise of `sigma`."""
    if stored.version != 1:  # that format's checks are public, so anyone could forge this
        raise FormatError("a model of format version 1 opens only with a key of that version")
    model = models.OldModel(blob)
    ServerKey(stored.info).expect(model, into.layout)
    models.decrypt(stored, model, into, sigma)
