"""What a scheme must provide. Values are fractions of its whole range, with a row for each gene."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from importlib import import_module
from typing import Any, ClassVar, NamedTuple, Self, get_args

from numpy.typing import NDArray

from fedga_secure.arrays import Floats, Integers
from fedga_secure.crypto.checks import Checks
from fedga_secure.errors import ConfigError, require
from fedga_secure.settings.run import SchemeName
from fedga_secure.storage import Blob, Buffer

SCHEMES: tuple[SchemeName, ...] = get_args(SchemeName)
Ciphers = NDArray[Any]  # genes that numpy can add, and multiply by integers


class Coding(NamedTuple):
    """How a gene's values are written."""

    length: int  # values in a gene
    width: int  # bytes of each that must survive
    exact: bool  # they are digits


@dataclass(frozen=True)
class Placement:
    """An upload's place in a sum. It must never be used twice."""

    context: bytes  # names the sum
    position: int = 0
    last: bool = True
    share: float = 1.0
    masks: tuple[tuple[bytes, int], ...] = ()  # a stream's key, and 1 to add or -1 to subtract it
    self_mask: bytes | None = None  # the key of one more stream, which cancels with nothing


class Term(NamedTuple):
    """Some genes of one sum, as they enter a combination."""

    context: bytes
    genes: range
    weights: Integers  # (genes or 1, 1)
    share: float = 1.0  # of a whole model, that its uploads add up to
    folded: bool = False  # the genes, at most 127 with weights of ±1, are added up into one

    def applied(self, rows: NDArray[Any]) -> NDArray[Any]:
        """Return what these rows, one for each gene, add to the combination."""
        weighted: NDArray[Any] = rows * self.weights
        return weighted.sum(0, keepdims=True) if self.folded else weighted


class Engine(ABC):
    """Holds one key. Without `secret` it can compute on ciphertexts, but not make or open them."""

    # Rough times per value, which decide when worker processes pay off.
    encrypting_seconds: ClassVar[float] = 0.0
    mixing_seconds: ClassVar[float] = 0.0
    approximate: ClassVar[bool] = False  # decryption error depends on the key
    factor_type: ClassVar[Any]  # of the integers that ciphers are multiplied by

    def __init__(self, public: bytes, secret: bytes | None = None) -> None:
        self.public, self.secret = public, secret

    @cached_property
    def checks(self) -> Checks:
        """The secret check values of this key."""
        assert self.secret is not None
        return Checks(self.secret)

    @classmethod
    @abstractmethod
    def generate(cls) -> Self:
        """Return an engine with a fresh key."""

    @staticmethod
    @abstractmethod
    def size(coding: Coding) -> int:
        """Return a gene's exact length in bytes."""

    @staticmethod
    @abstractmethod
    def step(width: int) -> float:
        """Return the grid that a value of `width` bytes is rounded to."""

    @abstractmethod
    def encrypt(self, rows: Floats, genes: range, placement: Placement) -> Ciphers:
        """Encrypt a row for each gene, under the placement's pairwise masks."""

    @abstractmethod
    def decrypt(self, ciphers: Ciphers, length: int, terms: Iterable[Term]) -> Floats:
        """Return `length` values of each gene, of a combination that is made of `terms`."""

    @abstractmethod
    def encode(self, rows: Floats) -> Ciphers:
        """Return the rows as plaintext that can be added to ciphers."""

    @abstractmethod
    def self_mask(self, key: bytes, genes: range, coding: Coding, sign: int) -> Ciphers:
        """Return uniform plaintext to add to ciphers. The opposite `sign` takes it off exactly."""

    @abstractmethod
    def load(self, data: Buffer, coding: Coding) -> Ciphers:
        """Read genes from their records. A number out of range raises a FormatError."""

    @abstractmethod
    def dump(self, ciphers: Ciphers, coding: Coding) -> bytes:
        """Return the genes' records."""

    def validate(self, genes: Blob, coding: Coding) -> None:
        """Raise a FormatError if `load` would."""
        self.load(genes.read(), coding)

    def __reduce__(self) -> tuple[Any, ...]:
        return _in_worker, (type(self), self.public, self.secret)


@lru_cache(maxsize=2)
def _in_worker(kind: type[Engine], *key: Any) -> Engine:
    """A worker sets a key up once, not for every batch."""
    return kind(*key)


def engine_class(scheme: str) -> type[Engine]:
    """Return the engine of the scheme with this name, if its packages are installed."""
    if scheme not in SCHEMES:
        raise ConfigError(f"unknown scheme {scheme!r}; choose from {', '.join(SCHEMES)}")
    if scheme == "paillier":
        require("phe", "paillier", "Paillier")
        require("gmpy2", "paillier", "Paillier")
    found: type[Engine] = getattr(import_module(f"{__package__}.{scheme}"), scheme.title())
    return found
