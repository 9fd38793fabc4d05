"""Who may take part: public identities, agreed out of band and kept in a TOML file."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit

from fedga_secure.config.federation import RosterSection
from fedga_secure.config.file import read_toml
from fedga_secure.errors import ConfigError, KeyFileError, RefusedError
from fedga_secure.parties.identity import PublicIdentity
from fedga_secure.storage import read_file, write_file


@dataclass(frozen=True)
class Roster:
    """Who takes part in a federation, and whose keys have been revoked."""

    server: PublicIdentity
    participants: Mapping[str, PublicIdentity]
    revoked: frozenset[str] = frozenset()  # names

    @classmethod
    def from_section(cls, section: RosterSection) -> "Roster":
        """Read a config's `[roster]`, which must name a server."""
        if not section.server:
            raise ConfigError("the roster has no server; add one with `fedga keys add --server`")
        members = {name: PublicIdentity(text) for name, text in section.participants.items()}
        return cls(PublicIdentity(section.server), members, frozenset(section.revoked.values()))

    def member(self, name: str) -> PublicIdentity:
        """Return a site's identity, or refuse a name that is unknown or revoked."""
        if name not in self.participants:
            status = "has been revoked" if name in self.revoked else "is not in the roster"
            raise RefusedError(f"{name!r:.70} {status}")
        return self.participants[name]


def read_exported(path: Path) -> tuple[str, PublicIdentity]:
    """A line as `fedga keys export` prints it: the key, then the name."""
    words = read_file(path, "the exported identity").decode("utf-8-sig", "replace").split()
    if len(words) != 2:
        raise KeyFileError(f"{path} is not what `fedga keys export` prints")
    return words[1], PublicIdentity(words[0])


@contextmanager
def _editing(path: Path) -> Iterator[Any]:
    """The file's roster table. Comments and other settings are kept."""
    document = read_toml(path) if path.exists() else tomlkit.document()
    table = document.setdefault("roster", tomlkit.table())
    RosterSection(**table.unwrap())
    yield table
    RosterSection(**table.unwrap())
    write_file(path, tomlkit.dumps(document))


def add(path: Path, name: str, identity: PublicIdentity, *, server: bool = False) -> None:
    """Write an identity into the roster of the config file at `path`."""
    with _editing(path) as roster:
        table, key = (roster, "server") if server else (roster.setdefault("participants", {}), name)
        if table.get(key, identity.text) != identity.text:
            raise ConfigError(f"{key!r} is in the roster with another key; revoke that one first")
        table[key] = identity.text


def revoke(path: Path, name: str) -> PublicIdentity:
    """Remove a participant, or else the `server`, and bar its key from coming back."""
    with _editing(path) as roster:
        table = roster.get("participants", {})
        if name == "server" and name not in table:
            table = roster
        if name not in table:
            raise ConfigError(f"{name!r} is not in the roster of {path}")
        text = str(table.pop(name))
        roster.setdefault("revoked", {})[text] = name
    return PublicIdentity(text)
