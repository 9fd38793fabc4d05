"""A site's output folder. Nothing in it that `join` did not make is changed or deleted."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout

from fedga_secure.data import remembered
from fedga_secure.errors import ConfigError
from fedga_secure.records import Record, parse
from fedga_secure.runtime import extension
from fedga_secure.runtime.folder import RESULTS
from fedga_secure.settings.run import Settings
from fedga_secure.storage import read_file, write_file, writing

PICK = "pick.safetensors"


class Receipt(Record):
    """Until a run is closed: its results in this folder are ours, and a better one may follow."""

    version: Literal[1] = 1
    run: str
    model: str | None = None  # the digest of the ciphertext that the stored model came from


class SiteFolder:
    def __init__(self, path: Path, resuming: Settings | None = None) -> None:
        """Given the settings that a site is `resuming` with, it may hold a run to extend."""
        self.path, self.spool = path, path / ".fedga-spool"
        self._receipt_file = file = path / ".fedga-receipt.json"
        self.receipt: Receipt | None = None
        if file.exists():
            self.receipt = parse(Receipt, read_file(file, "the receipt"), str(file))
        is_open = self.receipt is not None
        self.earlier = extension.of_site(path, resuming, is_open, [PICK]) if resuming else None
        if self.earlier and self.receipt and self.receipt.run == self.earlier.run:
            self.receipt = None  # the server left before it closed that run
        self._check_vacant()

    def _check_vacant(self) -> None:
        taken = [name for name in (*RESULTS, PICK, remembered.FILE) if (self.path / name).exists()]
        if taken and not (self.receipt or self.earlier):
            raise ConfigError(
                f"{self.path} already holds a {taken[0]}; choose another folder, or extend its run "
                "with --resume and more rounds"
            )

    def check_run(self, run: str) -> None:
        if self.receipt and self.receipt.run != run:
            raise ConfigError(f"{self.path} holds another run's model; choose another folder")

    @contextmanager
    def claim(self) -> Iterator[None]:
        with writing(self.path):
            self.spool.mkdir(parents=True, exist_ok=True)
            try:
                lock = FileLock(self.spool / "lock").acquire(timeout=0)
            except Timeout:
                raise ConfigError(f"another `join` is running in {self.path}") from None
        try:
            with lock:
                yield
        finally:
            shutil.rmtree(self.spool, ignore_errors=True)

    def note(self, receipt: Receipt) -> None:
        self._check_vacant()
        write_file(self._receipt_file, receipt.model_dump_json())
        self.receipt = receipt

    def close(self) -> None:
        self._receipt_file.unlink(missing_ok=True)
