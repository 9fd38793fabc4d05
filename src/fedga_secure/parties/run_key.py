"""Handing a run's key to the other participants, and keeping it until the run ends."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Literal

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric import mlkem, x25519
from pydantic import Field

from fedga_secure.crypto import streams
from fedga_secure.crypto.lockbox import read_secret, write_secret
from fedga_secure.crypto.secret_key import Key, KeyMaterial
from fedga_secure.errors import RefusedError
from fedga_secure.parties.folder import KeyFolder
from fedga_secure.records import Record, parse

_SUITE = hpke.Suite(hpke.KEM.MLKEM768_X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)


def _context(run: str, recipient: str) -> bytes:
    return f"fedga run key 3\n{run}\n{recipient}".encode()


Stages = tuple[tuple[int, ...], ...]  # an analysis's sums so far


@dataclass(frozen=True)
class RunSecrets:
    """What the sites of a run know and its server does not. One site can deal it to another."""

    key: Key
    capacity: int  # the largest group, which fixes how buffers are cut into digits
    pooled: Stages = ()  # the statistics from before training
    evaluation: Stages = ()
    evaluated: str | None = None  # the digest of the model that `evaluation` is of

    @cached_property
    def pooled_digest(self) -> bytes:
        """Names the statistics, which every later sum is bound to."""
        return digest_of_stages(self.pooled)

    def extends(self, held: "RunSecrets") -> bool:
        """Tell whether this is the same key, with the same sums and then more."""
        return (
            self.key.material == held.key.material
            and self.pooled[: len(held.pooled)] == held.pooled
            and self.evaluation[: len(held.evaluation)] == held.evaluation
            and (self.pooled, self.evaluation) != (held.pooled, held.evaluation)
        )

    def to_bytes(self) -> bytes:
        """Serialise it, to be locked or sealed."""
        stored = _Stored(
            key=self.key.material,
            capacity=self.capacity,
            pooled=self.pooled,
            evaluation=self.evaluation,
            evaluated=self.evaluated,
        )
        return stored.model_dump_json().encode()

    @classmethod
    def from_bytes(cls, data: bytes, what: str) -> "RunSecrets":
        """Read what `to_bytes` gave. `what` names it in an error."""
        stored = parse(_Stored, data, what)
        key = Key(stored.key)
        return cls(key, stored.capacity, stored.pooled, stored.evaluation, stored.evaluated)


def digest_of_stages(stages: Stages) -> bytes:
    """Return a digest of an analysis's sums."""
    return streams.digest(*map(_digest_of_stage, stages))


@lru_cache(maxsize=64)  # a local run's sites all have the same
def _digest_of_stage(sums: tuple[int, ...]) -> bytes:
    return streams.digest(repr(sums))


class _Stored(Record):
    version: Literal[3] = 3
    key: KeyMaterial
    capacity: int = Field(ge=1, le=4096)
    pooled: Stages
    evaluation: Stages
    evaluated: str | None


class Mailbox:
    """An HPKE key for one delivery. It is never stored, so a recording cannot be opened later."""

    def __init__(self) -> None:
        lattice, curve = mlkem.MLKEM768PrivateKey.generate(), x25519.X25519PrivateKey.generate()
        self._key = hpke.MLKEM768X25519PrivateKey(lattice, curve)
        self.address = (
            lattice.public_key().public_bytes_raw() + curve.public_key().public_bytes_raw()
        )

    def open(self, sealed: bytes, run: str, recipient: str) -> RunSecrets:
        """Return the secrets that a dealer sealed to this mailbox, for this run and site."""
        try:
            material = _SUITE.decrypt(sealed, self._key, _context(run, recipient))
        except (InvalidTag, ValueError):
            raise RefusedError("the run key was not sealed to this participant and run") from None
        return RunSecrets.from_bytes(material, "the run key")


def wrap(secrets: RunSecrets, address: bytes, run: str, recipient: str) -> bytes:
    """Seal a run's secrets to the mailbox at `address`, so that only its owner can open them."""
    try:
        public = hpke.MLKEM768X25519PublicKey(
            mlkem.MLKEM768PublicKey.from_public_bytes(address[:-32]),
            x25519.X25519PublicKey.from_public_bytes(address[-32:]),
        )
        return _SUITE.encrypt(secrets.to_bytes(), public, _context(run, recipient))
    except ValueError:
        raise RefusedError(f"{recipient!r} sent an invalid HPKE key") from None


class Vault:
    """Holds a run's secrets, on disk too if given a folder, so that a restart can go on."""

    def __init__(
        self, folder: KeyFolder | None = None, owner: str = "", passphrase: str = ""
    ) -> None:
        self._folder, self._owner, self._passphrase = folder, owner, passphrase
        self._runs: dict[str, RunSecrets] = {}

    def _path(self, run: str) -> Path | None:
        return self._folder.file(self._owner, f"{run}.runkey") if self._folder else None

    def get(self, run: str) -> RunSecrets | None:
        """Return a run's secrets, from memory or disk, or None if the site has none."""
        if run not in self._runs and (path := self._path(run)) and path.exists():
            data = read_secret(path, "run key", self._passphrase)
            self._runs[run] = RunSecrets.from_bytes(data, str(path))
        return self._runs.get(run)

    def put(self, run: str, secrets: RunSecrets) -> None:
        """Store a run's secrets. What is held already is only ever added to."""
        if (held := self.get(run)) and not secrets.extends(held):
            return
        if self._folder and (path := self._path(run)):
            self._folder.prepare()
            write_secret(path, "run key", secrets.to_bytes(), self._passphrase, replace=True)
        self._runs[run] = secrets

    def forget(self, run: str) -> None:
        """Delete a run's secrets, from memory and disk."""
        self._runs.pop(run, None)
        if path := self._path(run):
            path.unlink(missing_ok=True)
