"""A secret key as any release stored it, and opening a model of version 1 with it."""

from typing import Literal

from pydantic import Field

from fedga_secure.crypto.secret_key import Key, KeyMaterial
from fedga_secure.crypto.server_key import KeyInfo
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
        return KeyMaterial(version=self.version, info=self.info, secret=self.secret)


def open_version_1(stored: StoredKey, blob: Blob, into: Flat, sigma: float) -> None:
    """Check and decrypt a model of format version 1, with release noise of `sigma`."""
    key, model = Key(stored.current()), models.OldModel(blob)
    key.server_key().expect(model, into.layout)
    models.decrypt(key, model, into, sigma)
