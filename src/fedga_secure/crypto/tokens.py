"""Passphrases that no person chose."""

from typing import Self

from fedga_secure.errors import KeyFileError


class Token(str):
    """A passphrase of 256 random bits or more, which nobody can guess and so needs no stretching.

    The lock's type alone sets the cost, and joining a token to other text gives a plain string.
    So no file is a cheaper test of a person's passphrase than any other.
    """

    def __new__(cls, random: bytes) -> Self:
        if len(random) < 32:
            raise KeyFileError("a token has at least 32 random bytes; this one is damaged")
        return super().__new__(cls, random.hex())
