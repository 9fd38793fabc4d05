"""Copies of a model that wait between exchanges: in memory, or on disk once they are large."""

import weakref
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import SpooledTemporaryFile, gettempdir

import numpy as np

from fedga_secure.genome.flat import Array, Flat, Readable
from fedga_secure.genome.layout import Layout
from fedga_secure.storage import writing

_IN_MEMORY = 64 << 20  # bytes
_CHUNK = 1 << 20  # values


def chunks(values: Readable, count: int) -> Iterator[Array]:
    return (values.read(at, min(at + _CHUNK, count)) for at in range(0, count, _CHUNK))


@dataclass(frozen=True)
class Copy:
    """Valid until its label is used again, or if it was lent, for as long as it is held."""

    file: "SpooledTemporaryFile[bytes]"
    folder: Path
    offset: int
    dtype: np.dtype[np.floating]

    def read(self, start: int, stop: int) -> Array:
        self.file.seek(self.offset + start * self.dtype.itemsize)
        values = np.empty(stop - start, self.dtype)
        self.file.readinto(values.data)
        return values

    def filling(self, parts: Iterator[Array]) -> Iterator[Array]:
        """The same consecutive parts, each stored as it passes."""
        position = self.offset
        for part in parts:
            with writing(self.folder):
                self.file.seek(position)
                position += self.file.write(np.ascontiguousarray(part, self.dtype).data)
            yield part


@dataclass(frozen=True)
class Between:
    """Weights a fraction of the way from one model to another, with the other's buffers."""

    origin: Readable
    target: Readable
    fraction: float
    layout: Layout

    def read(self, start: int, stop: int) -> Array:
        values = self.target.read(start, stop).astype(np.float64)
        if weights := len(values[: max(0, self.layout.weights - start)]):
            origin = self.origin.read(start, start + weights)
            moved = values[:weights]
            moved -= origin
            moved *= self.fraction
            moved += origin
        return values


class Shelf:
    """For one architecture. The file has no name, so not even a crash leaves a model behind."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder, self._places = folder or Path(gettempdir()), dict[Hashable, int]()
        self._file = SpooledTemporaryFile(_IN_MEMORY, dir=str(self._folder))  # noqa: SIM115
        self._returned: list[object] = []  # labels of lent copies that nobody holds any more
        weakref.finalize(self, self._file.close)

    def room(self, label: Hashable, model: Flat) -> Copy:
        size = model.layout.values * model.dtype.itemsize
        offset = self._places.setdefault(label, len(self._places)) * size
        return Copy(self._file, self._folder, offset, model.dtype)

    def put(self, label: Hashable, model: Flat, values: Readable | None = None) -> Copy:
        """The model's own values, or others of its shape."""
        copy = self.room(label, model)
        for _ in copy.filling(chunks(values or model, model.layout.values)):
            pass
        return copy

    def lend(self, model: Flat) -> Copy:
        """The model's values, in a place that is used again once the copy is dropped."""
        label = self._returned.pop() if self._returned else object()
        copy = self.put(label, model)
        weakref.finalize(copy, self._returned.append, label)
        return copy
