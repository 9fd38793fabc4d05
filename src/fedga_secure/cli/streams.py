"""Standard output and error that may be full or closed.

A run must not end because its log cannot be written, and a command whose output was lost must not
seem to have succeeded. So a failure is noted when it happens, and raised when the command is done.
"""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from fedga_secure.errors import StorageError


class _Stream:
    """Writes to a stream until that fails, and from then on to nowhere."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream  # None if it was closed before Python started
        self.failure: OSError | None = None

    def write(self, text: str) -> int:
        if self._stream:
            with self._noting_failure(self._stream):
                self._stream.write(text)
        elif text:
            self.failure = OSError(errno.EBADF, "it is closed")
        return len(text)

    def flush(self) -> None:
        if self._stream:
            with self._noting_failure(self._stream):
                self._stream.flush()

    def isatty(self) -> bool:
        return self._stream is not None and self._stream.isatty()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextmanager
    def _noting_failure(self, stream: TextIO) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure = error
            # Python flushes the stream once more as it exits.
            nowhere = os.open(os.devnull, os.O_WRONLY)
            os.dup2(nowhere, stream.fileno())
            os.close(nowhere)


@contextmanager
def checked_output() -> Iterator[None]:
    """Let the block run to its end, and then raise StorageError if any of its output was lost."""
    stream: Any = _Stream(sys.stdout)
    with redirect_stdout(stream):
        try:
            yield
        except SystemExit as stop:
            if stop.code:
                raise
        finally:
            stream.flush()
    if stream.failure:
        raise StorageError(
            f"cannot write to standard output: {stream.failure.strerror}. The command has done "
            "the rest of its work"
        )


@contextmanager
def unchecked_errors() -> Iterator[None]:
    """Ignore failures of standard error, since there is nowhere left to report them."""
    stream: Any = _Stream(sys.stderr)
    with redirect_stderr(stream):
        yield
