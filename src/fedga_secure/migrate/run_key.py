"""Version 1 of a stored run key, with the statistics that its run pooled in one stage."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fedga_secure.crypto.lockbox import read_secret, write_secret
from fedga_secure.crypto.secret_key import Key, KeyMaterial
from fedga_secure.errors import FormatError, KeyFileError
from fedga_secure.parties.folder import KeyFolder
from fedga_secure.records import Record, parse


class _Stored(Record):
    version: Literal[1]
    key: KeyMaterial
    pooled: tuple[int, ...]


@dataclass(frozen=True)
class OldSecrets:
    """They are needed until the run that carries on has ended. Then `path` can be deleted."""

    path: Path
    key: Key
    pooled: tuple[int, ...]


def read(path: Path, passphrase: str, relock: str | None = None) -> OldSecrets:
    data = read_secret(path, "run key", passphrase)
    stored = parse(_Stored, data, str(path))
    if relock:
        write_secret(path, "run key", data, relock, replace=True)
    return OldSecrets(path, Key(stored.key), stored.pooled)


def find(folder: KeyFolder, owner: str, passphrase: str) -> OldSecrets | None:
    """The one that a site holds. Only its operator's --resume may call this, never a server."""
    found = []
    for path in sorted(folder.path.glob(f"{owner}.{'?' * 32}.runkey")):
        try:
            found.append(read(path, passphrase))
        except (FormatError, KeyFileError):  # of a later version, or of an earlier identity
            continue
    if len(found) > 1:
        names = ", ".join(each.path.name for each in found)
        raise KeyFileError(f"{folder.path} holds keys of several old runs; keep one of {names}")
    return found[0] if found else None
