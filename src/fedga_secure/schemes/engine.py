"""What a scheme must provide: a few operations on genes."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import lru_cache
from importlib import import_module
from typing import Any, ClassVar, Generic, Self, TypeVar, get_args

from fedga_secure.errors import ConfigError, require
from fedga_secure.recipe import Floats
from fedga_secure.settings.run import SchemeName
from fedga_secure.storage import Buffer

SCHEMES: tuple[SchemeName, ...] = get_args(SchemeName)
Cipher = TypeVar("Cipher")


class Form(IntEnum):
    UPLOAD = 0  # fresh from a participant
    SUM = 1  # a group's weighted sum, which the server keeps for a round
    CHILD = 2  # a result to send; its weights have used up the room for more mixing


class Engine(ABC, Generic[Cipher]):
    """Holds one key. Without `secret` it can compute on ciphertexts, but not make or open them.

    `wide` picks the range: statistics up to 2^33 instead of weights up to `max_weight`.
    """

    # Rough times per value, which decide when worker processes pay off.
    encrypting_seconds: ClassVar[float] = 0.0
    mixing_seconds: ClassVar[float] = 0.0
    approximate: ClassVar[bool] = False  # decryption error depends on the key

    def __init__(self, max_weight: float, public: bytes, secret: bytes | None = None) -> None:
        self.max_weight, self.public, self.secret = max_weight, public, secret

    @property
    def coarseness(self) -> float:
        """How much larger errors are than at the default range."""
        return max(1, self.max_weight / 64)

    @classmethod
    @abstractmethod
    def generate(cls, max_weight: float) -> Self: ...

    @staticmethod
    @abstractmethod
    def size(count: int, wide: bool, form: Form) -> int:
        """The exact length in bytes of `count` encrypted values."""

    @abstractmethod
    def encrypt(self, genes: Iterator[Floats], wide: bool) -> Iterator[bytes]: ...

    @abstractmethod
    def decrypt(self, records: Iterator[Buffer], wide: bool, form: Form) -> Iterator[Floats]:
        """Each record's values, perhaps with padding after them."""

    @abstractmethod
    def unpack(self, data: Buffer, wide: bool, form: Form) -> Any:
        """Read received bytes as numbers, or raise FormatError if one is out of range."""

    def load(self, data: Buffer, wide: bool, form: Form) -> Cipher:
        cipher: Cipher = self.unpack(data, wide, form)
        return cipher

    @abstractmethod
    def dump(self, cipher: Cipher, wide: bool, form: Form) -> bytes: ...

    @abstractmethod
    def add(self, first: Cipher, others: Iterable[Cipher]) -> Cipher:
        """The sum, taking in one at a time. No operation changes its arguments."""

    @abstractmethod
    def multiply(self, cipher: Cipher, factor: int, wide: bool) -> Cipher: ...

    @abstractmethod
    def shift(self, cipher: Cipher, values: Floats) -> Cipher:
        """Add plaintext values to a weight gene."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _in_worker, (type(self), self.max_weight, self.public, self.secret)


@lru_cache(maxsize=2)
def _in_worker(kind: type[Engine[Any]], *key: Any) -> Engine[Any]:
    """A worker sets a key up once, not for every batch."""
    return kind(*key)


def engine_class(scheme: str) -> type[Engine[Any]]:
    if scheme not in SCHEMES:
        raise ConfigError(f"unknown scheme {scheme!r}; choose from {', '.join(SCHEMES)}")
    if scheme == "paillier":
        require("phe", "paillier", "Paillier")
        require("gmpy2", "paillier", "Paillier")
    found: type[Engine[Any]] = getattr(import_module(f"{__package__}.{scheme}"), scheme.title())
    return found
