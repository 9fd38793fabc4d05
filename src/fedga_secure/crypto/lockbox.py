"""Secrets at rest: scrypt and AES-GCM, mode 0600, written atomically."""

import os
from pathlib import Path
from typing import Literal

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt
from pydantic import Field

from fedga_secure.crypto.tokens import Token
from fedga_secure.errors import KeyFileError
from fedga_secure.records import Record, parse
from fedga_secure.storage import read_file, write_file

PASSPHRASE_VARIABLE = "FEDGA_PASSPHRASE"
Kind = Literal["key", "identity", "run key", "TLS key"]
_PASSPHRASE_COST, _TOKEN_COST = 17, 4  # scrypt's N, as a power of two


class Lockbox(Record):
    """The file that holds one secret, encrypted under a passphrase."""

    version: Literal[1] = 1
    kind: Kind
    label: str = ""  # readable without the passphrase, but authenticated
    cost: int = Field(ge=1, le=20)
    salt: bytes = Field(min_length=16, max_length=16)
    nonce: bytes = Field(min_length=12, max_length=12)
    secret: bytes = b""

    def cipher(self, passphrase: str | None) -> AESGCM:
        """Return the cipher that `passphrase`, or else FEDGA_PASSPHRASE, gives for this file."""
        passphrase = passphrase or os.environ.get(PASSPHRASE_VARIABLE)
        if not passphrase:
            raise KeyFileError(f"a passphrase is needed: pass one or set {PASSPHRASE_VARIABLE}")
        stretch = Scrypt(self.salt, length=32, n=2**self.cost, r=8, p=1)
        return AESGCM(stretch.derive(passphrase.encode()))

    @property
    def context(self) -> bytes:
        """What is authenticated along with the secret."""
        return f"{self.kind}\n{self.label}".encode()


def write_secret(
    path: Path,
    kind: Kind,
    secret: bytes,
    passphrase: str | None,
    *,
    label: str = "",
    replace: bool = False,
) -> None:
    """Lock a secret into a file that only its owner can read."""
    if path.exists() and not replace:
        raise KeyFileError(f"{path} exists, and a secret is never overwritten")
    cost = _TOKEN_COST if isinstance(passphrase, Token) else _PASSPHRASE_COST
    box = Lockbox(kind=kind, label=label, cost=cost, salt=os.urandom(16), nonce=os.urandom(12))
    box.secret = box.cipher(passphrase).encrypt(box.nonce, secret, box.context)
    write_file(path, box.model_dump_json(), mode=0o600, replace=replace)


def read_lockbox(path: Path, kind: Kind) -> Lockbox:
    """Read a secret's file without unlocking it."""
    box = parse(Lockbox, read_file(path, f"the {kind}"), f"the {kind} file {path}", KeyFileError)
    if box.kind != kind:
        raise KeyFileError(f"{path} is of kind '{box.kind}', not '{kind}'")
    return box


def read_secret(path: Path, kind: Kind, passphrase: str | None) -> bytes:
    """Return the secret that `write_secret` stored."""
    box = read_lockbox(path, kind)
    try:
        return box.cipher(passphrase).decrypt(box.nonce, box.secret, box.context)
    except InvalidTag:
        raise KeyFileError(f"wrong passphrase for {path}, or the file is damaged") from None
