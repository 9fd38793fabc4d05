"""All that the server must remember to go on after a restart. None of it is secret."""

import secrets
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import Field

from fedga_secure.crypto.packing import Packing
from fedga_secure.crypto.server_key import KeyInfo
from fedga_secure.crypto.wire import EncryptedModel
from fedga_secure.evolution.steps import Memory
from fedga_secure.protocol.messages import Shape
from fedga_secure.protocol.pedigree import Family, GroupSum
from fedga_secure.protocol.records import RoundRecord
from fedga_secure.records import Record
from fedga_secure.storage import Blob

Role = Literal["candidates", "ancestors", "best", "evaluation", "inherited"]


class Progress(Record):
    run: str = Field(default_factory=lambda: secrets.token_hex(16))
    old_run: str | None = None  # the version 1 run that this one carries on
    terms: dict[str, Any]
    starts: int = 0
    phase: Literal["train", "assess", "evaluate", "finish", "retired"] = "train"
    round: int = 0  # the last one closed
    open_round: RoundRecord | None = None  # assigned and not yet bred, as if it were to close empty
    key: KeyInfo | None = None
    model: Shape | None = None
    capacity: int = 0
    samples: dict[str, int] = Field(default_factory=dict)  # of all who ever joined
    members: set[str] = Field(default_factory=set)  # who holds the key
    memory: Memory = Field(default_factory=Memory)
    # What the models in each role are.
    families: dict[Literal["candidates", "best"], Family] = Field(default_factory=dict)
    ancestors: list[GroupSum | None] = Field(default_factory=list)
    evaluation: list[GroupSum] = Field(default_factory=list)
    stop: str | None = None
    final_picks: dict[str, int] = Field(default_factory=dict)
    final_round: int = 0  # the round that bred the global model
    final_loss: float | None = None  # of the last candidates' leader
    delivered: set[str] = Field(default_factory=set)
    other_bytes: int = 0  # outside the rounds: set-up and closing

    @property
    def packing(self) -> Packing:
        assert self.model
        return Packing.in_run(self.model.layout, self.capacity)

    @property
    def undelivered(self) -> list[str]:
        return sorted(self.samples.keys() - self.delivered)


@dataclass
class State:
    progress: Progress
    models: dict[Role, list[EncryptedModel]] = field(default_factory=dict)

    @property
    def blobs(self) -> list[Blob]:
        return [model.blob for models in self.models.values() for model in models]

    def keep_as_best(self, candidate: int) -> None:
        self.models["best"] = [self.models["candidates"][candidate]]
        self.progress.families["best"] = self.progress.families["candidates"].only(candidate)
