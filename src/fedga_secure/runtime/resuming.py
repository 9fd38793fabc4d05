"""Deciding where a party's run begins: afresh, at a checkpoint, or after a finished run.

A closed run is never opened again, and its key is gone. So an extension is a new run, under a new
key, that starts from the released model and goes on counting the rounds. The earlier results are
first copied to a folder of their own, which the extension starts from however often it is resumed.
"""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import ConfigDict, Field

from fedga_secure.errors import ConfigError, CorruptionError, bullets
from fedga_secure.parties.agreement import EXTENDS
from fedga_secure.protocol.server.state import Progress, State
from fedga_secure.records import Record, parse
from fedga_secure.report.record import RECORD, RunRecord
from fedga_secure.report.summary import without_values
from fedga_secure.runtime.folder import (
    EARLIER,
    HISTORY,
    JSON_LIMIT,
    SPELLING,
    SUMMARY,
    OutputFolder,
    RunFolder,
    SiteFolder,
    fresh_path,
)
from fedga_secure.settings.run import Settings, differences
from fedga_secure.storage import flush, read_file, writing

_ENDING = ("rounds", "patience", "target_fitness")
_MAY_CHANGE = (*_ENDING, "deadline", "quorum", "privacy.epsilon", "roster", EXTENDS)


class AlreadyFinishedError(ConfigError):
    """A run was to be resumed, and has nothing left to do."""


class _Ending(Record):
    """What is needed of a run's summary, or a site's."""

    model_config = ConfigDict(extra="ignore")

    settings: dict[str, Any]
    rounds: int
    final_round: int = 0
    finished: bool = True
    # A site knows none of these.
    empty_rounds: list[int] | None = None
    samples: dict[str, int | None] = Field(default_factory=dict)
    excluded: list[str] = Field(default_factory=list)
    other_bytes: int = 0

    @property
    def trained(self) -> int:
        if self.empty_rounds is None:
            return self.final_round
        return self.rounds - len(self.empty_rounds)

    def falls_short_of(self, settings: Settings) -> bool:
        is_changed = any(self.settings.get(name) != getattr(settings, name) for name in _ENDING)
        is_stated = "rounds" in settings.model_fields_set
        return self.finished and is_changed and is_stated and settings.rounds > self.trained


@dataclass(frozen=True)
class Extension:
    """The finished run that this one extends."""

    folder: Path  # the copy of its results
    run: str
    ending: _Ending

    @property
    def note(self) -> str:
        """What the user is told."""
        rounds, name = self.ending.rounds, self.folder.name
        return f"This extends a finished run after round {rounds}; its results are kept in {name}."

    def state(self, settings: Settings) -> State:
        """Return the server's state before the extension is founded."""
        ending = self.ending
        progress = Progress.going_on(
            settings,
            round=ending.rounds,
            trained=ending.trained,
            bred_in=ending.final_round,
            excluded=ending.excluded,
            other_bytes=ending.other_bytes,
        )
        return State(progress)

    def check_sites(self, samples: Mapping[str, int]) -> None:
        """Refuse data that is split anew: it would be tested on rows that the model trained on."""
        before = {name: count or samples.get(name) for name, count in self.ending.samples.items()}
        if found := differences(samples, before, "before"):
            raise ConfigError(bullets(_refusal("the same sites and samples"), found, 5))


def check_resumable(out: str | Path | None, resume: bool) -> None:
    """Refuse to resume without a folder to resume from."""
    if resume and out is None:
        raise ConfigError("resuming needs the run's folder: give --out, or out= in Python")


def output_path(out: str | Path | None, resume: bool, prefix: str = "") -> Path:
    """Return the folder that the user named, or for a new run a fresh one."""
    check_resumable(out, resume)
    return Path(out or fresh_path(prefix))


