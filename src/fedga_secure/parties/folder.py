"""The key folder: identities and the server's TLS key on disk."""

import datetime
import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from fedga_secure.crypto.lockbox import read_lockbox, read_secret, write_secret
from fedga_secure.errors import KeyFileError
from fedga_secure.parties import tls
from fedga_secure.parties.identity import Identity, PublicIdentity
from fedga_secure.storage import check_writable, exists, reading, write_file, writing


class KeyFolder:
    """A party's folder of identities, journals and keys."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.certificate = path / "tls.crt"

    def file(self, name: str, suffix: str = "identity") -> Path:
        """Return the path of one of an identity's files. Refuses a name that is no file name."""
        if not re.fullmatch(r"\w[\w.-]{0,63}", name):
            raise KeyFileError(
                f"{name!r} is no name: use up to 64 letters, digits, '.', '_' or '-'"
            )
        return self.path / f"{name}.{suffix}"

    def prepare(self) -> None:
        """Make the folder if it is missing: private, and ignored by git wherever it lies."""
        with writing(self.path), suppress(FileExistsError):
            self.path.mkdir(0o700, parents=True)
            write_file(self.path / ".gitignore", "*\n")
        check_writable(self.path)

    def names(self) -> list[str]:
        """Return the names of the folder's identities, in order."""
        if not exists(self.path):
            return []
        with reading(self.path, "the key folder"):
            return sorted(path.stem for path in self.path.iterdir() if path.suffix == ".identity")

    def public(self, name: str) -> PublicIdentity:
        """Return an identity's public half, which needs no passphrase."""
        return PublicIdentity(read_lockbox(self._existing(name), "identity").label)

    def load(self, name: str, passphrase: str) -> Identity:
        """Unlock an identity."""
        identity = Identity(name, read_secret(self._existing(name), "identity", passphrase))
        tls.upgrade(self.certificate, self.path / "tls.key", passphrase)
        return identity

    def create(self, name: str, passphrase: str) -> Identity:
        """Make an identity and store it. An existing one is never replaced."""
        path = self.file(name)
        self.prepare()
        return self._write(path, Identity(name), passphrase, replace=False)

    def change_passphrase(self, name: str, old: str, new: str) -> list[Path]:
        """Lock an identity, its retired keys and the TLS key anew. Returns those left unchanged.

        The identity comes last, so that the same call completes a change that was cut short.
        """
        identity = self.load(name, old)
        left = []
        for path in self.path.glob(f"{name}.????-????.retired"):
            try:
                retired = Identity(name, read_secret(path, "identity", old))
            except KeyFileError:
                left.append(path)
            else:
                self._write(path, retired, new, replace=True)
        if (path := self.tls_key(name)).exists() and not self._relock_tls_key(name, old, new):
            left.append(path)
        self._write(self.file(name), identity, new, replace=True)
        return left

    def tls_key(self, name: str) -> Path:
        """Return the path of the TLS key that this identity's passphrase opens."""
        own = self.file(name, "tls")
        return own if exists(own) else self.path / "tls.key"

    def make_certificate(
        self, hosts: list[str], expires: datetime.datetime, passphrase: str
    ) -> None:
        """Make the server's certificate for these hosts, and its key."""
        private = self.path / "tls.key"
        if exists(self.certificate) or exists(private):
            tls.upgrade(self.certificate, private, passphrase)  # before it is moved out of reach
            raise KeyFileError(f"{private} or {self.certificate} exists; move both away first")
        self.prepare()
        tls.make_certificate(hosts, expires, self.certificate, private, passphrase)
        for name in self.names():
            self.file(name, "tls").unlink(missing_ok=True)  # a copy of the key that was moved away

    @contextmanager
    def in_use(self, name: str, address: str) -> Iterator[None]:
        """Let one process at a time act as an identity towards one server."""
        server = hashlib.sha256(address.encode()).hexdigest()[:16]
        with writing(self.path):
            try:
                lock = FileLock(self.file(name, f"{server}.lock")).acquire(timeout=0)
            except Timeout:
                raise KeyFileError(
                    f"another `join` as {name} to {address} is running on this machine; "
                    "stop it first"
                ) from None
        with lock:
            yield

    def rotate(self, old: Identity, passphrase: str) -> Identity:
        """Make a new key under the same name. The old one is kept beside it as `.retired`."""
        retired = self.file(old.name, f"{old.public.fingerprint[:9]}.retired")
        if not retired.exists():
            self._write(retired, old, passphrase, replace=False)
        return self._write(self.file(old.name), Identity(old.name), passphrase, replace=True)

    def _relock_tls_key(self, name: str, old: str, new: str) -> bool:
        if tls.is_users_own(self.certificate, path := self.tls_key(name)):
            return False
        try:
            key = tls.load_key(path, old)
        except KeyFileError:
            return False
        # Any identity with the old passphrase may be the server, and must keep its key.
        shared = any(self._opens(other, old) for other in self.names() if other != name)
        tls.store_key(self.file(name, "tls") if shared else path, key, new, replace=True)
        return True

    def _opens(self, name: str, passphrase: str) -> bool:
        try:
            self.load(name, passphrase)
        except KeyFileError:
            return False
        return True

    def _existing(self, name: str) -> Path:
        if not exists(path := self.file(name)):
            raise KeyFileError(f"no identity {name!r} in {self.path}; run `fedga keys new {name}`")
        return path

    @staticmethod
    def _write(path: Path, identity: Identity, passphrase: str, replace: bool) -> Identity:
        label = identity.public.text
        write_secret(path, "identity", identity.secret(), passphrase, label=label, replace=replace)
        return identity
