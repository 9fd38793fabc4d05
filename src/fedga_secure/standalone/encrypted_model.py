"""An encrypted model that travels in a user's own messages."""

from fedga_secure.crypto import wire
from fedga_secure.errors import ConfigError
from fedga_secure.migrate import models as version_1
from fedga_secure.storage import Blob


class EncryptedModel(wire.EncryptedModel):
    """A model's values under encryption, from `Key.encrypt` or `ServerKey.mix`.

    Send or store it with `to_bytes`, and read it with `from_bytes`.

    Example:
        data = key.encrypt(model).to_bytes()
        upload = fedga.EncryptedModel.from_bytes(data)
    """

    def __init__(self, blob: Blob) -> None:
        self.is_version_1 = wire.version_of(blob) == 1
        if self.is_version_1:
            self.blob = blob
            self.header = version_1.OldModel(blob).header
        else:
            super().__init__(blob)


def check_type(model: object) -> None:
    """Refuse anything but an EncryptedModel, such as its bytes."""
    if not isinstance(model, EncryptedModel):
        raise ConfigError(f"expected an EncryptedModel, got {type(model).__name__}")
