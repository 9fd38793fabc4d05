"""Version 1 of the server's checkpoint.

Its models have no pedigree, so no site could check them. The run is therefore founded again, with a
new key. The dealer opens one old model with the old key, and it becomes the initial model.
"""

from collections.abc import Callable
from typing import Any, Literal

from pydantic import BaseModel

from fedga_secure.config.file import without_labels
from fedga_secure.evolution.guard import TOLERANCE, Guard
from fedga_secure.evolution.steps import Memory
from fedga_secure.migrate.models import OldModel
from fedga_secure.protocol.server.state import Progress, State
from fedga_secure.records import Record, parse
from fedga_secure.settings.run import Settings
from fedga_secure.storage import Blob

# Their defaults have changed, and the run goes on under the new ones.
_RETUNED = ("training.", "evolution.", "model.", "columns.", "data.")


class _Guard(BaseModel):
    best_round: int
    above_best: float


class _Memory(BaseModel):
    guard: _Guard


class _Progress(BaseModel):
    run: str
    terms: dict[str, Any]
    phase: Literal["train", "assess", "finish"]
    round: int
    memory: _Memory
    stop: str | None
    other_bytes: int


class _Checkpoint(Record):
    version: Literal[1]
    progress: _Progress
    models: dict[str, list[tuple[str, str]]]


def is_old(data: bytes) -> bool:
    return data.startswith(b'{"version":1,"progress":{"run":')


def migrate(data: bytes, what: str, stored: Callable[[str, str], Blob]) -> State:
    checkpoint = parse(_Checkpoint, data, what)
    old, guard = checkpoint.progress, checkpoint.progress.memory.guard
    role = "best" if old.phase == "finish" or guard.above_best > TOLERANCE else "candidates"
    best = Guard(best_round=old.round, trained_at_best=old.round)
    progress = Progress(
        old_run=old.run,
        terms=without_labels(old.terms),
        phase="train" if old.phase == "train" else "assess",
        round=old.round,
        memory=Memory(trained=old.round, bred_in=old.round, guard=best),
        stop=old.stop,
        other_bytes=old.other_bytes,
    )
    return State(progress, {"inherited": [OldModel(stored(*checkpoint.models[role][0]))]})


def carry_over(progress: Progress, settings: Settings) -> None:
    """Take today's terms for settings that are new, or left to a default that was retuned."""
    old, terms, defaults = progress.terms, settings.terms(), type(settings)().terms()

    def is_inherited(name: str) -> bool:
        return name in old and not (name.startswith(_RETUNED) and terms[name] == defaults.get(name))

    progress.terms = {name: old[name] if is_inherited(name) else terms[name] for name in terms}
