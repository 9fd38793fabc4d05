"""Byte strings that may live on disk, and files that survive a crash."""

from __future__ import annotations

import hashlib
import io
import os
import secrets
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from fedga_secure.errors import FormatError, StorageError

Buffer = bytes | memoryview
CHUNK = 4 << 20


class Blob:
    """Immutable bytes in memory or in a file, so that a model never has to be held whole."""

    def __init__(self, source: Buffer | Path, start: int = 0, size: int | None = None) -> None:
        self.source = source
        self.start = start
        if size is None:
            size = source.stat().st_size if isinstance(source, Path) else len(source)
        self.size = size

    def part(self, start: int, stop: int) -> Blob:
        """Return the bytes from `start` to `stop` as a blob, without reading them."""
        return Blob(self.source, self.start + start, min(stop, self.size) - start)

    def read(self) -> Buffer:
        """Return all the bytes."""
        if not isinstance(self.source, Path):
            return memoryview(self.source)[self.start : self.start + self.size]
        with self.source.open("rb") as file:
            file.seek(self.start)
            return memoryview(file.read(self.size))

    def chunks(self) -> Iterator[Buffer]:
        """Yield the bytes, a few megabytes at a time."""
        return (self.part(at, at + CHUNK).read() for at in range(0, self.size, CHUNK))

    def __bytes__(self) -> bytes:
        if isinstance(self.source, bytes) and len(self.source) == self.size:
            return self.source
        return bytes(self.read())

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the bytes, in hex."""
        digest = hashlib.sha256()
        for chunk in self.chunks():
            digest.update(chunk)
        return digest.hexdigest()

    def __reduce__(self) -> tuple[type[Blob], tuple[object, ...]]:
        """A worker process is sent the path, or just this part of the bytes."""
        if isinstance(self.source, Path):
            return Blob, (self.source, self.start, self.size)
        return Blob, (bytes(self),)


class BlobWriter:
    """Builds one blob, in a new file of `folder` or else in memory."""

    def __init__(self, folder: Path | None) -> None:
        self._target = folder / f"{secrets.token_hex(12)}.blob" if folder else io.BytesIO()
        self._digest = hashlib.sha256()

    def write(self, data: Buffer) -> None:
        """Append bytes."""
        if isinstance(self._target, Path):
            self._digest.update(data)  # cheaper than reading the file again
            with writing(self._target), self._target.open("ab") as file:
                file.write(data)
        else:
            self._target.write(data)

    def finish(self) -> Blob:
        """Return all that was written."""
        if not isinstance(self._target, Path):
            return Blob(self._target.getvalue())
        blob = Blob(self._target)
        blob.digest = self._digest.hexdigest()
        return blob


def sweep(folder: Path, keep: Iterable[Blob] = ()) -> None:
    """Delete the folder's blobs, except those in `keep`."""
    for path in set(folder.glob("[0-9a-f]" * 24 + ".blob")) - {blob.source for blob in keep}:
        path.unlink(missing_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the system's errors into a StorageError that says what could not be written."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"cannot write {path}: {error.strerror or error}") from error


def flush(path: Path) -> None:
    """Make a file's contents, or a folder's entries, outlast a power cut."""
    if path.is_dir() and os.name == "nt":
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def atomic(path: Path, *, mode: int = 0o666, replace: bool = True) -> Iterator[Path]:
    """Yield a draft to fill; it becomes `path` whole or not at all."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.draft")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.touch(mode)
            yield draft
            flush(draft)
            if replace:
                draft.replace(path)
            else:
                os.link(draft, path)  # unlike a rename, fails if the path exists
            flush(path.parent)
        finally:
            draft.unlink(missing_ok=True)


def write_file(path: Path, data: bytes | str, *, mode: int = 0o666, replace: bool = True) -> None:
    """Write a file whole or not at all. Unless `replace` is set, an existing one is an error."""
    with atomic(path, mode=mode, replace=replace) as draft:
        draft.write_bytes(data.encode() if isinstance(data, str) else data)


@contextmanager
def reading(path: Path, what: str) -> Iterator[None]:
    """Turn the system's errors into one that says what could not be read."""
    try:
        yield
    except OSError as error:
        raise FormatError(f"cannot read {what} {path}: {error.strerror}") from error


def exists(path: Path) -> bool:
    """Tell whether a file is there. Raises FormatError if its folder may not be looked into."""
    with reading(path.parent, "the folder"):
        return path.exists()


def check_writable(folder: Path) -> None:
    """Raise StorageError now if files could not be made in a folder later. Leaves no trace."""
    with writing(folder):
        nearest = next(path for path in (folder, *folder.parents) if path.exists())
        tempfile.TemporaryFile(dir=nearest).close()


def read_file(path: Path, what: str, limit: int = 16 << 20) -> bytes:
    """Return a file's bytes, unless there are more than `limit`."""
    with reading(path, what), path.open("rb") as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise FormatError(f"{what} {path} is over the limit of {limit >> 20} MB")
    return data
