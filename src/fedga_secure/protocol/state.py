"""All that the server must remember to go on after a restart. None of it is secret."""

import secrets
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import Field

from fedga_secure.evolution.planner import Memory
from fedga_secure.protocol.messages import Shape
from fedga_secure.records import Record
from fedga_secure.schemes.server_key import KeyInfo
from fedga_secure.schemes.wire import EncryptedModel
from fedga_secure.storage import Blob

Role = Literal["candidates", "ancestors", "best", "pooled"]


class Progress(Record):
    run: str = Field(default_factory=lambda: secrets.token_hex(16))
    terms: dict[str, Any]
    starts: int = 0
    phase: Literal["train", "assess", "finish"] = "train"
    round: int = 0  # the last one planned
    key: KeyInfo | None = None
    model: Shape | None = None
    tally: Shape | None = None
    contributors: int = 0  # to the pooled statistics
    members: dict[str, int] = Field(default_factory=dict)  # who holds the key -> its samples
    memory: Memory = Field(default_factory=Memory)
    stop: str | None = None
    final_picks: dict[str, int] = Field(default_factory=dict)
    final_round: int = 0  # the round that bred the global model
    delivered: list[str] = Field(default_factory=list)
    other_bytes: int = 0  # outside the rounds: set-up and closing


@dataclass
class State:
    progress: Progress
    models: dict[Role, list[EncryptedModel]] = field(default_factory=dict)

    @property
    def blobs(self) -> list[Blob]:
        return [model.blob for models in self.models.values() for model in models]
