"""A site's output folder. Nothing in it that `join` did not make is changed or deleted."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fedga_secure.errors import ConfigError
from fedga_secure.storage import writing

_RESULTS = ("model.safetensors", "pick.safetensors", "preprocessing.json")


class SiteFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.spool = path, path / ".fedga-spool"
        if taken := [name for name in _RESULTS if (path / name).exists()]:
            raise ConfigError(f"{path} already holds a {taken[0]}; choose another folder")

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
