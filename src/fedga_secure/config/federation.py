"""Who takes part, and where they meet."""

import re
from pathlib import Path
from typing import Self

from pydantic import Field, field_validator, model_validator

from fedga_secure.records import Section
from fedga_secure.settings.run import Name


class RosterSection(Section):
    """`[roster]`: the public identities of the server and of each site."""

    server: str | None = None
    participants: dict[Name, str] = Field(default_factory=dict)
    revoked: dict[str, Name] = Field(default_factory=dict)  # key -> whose it was

    @model_validator(mode="after")
    def _keys_are_distinct(self) -> Self:
        keys = [*self.participants.values(), *filter(None, [self.server])]
        if barred := [self.revoked[key] for key in keys if key in self.revoked]:
            raise ValueError(f"the key of {barred[0]!r} was revoked and cannot be used again")
        if len(set(keys)) < len(keys):
            raise ValueError("two parties in the roster have the same key")
        return self


class Network(Section):
    """`[network]`: where sites reach the server."""

    address: str | None = None
    certificate: Path | None = None  # whom sites trust; left out, the public authorities

    @field_validator("address")
    @classmethod
    def _host_and_port(cls, address: str | None) -> str | None:
        match = re.fullmatch(r"(?:[\w.-]+|\[[\da-fA-F:]+\]):(\d{1,5})", address or "")
        if address is not None and not (match and 0 < int(match[1]) < 65536):
            raise ValueError(f"should be host:port (got {address!r})")
        return address
