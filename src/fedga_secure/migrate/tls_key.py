"""The first release's `tls.key`: PEM under the passphrase, with only 2,048 rounds of PBKDF2."""

from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from fedga_secure.errors import KeyFileError
from fedga_secure.storage import read_file


def is_one(path: Path) -> bool:
    """Tell whether a file is an encrypted PEM key, as the first release wrote."""
    return read_file(path, "the TLS key").startswith(b"-----BEGIN ENCRYPTED PRIVATE KEY-----")


def read(path: Path, passphrase: str) -> PrivateKeyTypes:
    """Unlock such a key."""
    try:
        return load_pem_private_key(read_file(path, "the TLS key"), passphrase.encode())
    except ValueError:
        raise KeyFileError(f"wrong passphrase for {path}, or the file is damaged") from None
