"""Standard output that is full or closed."""

import contextlib
import io
import os
import subprocess
import sys
from pathlib import Path

import pytest
from studies import RUN, predicting, table
from support import FEDGA, ok

from fedga_secure import cli
from fedga_secure.crypto import lockbox

pytestmark = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")


@contextlib.contextmanager
def broken_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        yield pipe


@pytest.mark.parametrize(
    ("stdout", "cause"),
    [
        (lambda: Path("/dev/full").open("w"), "No space left"),  # noqa: SIM115
        (broken_pipe, "Broken pipe"),
        (contextlib.nullcontext, "it is closed"),
    ],
)
def test_a_command_does_its_work_and_then_says_that_its_output_was_lost(stdout, cause, monkeypatch):
    monkeypatch.setenv("FEDGA_PASSPHRASE", "secret")
    monkeypatch.setattr(lockbox, "_PASSPHRASE_COST", 4)
    table()
    for command in [
        ["--help"],
        ["init", "--data", "all.csv", *predicting("ill")],
        ["run", *RUN, *predicting("ill"), "--out", "run"],
        ["predict", "run", "all.csv"],
        ["evaluate", "run", "all.csv"],
        ["keys", "new", "north"],
        ["keys", "export", "north"],
        ["studies"],
    ]:
        monkeypatch.setattr(sys, "argv", ["fedga", *map(str, command)])
        with (
            stdout() as stream,
            contextlib.redirect_stdout(stream),
            contextlib.redirect_stderr(io.StringIO()) as errors,
            pytest.raises(SystemExit, match="1"),
        ):
            cli.main()
        assert f"cannot write to standard output: {cause}" in errors.getvalue(), command
    assert "yes" in ok("predict", "run", "all.csv")


@pytest.mark.parametrize("redirection", ["> /dev/full", ">&-"])
def test_nothing_is_added_as_python_exits(redirection):
    command = ["sh", "-c", f'"$@" {redirection}', "sh", *FEDGA, "keys", "list"]
    done = subprocess.run(command, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("Error: cannot write") and done.stderr.count("\n") == 1
