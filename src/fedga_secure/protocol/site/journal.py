"""What a site must not forget when it restarts. Each line is on disk before it is acted on."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import Field

from fedga_secure.disclosure.spending import Charge
from fedga_secure.protocol.messages import Shape
from fedga_secure.protocol.pedigree import Purpose
from fedga_secure.records import Record, parse
from fedga_secure.storage import flush, writing


class Entry(Record):
    version: Literal[1] = 1
    run: str
    event: Literal["request", "inherit", "key", "upload", "retired", "closed", "spent"]
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))
    exchange: int | None = None
    key: str | None = None  # its fingerprint
    shape: Shape | None = None  # of the model with which the site joined
    purpose: Purpose | None = None
    round: int = 0  # or a tally's stage
    group: dict[str, int] = Field(default_factory=dict)  # members and their samples
    overruled: str | None = None  # the objection to this upload that the operator overruled
    size: int = 0  # in bytes
    model: str | None = None  # the digest of the one that is inherited from a version 1 run
    account: str | None = None  # the privacy budget that bears the charge
    charge: Charge | None = None


@dataclass
class Past:
    """Of one run."""

    exchange: int = -1
    key: str | None = None
    shape: Shape | None = None
    uploaded_round: int = 0
    uploads: list[Entry] = field(default_factory=list)
    samples: dict[str, int] = field(default_factory=dict)  # of this site, and its partners
    partners: dict[Purpose, set[str]] = field(default_factory=dict)  # the latest, by purpose
    retired: bool = False
    closed: bool = False


class Journal:
    """Without a path it lasts only as long as the process, as a local run's identities do."""

    def __init__(self, path: Path | None = None) -> None:
        self._path, self._runs = path, dict[str, Past]()
        self.retired_keys: set[str] = set()
        self.groups: dict[Purpose, dict[str, int]] = {}  # the latest of any run, with samples
        self.inherited: dict[str, str] = {}  # the model that each version 1 key has opened
        self.charges: dict[str, list[Charge]] = {}  # by account, over all runs
        if path and path.exists():
            whole, newline, torn = path.read_bytes().rpartition(b"\n")
            for line in whole.splitlines():
                self._take_in(parse(Entry, line, f"the journal {path}"))
            if torn:  # by a crash, so it was never acted on
                with writing(path), path.open("ab") as file:
                    file.truncate(len(whole + newline))

    def of(self, run: str) -> Past:
        return self._runs.setdefault(run, Past())

    @property
    def has_open_run(self) -> bool:
        return any(past.key and not (past.closed or past.retired) for past in self._runs.values())

    def note_charge(self, account: str, charge: Charge) -> None:
        self.note(Entry(run="", event="spent", account=account, charge=charge))

    def note(self, entry: Entry) -> None:
        if path := self._path:
            with writing(path):
                is_new = not path.exists()
                path.touch(0o600)
                with path.open("ab") as file:
                    file.write(entry.model_dump_json(exclude_none=True).encode() + b"\n")
                flush(path)
                if is_new:
                    flush(path.parent)
        self._take_in(entry)

    def _take_in(self, entry: Entry) -> None:
        past = self.of(entry.run)
        past.samples |= entry.group
        match entry:
            case Entry(event="request", exchange=int(exchange)):
                past.exchange = max(past.exchange, exchange)
            case Entry(event="inherit", key=str(key), model=str(model)):
                self.inherited[key] = model
            case Entry(event="key"):
                past.key, past.shape = entry.key, entry.shape
            case Entry(event="upload", purpose=str(purpose)):
                if self._path:  # a local run has its history instead
                    past.uploads.append(entry)
                past.partners[purpose], self.groups[purpose] = set(entry.group), entry.group
                if purpose == "model":
                    past.uploaded_round = entry.round
            case Entry(event="retired"):
                past.retired = True
                self.retired_keys.update(filter(None, [past.key]))
            case Entry(event="spent", account=str(account), charge=Charge() as charge):
                self.charges.setdefault(account, []).append(charge)
            case Entry(event="closed"):
                past.closed = True
