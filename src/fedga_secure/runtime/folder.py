"""A run's output folder: its history, and a checkpoint that survives a crash at any moment."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout

from fedga_secure.errors import ConfigError, FormatError
from fedga_secure.protocol.records import RoundRecord
from fedga_secure.protocol.state import Progress, Role, State
from fedga_secure.records import Record, parse
from fedga_secure.report.pages import run_page
from fedga_secure.report.summary import Summary
from fedga_secure.schemes.wire import EncryptedModel
from fedga_secure.storage import Blob, BlobWriter, flush, read_file, sweep, write_file, writing

_RESULTS = ("history.jsonl", "model.safetensors", "summary.json", "report.html", "checkpoint")


class Checkpoint(Record):
    version: Literal[1] = 1
    progress: Progress
    models: dict[Role, list[tuple[str, str]]]  # file name and digest


def fresh_path(prefix: str = "") -> Path:
    stamp = prefix + datetime.now().strftime("%Y%m%d-%H%M%S")
    paths = (Path("runs", stamp + (f"-{n}" if n > 1 else "")) for n in count(1))
    return next(path for path in paths if not path.exists())


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.spool = path, path / "checkpoint"
        self._history, self._state = path / "history.jsonl", self.spool / "state.json"

    @property
    def finished(self) -> bool:
        return (self.path / "summary.json").exists() and not self._state.exists()

    def check_usable(self, resume: bool) -> None:
        if self.finished or not (resume or self._is_new()):
            fix = "" if self.finished else ", or resume it"
            raise ConfigError(f"{self.path} holds an earlier run; choose another folder{fix}")
        if not self._is_new() and not self.spool.is_dir():
            raise ConfigError(f"{self.path} holds an earlier run, and no checkpoint to resume from")

    def _is_new(self) -> bool:
        return not any((self.path / name).exists() for name in _RESULTS)

    @contextmanager
    def open(self, resume: bool) -> Iterator[State | None]:
        """Claim the folder, and yield the state to resume from if there is one."""
        self.check_usable(resume)
        with writing(self.path):
            self.spool.mkdir(parents=True, exist_ok=True)
            try:
                lock = FileLock(self.spool / "lock").acquire(timeout=0)
            except Timeout:
                raise ConfigError(f"another process is running in {self.path}") from None
        try:
            with lock:
                yield self._load() if self._state.exists() else None
        finally:
            if not self._state.exists():
                shutil.rmtree(self.spool, ignore_errors=True)

    def _load(self) -> State:
        data = read_file(self._state, "the checkpoint", 256 << 20)
        checkpoint = parse(Checkpoint, data, f"the checkpoint {self._state}")

        def model(name: str, digest: str) -> EncryptedModel:
            path = self.spool / Path(name).name
            if not path.is_file() or (blob := Blob(path)).digest != digest:
                raise FormatError(f"the checkpoint is damaged: {path} is missing or altered")
            return EncryptedModel(blob)

        models = {
            role: [model(*each) for each in files] for role, files in checkpoint.models.items()
        }
        # A line is written before its checkpoint, so the history can be ahead but never behind.
        lines = self._lines()[: checkpoint.progress.round]
        if len(lines) < checkpoint.progress.round:
            raise FormatError(f"{self._history} lacks rounds that the checkpoint has")
        with writing(self._history), self._history.open("ab") as file:
            file.truncate(sum(map(len, lines)))
        return State(checkpoint.progress, models)

    def _lines(self) -> list[bytes]:
        return self._history.read_bytes().splitlines(True) if self._history.exists() else []

    def history(self) -> list[RoundRecord]:
        return [parse(RoundRecord, line, str(self._history)) for line in self._lines()]

    def save(self, state: State, record: RoundRecord | None) -> None:
        files: dict[Role, list[tuple[str, str]]] = {}
        with writing(self.path):
            if record:
                with self._history.open("ab") as file:
                    file.write(record.model_dump_json().encode() + b"\n")
                flush(self._history)
            for role, models in state.models.items():
                files[role] = [(self._store(model.blob), model.blob.digest) for model in models]
            write_file(
                self._state, Checkpoint(progress=state.progress, models=files).model_dump_json()
            )
            sweep(self.spool, keep=state.blobs)

    def _store(self, blob: Blob) -> str:
        if not isinstance(blob.source, Path):
            writer = BlobWriter(self.spool)
            writer.write(blob.read())
            blob.source = writer.finish().source
        assert isinstance(blob.source, Path)
        flush(blob.source)
        return blob.source.name

    def publish(self, summary: Summary, history: list[RoundRecord]) -> None:
        write_file(self.path / "report.html", run_page(summary, history))
        write_file(self.path / "summary.json", summary.model_dump_json(indent=2))

    def finish(self) -> None:
        self._state.unlink(missing_ok=True)
