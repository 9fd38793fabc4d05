"""Long-lived signing keys: ECDSA on P-256, which Flower also accepts to authenticate a node."""

from __future__ import annotations

import base64
import hashlib
import textwrap
from dataclasses import dataclass
from functools import cached_property

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from fedga_secure.crypto.tokens import Token
from fedga_secure.errors import KeyFileError

_PREFIX = "fedga1:"
_ALGORITHM = ec.ECDSA(hashes.SHA256())


@dataclass(frozen=True)
class PublicIdentity:
    """Checks one party's signatures. `text` is the line that goes into a roster."""

    text: str

    def __post_init__(self) -> None:
        if self.text != _as_text(self.key):
            raise KeyFileError(f"{self.text!r:.70} is not a public identity")

    @cached_property
    def key(self) -> ec.EllipticCurvePublicKey:
        """The key that the text spells."""
        try:
            point = base64.urlsafe_b64decode(self.text.removeprefix(_PREFIX))
            return ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), point)
        except ValueError:
            raise KeyFileError(
                f"{self.text!r:.70} is not a public identity; `fedga keys export` prints one"
            ) from None

    @property
    def fingerprint(self) -> str:
        """96 bits in six groups, to compare over the phone."""
        return "-".join(textwrap.wrap(hashlib.sha256(self.text.encode()).hexdigest()[:24], 4))

    def has_signed(self, data: bytes, signature: bytes) -> bool:
        """Say whether the owner of this identity made the signature over `data`."""
        try:
            self.key.verify(signature, data, _ALGORITHM)
        except InvalidSignature:
            return False
        return True


class Identity:
    """A party's name and signing key. Without a `secret`, a new key is made."""

    def __init__(self, name: str, secret: bytes | None = None) -> None:
        self.name = name
        curve = ec.SECP256R1()
        if secret is None:
            self.key = ec.generate_private_key(curve)
        else:
            self.key = ec.derive_private_key(int.from_bytes(secret), curve)
        self.public = PublicIdentity(_as_text(self.key.public_key()))

    def secret(self) -> bytes:
        """Return the bytes from which the same identity can be made again."""
        return self.key.private_numbers().private_value.to_bytes(32)

    def sign(self, data: bytes) -> bytes:
        """Return a signature that `PublicIdentity.has_signed` accepts."""
        return self.key.sign(data, _ALGORITHM)

    def passphrase_for(self, purpose: str) -> Token:
        """Locks the owner's other secrets, so that one passphrase opens them all."""
        return Token(HKDF(hashes.SHA256(), 32, None, purpose.encode()).derive(self.secret()))

    def __repr__(self) -> str:
        return f"<Identity {self.name} {self.public.fingerprint}>"


def _as_text(key: ec.EllipticCurvePublicKey) -> str:
    point = key.public_bytes(Encoding.X962, PublicFormat.CompressedPoint)
    return _PREFIX + base64.urlsafe_b64encode(point).decode()