def can_go_on(out: Path, stop: BaseException) -> bool:
    """Tell whether resuming would help a run that this error has stopped."""
    if isinstance(stop, ConfigError | CorruptionError):
        return False
    return os.path.exists(out / RunFolder.STATE)  # noqa: PTH110 (it never raises)


def at_coordinator(folder: RunFolder, settings: Settings, resume: bool) -> Extension | None:
    """Refuse a folder that the run cannot use. Returns the run that it extends, if any."""
    if folder.is_finished:
        if not resume:
            raise ConfigError(
                f"{folder.path} holds an earlier run, which is finished; choose another folder, or "
                "resume it with more rounds"
            )
        if extension := _begin(folder, settings):
            return extension
        raise AlreadyFinishedError(
            f"the run in {folder.path} is already finished; more rounds would extend it"
        )
    if folder.is_begun and not resume:
        raise ConfigError(
            f"{folder.path} holds an earlier run; choose another folder, or resume it"
        )
    folder.check_nothing_is_lost()
    if folder.has_checkpoint:
        return _latest(folder)
    # A run that was killed while its sites were joining has nothing to lose, and begins again.
    if resume and (folder.has(HISTORY) or not folder.is_begun):
        raise ConfigError(
            f"{folder.path} has no checkpoint, so there is nothing to resume. Check the folder's "
            "name; or leave out --resume, to begin a new run in an empty folder"
        )
    return None


def at_site(folder: SiteFolder, settings: Settings, resume: bool) -> Extension | None:
    """Return the run that a site extends, if any. Its results may then be replaced."""
    extension = None
    if resume and folder.has(SUMMARY):
        extension = _begin(folder, settings)
    if resume and folder.receipt:
        extension = extension or _latest(folder)
    if extension:
        folder.take_over(extension.run)
    return extension


def _begin(folder: OutputFolder, settings: Settings) -> Extension | None:
    path = folder.path
    if not (ending := _ending(path)).falls_short_of(settings):
        return None
    if not folder.has(RECORD):
        raise ConfigError(f"{path} has no {RECORD}; start a new run from it with --start-from")
    theirs = {name: value for name, value in ending.settings.items() if name not in _MAY_CHANGE}
    terms, defaults = without_values(settings.terms()), type(settings)().terms()
    ours = {
        name: value
        for name, value in terms.items()
        # A setting that an earlier release did not have stands at its default.
        if name not in _MAY_CHANGE and (name in theirs or value != defaults.get(name))
    }
    if found := differences(ours, theirs, f"in {path}"):
        raise ConfigError(bullets(_refusal("its own settings, and more rounds"), found))
    if not (kept := path / EARLIER.format(ending.rounds)).exists():
        _copy(path, [*folder.results(), HISTORY, SPELLING], kept)
    return _read(kept)


def _refusal(needed: str) -> str:
    return f"a finished run is extended only with {needed} (--start-from allows others)"


def _copy(folder: Path, names: list[str], to: Path) -> None:
    with writing(to), TemporaryDirectory(prefix=".", suffix=".draft", dir=to.parent) as scratch:
        (draft := Path(scratch, to.name)).mkdir()
        for name in names:
            if (folder / name).exists():
                (draft / name).parent.mkdir(exist_ok=True)
                shutil.copy2(folder / name, draft / name)
                flush(draft / name)
        flush(draft)
        draft.rename(to)
        flush(to.parent)


def _latest(folder: OutputFolder) -> Extension | None:
    found = map(_read, folder.path.glob(EARLIER.format("[0-9]*")))
    return max(found, key=lambda each: each.ending.rounds, default=None)


def _read(folder: Path) -> Extension:
    file = folder / RECORD
    record = parse(RunRecord, read_file(file, "the earlier run's record", JSON_LIMIT), str(file))
    return Extension(folder, record.run, _ending(folder))


def _ending(folder: Path) -> _Ending:
    file = folder / SUMMARY
    return parse(_Ending, read_file(file, "the summary", JSON_LIMIT), str(file))
