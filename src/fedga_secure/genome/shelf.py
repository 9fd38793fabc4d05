"""Copies of a model that wait between exchanges: in memory, or on disk once they are large."""

import weakref
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from tempfile import SpooledTemporaryFile, gettempdir

import numpy as np

from fedga_secure.genome.flat import Array, Flat
from fedga_secure.storage import writing

_IN_MEMORY = 64 << 20  # bytes
CHUNK = 1 << 20  # values


@dataclass(frozen=True)
class Copy:
    """Valid until its label is used again."""

    file: "SpooledTemporaryFile[bytes]"
    offset: int
    dtype: np.dtype[np.floating]

    def read(self, start: int, stop: int) -> Array:
        self.file.seek(self.offset + start * self.dtype.itemsize)
        values = np.empty(stop - start, self.dtype)
        self.file.readinto(values.data)
        return values


class Shelf:
    """For one architecture. The file has no name, so not even a crash leaves a model behind."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder, self._places = folder or Path(gettempdir()), dict[Hashable, int]()
        self._file = SpooledTemporaryFile(_IN_MEMORY, dir=str(self._folder))  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def put(self, label: Hashable, model: Flat) -> Copy:
        count = model.layout.values
        offset = self._places.setdefault(label, len(self._places)) * count * model.dtype.itemsize
        with writing(self._folder):
            self._file.seek(offset)
            for start in range(0, count, CHUNK):
                self._file.write(model.read(start, min(start + CHUNK, count)).data)
        return Copy(self._file, offset, model.dtype)
