"""A run's output folder: its history, and a checkpoint that survives a crash at any moment.

It may lie among the user's own files. Only what a run made is ever replaced or deleted.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout

from fedga_secure.crypto.wire import EncryptedModel
from fedga_secure.disclosure import spending
from fedga_secure.errors import ConfigError, FormatError
from fedga_secure.migrate import checkpoint as legacy
from fedga_secure.protocol.records import RoundRecord
from fedga_secure.protocol.server.run import Server
from fedga_secure.protocol.server.state import Progress, Role, State
from fedga_secure.records import Record, parse
from fedga_secure.report.pages import run_page
from fedga_secure.report.record import RECORD, SERVER, RunRecord, Sending, fingerprints, model_hash
from fedga_secure.report.summary import Summary, Tested
from fedga_secure.storage import Blob, BlobWriter, flush, read_file, sweep, write_file, writing

HISTORY, SUMMARY, _PAGE = "history.jsonl", "summary.json", "report.html"
EARLIER = "after-round-{}"  # a copy of the results, made when a finished run is extended
LOCAL = "local.safetensors"  # a local run's sites' local parameters
RESULTS = (
    *("model.safetensors", LOCAL, "preprocessing.json", "adapter_config.json"),
    *("adapter_model.safetensors", SUMMARY, _PAGE, RECORD, spending.FILE),
)
_LIMIT = 256 << 20
_OURS, _PUBLISHING = "made-by-fedga", "publishing"  # empty files in the checkpoint
_KEPT = ("state.json", "token", "config.json", "lock", "*.local", ".*.draft", _PUBLISHING, _OURS)


class Checkpoint(Record):
    version: Literal[2] = 2
    progress: Progress
    models: dict[Role, list[tuple[str, str]]]  # file name and digest


def fresh_path(prefix: str = "") -> Path:
    stamp = prefix + datetime.now().strftime("%Y%m%d-%H%M%S")
    paths = (Path("runs", stamp + (f"-{n}" if n > 1 else "")) for n in count(1))
    return next(path for path in paths if not path.exists())


def write_reports(folder: Path, summary: Tested, record: RunRecord, page: str) -> None:
    """The summary comes last, since it marks a folder as finished."""
    write_file(folder / RECORD, record.model_dump_json(indent=1, exclude_none=True))
    write_file(folder / _PAGE, page)
    write_file(folder / SUMMARY, summary.model_dump_json(indent=2))


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.spool = path, path / "checkpoint"
        self._history, self._state = path / HISTORY, self.spool / "state.json"
        self._flushed: set[Path] = set()

    @property
    def finished(self) -> bool:
        is_published = (self.path / SUMMARY).exists() and self._history.exists()
        return is_published and not self.has_checkpoint

    @property
    def has_checkpoint(self) -> bool:
        return self._state.exists()

    def check_usable(self, resume: bool) -> None:
        if self.finished:
            raise ConfigError(
                f"{self.path} holds an earlier run, which is finished; choose another folder, or "
                "resume it with more rounds"
            )
        is_begun = self._is_ours()
        if is_begun and not resume:
            raise ConfigError(
                f"{self.path} holds an earlier run; choose another folder, or resume it"
            )
        names = [] if (self.spool / _PUBLISHING).exists() else [*RESULTS]
        if not is_begun:
            kept = self.path.glob(EARLIER.format("[0-9]*"))
            names += [HISTORY, "checkpoint", *(each.name for each in kept)]
        for path in (self.path / name for name in names):
            if path.exists() and (path != self.spool or not path.is_dir() or any(path.iterdir())):
                raise ConfigError(
                    f"{path} is from an earlier run or someone else's, and a run would replace it; "
                    "choose another folder, or move it away"
                )

    def _is_ours(self) -> bool:
        if (self.spool / _OURS).exists():
            return True
        if not self._state.is_file():
            return False
        return legacy.is_old(read_file(self._state, "the checkpoint", _LIMIT))  # which has no mark

    @contextmanager
    def open(self, resume: bool, *, extending: bool = False) -> Iterator[State | None]:
        """Claim the folder, and yield the state to resume from if there is one."""
        if not extending:
            self.check_usable(resume)
        elif self.spool.exists() and any(self.spool.iterdir()) and not self._is_ours():
            raise ConfigError(f"{self.spool} is someone else's; move it away")
        with writing(self.path):
            self.spool.mkdir(parents=True, exist_ok=True)
            if not (self.spool / _OURS).exists():
                (self.spool / _OURS).touch()
            try:
                lock = FileLock(self.spool / "lock").acquire(timeout=0)
            except Timeout:
                raise ConfigError(f"another process is running in {self.path}") from None
        try:
            with lock:
                if extending:  # the results here are copied already
                    write_file(self.spool / _PUBLISHING, "")
                yield self._resume() if self._state.exists() else None
        finally:
            if not self._state.exists():
                self._clear()

    def _clear(self) -> None:
        with suppress(OSError):
            sweep(self.spool)
            for path in (path for pattern in _KEPT for path in self.spool.glob(pattern)):
                path.unlink()
            self.spool.rmdir()

    def read(self) -> State:
        """The checkpoint's state. Changes nothing."""
        data = read_file(self._state, "the checkpoint", _LIMIT)
        what = f"the checkpoint {self._state}"
        if legacy.is_old(data):
            return legacy.migrate(data, what, self._stored)
        checkpoint = parse(Checkpoint, data, what)
        models = {
            role: [EncryptedModel(self._stored(*each)) for each in files]
            for role, files in checkpoint.models.items()
        }
        return State(checkpoint.progress, models)

    def _stored(self, name: str, digest: str) -> Blob:
        path = self.spool / Path(name).name
        if not path.is_file() or (blob := Blob(path)).digest != digest:
            raise FormatError(f"the checkpoint is damaged: {path} is missing or altered")
        return blob

    def _resume(self) -> State:
        state = self.read()
        # A line is written before its checkpoint, so the history can be ahead but never behind.
        lines = self._lines()[: state.progress.round]
        if len(lines) < state.progress.round:
            raise FormatError(f"{self._history} lacks rounds that the checkpoint has")
        with writing(self._history), self._history.open("ab") as file:
            file.truncate(sum(map(len, lines)))
        return state

    def _lines(self) -> list[bytes]:
        return self._history.read_bytes().splitlines(True) if self._history.exists() else []

    def history(self) -> list[RoundRecord]:
        return [parse(RoundRecord, line, str(self._history)) for line in self._lines()]

    def save(self, state: State, record: RoundRecord | None, keep: Iterable[Blob] = ()) -> None:
        """`keep` are other blobs in the spool that are still needed."""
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
            sweep(self.spool, keep=[*state.blobs, *keep])

    def _store(self, blob: Blob) -> str:
        if not isinstance(blob.source, Path):
            writer = BlobWriter(self.spool)
            writer.write(blob.read())
            blob.source = writer.finish().source
        assert isinstance(blob.source, Path)
        if blob.source not in self._flushed:
            flush(blob.source)
            self._flushed.add(blob.source)
        return blob.source.name

    def claim_results(self) -> None:
        """Before the first result is written: from then on, files of those names are ours."""
        self.check_usable(resume=True)
        write_file(self.spool / _PUBLISHING, "")
        with writing(self.path):
            for name in (SUMMARY, _PAGE, RECORD):  # they would describe the model that is replaced
                (self.path / name).unlink(missing_ok=True)

    def publish(
        self,
        server: Server,
        summary: Summary,
        history: list[RoundRecord],
        local_data: Mapping[str, str] | None = None,
    ) -> None:
        """A local run gives the hashes of its data, and a federation's server has none."""
        self.claim_results()
        progress, local = server.state.progress, local_data is not None
        key = progress.key.fingerprint if progress.key else None
        record = RunRecord(
            party="a local run of all parties" if local else SERVER,
            run=progress.run,
            started=self._started(),
            fingerprints=fingerprints(key, None if local else server.agreement.roster),
            settings_digest=server.agreement.digest,
            data=dict(local_data or {}),
            model=model_hash(self.path),
            epsilon_spent=summary.guarantee.sites if summary.guarantee and local else None,
            uploads=[Sending(round=r.round, group=sorted(g)) for r in history for g in r.groups],
        )
        write_file(self._history, "".join(each.model_dump_json() + "\n" for each in history))
        write_reports(self.path, summary, record, run_page(summary, history, record))

    def _started(self) -> datetime:
        """When the folder was first claimed, however often the run was resumed."""
        claimed = (self.spool / _OURS).stat().st_mtime
        return datetime.fromtimestamp(int(claimed), UTC)

    def finish(self) -> None:
        self._state.unlink(missing_ok=True)
