"""The checkpoints of releases 0.1 (version 1) and 0.2 (version 2), as the server reads them."""

import json
from collections.abc import Callable
from typing import Any, Literal

from pydantic import BaseModel

from fedga_secure.config.file import without_labels
from fedga_secure.errors import ConfigError, CorruptionError
from fedga_secure.evolution.loss_tracker import TOLERANCE
from fedga_secure.protocol.server.state import Progress, State
from fedga_secure.records import Record, parse
from fedga_secure.settings.run import Settings
from fedga_secure.storage import Blob

# Their defaults changed after version 1, and the run goes on under the new ones.
_RETUNED = ("training.", "evolution.", "model.", "columns.", "data.")


class Inherited(Record):
    """Tells the sites which run's model the invitation carries."""

    run: str
    family: dict[str, Any] | None = None  # its pedigree, from version 2 on


class _Guard(BaseModel):
    best_round: int
    above_best: float
    is_blind: bool = False


class _Watch(BaseModel):
    excluded: dict[str, str] = {}


class _Memory(BaseModel):
    guard: _Guard
    trained: int | None = None
    watch: _Watch = _Watch()


class _Progress(BaseModel):
    run: str
    terms: dict[str, Any]
    phase: Literal["train", "assess", "evaluate", "finish", "retired"]
    round: int
    memory: _Memory
    stop: str | None
    other_bytes: int
    families: dict[str, dict[str, Any]] = {}


class _Checkpoint(Record):
    version: Literal[1, 2]
    progress: _Progress
    models: dict[str, list[tuple[str, str]]]


def version_of(data: bytes) -> int | None:
    """Return the version of an earlier release's checkpoint, or None for anything else."""
    starts = {version: b'{"version":%d,"progress":{"run":' % version for version in (1, 2)}
    return next((version for version, start in starts.items() if data.startswith(start)), None)


def going_on(
    data: bytes, what: str, settings: Settings, stored: Callable[[str, str], Blob]
) -> State:
    """Return the state of a new run that goes on from this checkpoint. `stored` finds its files."""
    checkpoint = parse(_Checkpoint, data, what)
    old, guard = checkpoint.progress, checkpoint.progress.memory.guard
    if old.phase == "retired":
        raise CorruptionError("this run's key was retired after a failed check, so it cannot go on")
    has_chosen = old.phase in ("evaluate", "finish")
    has_strayed = guard.above_best > TOLERANCE and not guard.is_blind
    role = "best" if has_chosen or has_strayed else "candidates"

    progress = Progress.going_on(
        settings,
        round=old.round,
        trained=old.round if old.memory.trained is None else old.memory.trained,
        bred_in=old.round,
        excluded=old.memory.watch.excluded,
        other_bytes=old.other_bytes,
    )
    progress.terms = _terms(checkpoint, settings)
    progress.phase, progress.stop = "train" if old.phase == "train" else "assess", old.stop
    progress.inherited = Inherited(run=old.run, family=old.families.get(role)).model_dump_json()
    return State(progress, inherited=stored(*checkpoint.models[role][0]))


def inherited_run(data: bytes) -> str | None:
    """Return the earlier release's run that a checkpoint of any version is of, or goes on from."""
    try:
        progress = json.loads(data)["progress"]
        if version_of(data):
            return str(progress["run"])
        return json.loads(progress["inherited"])["run"] if progress["inherited"] else None
    except (ValueError, KeyError, TypeError):  # reading the checkpoint says what is wrong
        return None


def _terms(checkpoint: _Checkpoint, settings: Settings) -> dict[str, Any]:
    """The old run's, with today's for settings that are new or were left to a retuned default."""
    old, terms, defaults = checkpoint.progress.terms, settings.terms(), type(settings)().terms()
    if checkpoint.version == 2:
        return {name: defaults[name] for name in terms.keys() & defaults.keys()} | old
    if settings.privacy:
        raise ConfigError("the run was begun without differential privacy; start afresh")
    old = without_labels(old)

    def is_kept(name: str) -> bool:
        return name in old and not (name.startswith(_RETUNED) and terms[name] == defaults.get(name))

    return {name: old[name] if is_kept(name) else terms[name] for name in terms}
