"""The server's TLS key, and a self-signed certificate that the sites trust by its file."""

import datetime
import ipaddress
import logging
import os
import secrets
import ssl
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedga_secure.crypto.lockbox import read_secret, write_secret
from fedga_secure.errors import ConfigError, FormatError, KeyFileError, NetworkError, StorageError
from fedga_secure.migrate import tls_key
from fedga_secure.storage import read_file, write_file

_SUBJECT = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "fedga-secure server")])
_OWN_VARIABLE = "FEDGA_TLS_PASSPHRASE"
_log = logging.getLogger("fedga_secure")


def _name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        if not host.isascii() or ":" in host or "/" in host:
            raise ConfigError(f"{host!r} is not a host name; give it without a port") from None
        return x509.DNSName(host)


def make_certificate(
    hosts: list[str], expires: datetime.datetime, public: Path, private: Path, passphrase: str
) -> None:
    """Write a self-signed certificate for these hosts to `public`, and its key to `private`."""
    key = ec.generate_private_key(ec.SECP256R1())
    start = min(expires, datetime.datetime.now(datetime.UTC)) - datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(_SUBJECT, _SUBJECT, key.public_key(), x509.random_serial_number())
        .not_valid_before(start)
        .not_valid_after(expires)
        .add_extension(x509.SubjectAlternativeName(map(_name, hosts)), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    store_key(private, key, passphrase, replace=False)
    write_file(public, certificate.public_bytes(Encoding.PEM), replace=False)


def store_key(path: Path, key: PrivateKeyTypes, passphrase: str, *, replace: bool) -> None:
    """Write a TLS key, locked like an identity."""
    secret = key.private_bytes(Encoding.DER, PrivateFormat.PKCS8, serialization.NoEncryption())
    write_secret(path, "TLS key", secret, passphrase, replace=replace)


def load_key(path: Path, passphrase: str) -> PrivateKeyTypes:
    """Read a key that `make_certificate` made. One in the first release's form is upgraded."""
    if not _is_pem(path):
        return serialization.load_der_private_key(read_secret(path, "TLS key", passphrase), None)
    key = tls_key.read(path, passphrase)
    try:
        store_key(path.resolve(), key, passphrase, replace=True)
    except StorageError as error:
        _log.warning("The TLS key's old form makes its passphrase cheap to guess, but %s", error)
    return key


def is_users_own(certificate: Path, key: Path) -> bool:
    """Tell whether a key was made elsewhere. It is then only read: others may depend on it."""
    if not tls_key.is_one(key):
        return _is_pem(key)
    if not certificate.exists():
        return False
    try:
        chain = x509.load_pem_x509_certificates(read_file(certificate, "the TLS certificate"))
    except (ValueError, FormatError):
        return True
    return chain[0].subject != _SUBJECT


def upgrade(certificate: Path, key: Path, passphrase: str) -> None:
    """Lock a key in the first release's form anew, if it is there and the passphrase opens it."""
    with suppress(FormatError, KeyFileError):
        if tls_key.is_one(key) and not is_users_own(certificate, key):
            load_key(key, passphrase)


def _is_pem(path: Path) -> bool:
    return b"-----BEGIN" in read_file(path, "the TLS key")


def server_context(certificate: Path, key: Path, passphrase: str) -> ssl.SSLContext:
    """Return the server's TLS 1.3 context, from a pair made here or the user's own."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    try:
        if is_users_own(certificate, key):
            context.load_cert_chain(certificate, key, lambda: _own_passphrase(key, passphrase))
            return context
        # OpenSSL takes a key only from a file, so it gets one under a password that is used once.
        password = secrets.token_hex(32).encode()
        locked = serialization.BestAvailableEncryption(password)
        pem = load_key(key, passphrase).private_bytes(Encoding.PEM, PrivateFormat.PKCS8, locked)
        with TemporaryDirectory() as folder:
            Path(folder, "key").write_bytes(pem)
            context.load_cert_chain(certificate, Path(folder, "key"), password)
    except (OSError, FormatError) as error:
        raise NetworkError(
            f"cannot use the TLS certificate {certificate} with the key {key} ({error}); "
            "`fedga keys certificate` makes a pair"
        ) from None
    return context


def _own_passphrase(key: Path, identitys: str) -> str:
    passphrase = os.environ.get(_OWN_VARIABLE) or identitys
    if passphrase == identitys:
        _log.warning(
            "%s is an encrypted PEM file, and these are cheap to guess at. Give it another "
            "passphrase than the identity's, and set %s.",
            key,
            _OWN_VARIABLE,
        )
    return passphrase
