"""Extending a finished run by more rounds.

Its key is gone, and a closed run is never opened again. So the extension is a new run, under a new
key, that starts from the released model and goes on counting the rounds. The earlier results are
first copied to a folder of their own, which is what the extension starts from, however often it
is resumed.
"""

import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import ConfigDict, Field

from fedga_secure.data import remembered
from fedga_secure.errors import ConfigError, bullets
from fedga_secure.evolution.steps import Memory
from fedga_secure.evolution.watch import Watch
from fedga_secure.parties.agreement import EXTENDS
from fedga_secure.protocol.server.state import Progress, State
from fedga_secure.records import Record, parse
from fedga_secure.report.record import RECORD, RunRecord
from fedga_secure.report.summary import without_values
from fedga_secure.runtime.folder import EARLIER, HISTORY, RESULTS, SUMMARY, RunFolder
from fedga_secure.settings.run import Settings, differences
from fedga_secure.storage import flush, read_file, writing

_ENDING = ("rounds", "patience", "target_fitness")
_MAY_CHANGE = (*_ENDING, "deadline", "quorum", "privacy.epsilon", "roster", EXTENDS)
_LIMIT = 256 << 20


class _Ending(Record):
    """Of a run's summary, or a site's."""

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
class Earlier:
    folder: Path
    run: str
    ending: _Ending

    @property
    def note(self) -> str:
        rounds, name = self.ending.rounds, self.folder.name
        return f"This extends a finished run after round {rounds}; its results are kept in {name}."

    def state(self, settings: Settings) -> State:
        """The server's, before the extension is founded."""
        ending = self.ending
        watch = Watch(excluded=dict.fromkeys(ending.excluded, "excluded: before the extension"))
        memory = Memory(trained=ending.trained, bred_in=ending.final_round, watch=watch)
        carried = {"round": ending.rounds, "other_bytes": ending.other_bytes}
        return State(Progress(terms=settings.terms(), memory=memory).model_copy(update=carried))

    def check_sites(self, samples: Mapping[str, int]) -> None:
        """Data that is split anew would be tested on rows that the model has trained on."""
        before = {name: count or samples.get(name) for name, count in self.ending.samples.items()}
        if found := differences(samples, before, "before"):
            raise ConfigError(bullets(_refusal("the same sites and samples"), found, 5))


def of_run(folder: RunFolder, settings: Settings) -> Earlier | None:
    """The run that resuming with these settings extends, if any."""
    if folder.finished:
        return _begin(folder.path, settings)
    return _latest(folder.path) if folder.has_checkpoint else None


def of_site(path: Path, settings: Settings, is_open: bool, also: Iterable[str]) -> Earlier | None:
    """Likewise for a site, whose results stay `is_open` until the server closes their run."""
    begun = _begin(path, settings, also) if (path / SUMMARY).exists() else None
    return begun or (_latest(path) if is_open else None)


def _begin(path: Path, settings: Settings, also: Iterable[str] = ()) -> Earlier | None:
    if not (ending := _ending(path)).falls_short_of(settings):
        return None
    if not (path / RECORD).exists():
        raise ConfigError(f"{path} has no {RECORD}; start a new run from it with --start-from")
    ours, theirs = (
        {name: value for name, value in terms.items() if name not in _MAY_CHANGE}
        for terms in (without_values(settings.terms()), ending.settings)
    )
    if found := differences(ours, theirs, f"in {path}"):
        raise ConfigError(bullets(_refusal("its own settings, and more rounds"), found))
    if not (kept := path / EARLIER.format(ending.rounds)).exists():
        _copy([path / name for name in (*RESULTS, HISTORY, remembered.FILE, *also)], kept)
    return _read(kept)


def _refusal(needed: str) -> str:
    return f"a finished run is extended only with {needed} (--start-from allows others)"


def _copy(files: list[Path], to: Path) -> None:
    with writing(to), TemporaryDirectory(prefix=".", suffix=".draft", dir=to.parent) as scratch:
        (draft := Path(scratch, to.name)).mkdir()
        for file in filter(Path.exists, files):
            flush(Path(shutil.copy2(file, draft)))
        flush(draft)
        draft.rename(to)
        flush(to.parent)


def _latest(path: Path) -> Earlier | None:
    found = map(_read, path.glob(EARLIER.format("[0-9]*")))
    return max(found, key=lambda each: each.ending.rounds, default=None)


def _read(folder: Path) -> Earlier:
    file = folder / RECORD
    record = parse(RunRecord, read_file(file, "the earlier run's record", _LIMIT), str(file))
    return Earlier(folder, record.run, _ending(folder))


def _ending(folder: Path) -> _Ending:
    return parse(_Ending, read_file(folder / SUMMARY, "the summary", _LIMIT), str(folder / SUMMARY))
