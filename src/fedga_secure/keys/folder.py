"""The key folder: identities on disk."""

import re
from contextlib import suppress
from pathlib import Path

from fedga_secure.errors import KeyFileError
from fedga_secure.keys.identity import Identity, PublicIdentity
from fedga_secure.lockbox import read_lockbox, read_secret, write_secret
from fedga_secure.storage import write_file, writing


class KeyFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def file(self, name: str, suffix: str = "identity") -> Path:
        if not re.fullmatch(r"\w[\w.-]{0,63}", name):
            raise KeyFileError(
                f"{name!r} is no name: use up to 64 letters, digits, '.', '_' or '-'"
            )
        return self.path / f"{name}.{suffix}"

    def prepare(self) -> None:
        """A folder made here is private, and git ignores it wherever it lies."""
        with writing(self.path), suppress(FileExistsError):
            self.path.mkdir(0o700, parents=True)
            write_file(self.path / ".gitignore", "*\n")

    def names(self) -> list[str]:
        return sorted(path.stem for path in self.path.glob("*.identity"))

    def public(self, name: str) -> PublicIdentity:
        return PublicIdentity(read_lockbox(self._existing(name), "identity").label)

    def load(self, name: str, passphrase: str) -> Identity:
        return Identity(name, read_secret(self._existing(name), "identity", passphrase))

    def create(self, name: str, passphrase: str) -> Identity:
        path = self.file(name)
        self.prepare()
        return self._write(path, Identity(name), passphrase, replace=False)

    def change_passphrase(self, identity: Identity, passphrase: str) -> None:
        self._write(self.file(identity.name), identity, passphrase, replace=True)

    def rotate(self, old: Identity, passphrase: str) -> Identity:
        """A new key under the same name. The old one is kept beside it as `.retired`."""
        retired = self.file(old.name, f"{old.public.fingerprint[:9]}.retired")
        if not retired.exists():
            self._write(retired, old, passphrase, replace=False)
        return self._write(self.file(old.name), Identity(old.name), passphrase, replace=True)

    def _existing(self, name: str) -> Path:
        if not (path := self.file(name)).exists():
            raise KeyFileError(f"no identity {name!r} in {self.path}; run `fedga keys new {name}`")
        return path

    @staticmethod
    def _write(path: Path, identity: Identity, passphrase: str, replace: bool) -> Identity:
        label = identity.public.text
        write_secret(path, "identity", identity.secret(), passphrase, label=label, replace=replace)
        return identity
