"""Files that are damaged, or that the user may not touch: a clear error, and a way on."""

import ctypes
import os
import sys
from pathlib import Path

import pytest
from federation import TABLE, Deployment, history, table_of
from studies import RUN, predicting, table
from support import cli, ok

from fedga_secure.cli import training
from fedga_secure.crypto import lockbox

TRAIN = ["run", *RUN, *predicting("ill")]
JOIN = ["join", "federation.toml", "--name", "a", "--data", table_of("a"), "--wait", 0]
SERVE = ["serve", "federation.toml"]
RESUME = ["run", "--out", "run", "--resume"]


@pytest.fixture
def ordinary_user():
    """Root is held to files' modes once it has put down the capabilities that override them."""
    if os.geteuid():
        yield
        return
    if sys.platform != "linux":
        pytest.skip("root may touch any file")
    libc, overrides = ctypes.CDLL(None), 0b110
    header, capabilities = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    assert libc.capget(header, capabilities) == 0
    effective = capabilities[0]
    capabilities[0] &= ~overrides
    assert libc.capset(header, capabilities) == 0
    yield
    capabilities[0] = effective
    assert libc.capset(header, capabilities) == 0


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setenv("FEDGA_PASSPHRASE", "secret")
    monkeypatch.setattr(lockbox, "_PASSPHRASE_COST", 4)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    Deployment().agree("abc", parts=TABLE)
    Path("keys/a.journal").touch()
    table()


@pytest.fixture
def stopped(monkeypatch):
    def interrupt(record):
        if record.round == 2:
            raise KeyboardInterrupt
        return ""

    table()
    with monkeypatch.context() as patch:
        patch.setattr(training, "status", interrupt)
        assert "--out run --resume" in cli(*TRAIN, "--out", "run").err


def assert_denied(*command):
    result = cli(*command)
    assert result.code == 1 and "Permission denied" in result.err, (command, result.err)
    assert "Round" not in result.out or " 0/" in result.out  # before any training


@pytest.mark.parametrize("mode", [0o000, 0o555], ids=oct)
@pytest.mark.parametrize("out", ["locked", "locked/new"])
def test_an_output_folder_without_permission(site, ordinary_user, out, mode):
    ok(*TRAIN, "--out", "run")
    Path("locked").mkdir(mode)
    for command in (TRAIN, JOIN, SERVE, ["evaluate", "run", "all.csv"], ["compare"], ["bench"]):
        assert_denied(*command, "--out", out)
    assert_denied("predict", "run", "all.csv", "--out", f"{out}/file")
    assert_denied("init", "--out", f"{out}/file")


@pytest.mark.parametrize("mode", [0o000, 0o555], ids=oct)
def test_a_key_folder_without_permission(site, ordinary_user, mode):
    Path("keys").chmod(mode)
    writing = [TRAIN, JOIN, ["keys", "new", "z"], ["keys", "rotate", "a"]]
    reading = [SERVE, ["studies"], ["keys", "list"], ["keys", "export", "a"]]
    for command in writing if mode else [*writing, *reading, ["keys", "certificate", "hub"]]:
        assert_denied(*command)
    Path("keys").chmod(0o700)


def test_a_journal_or_a_finished_run_without_permission(site, ordinary_user):
    Path("keys/a.journal").chmod(0o400)
    assert_denied(*JOIN)
    Path("keys/a.journal").chmod(0)
    assert_denied(*JOIN), assert_denied("studies")
    ok(*TRAIN, "--out", "run")
    Path("run").chmod(0)
    assert_denied("predict", "run", "all.csv"), assert_denied("evaluate", "run", "all.csv")
    assert_denied(*TRAIN, "--start-from", "run"), assert_denied(*RESUME)
    Path("run").chmod(0o700)


def test_a_damaged_journal_line_is_named_and_can_be_deleted(site):
    line, journal = '{"run":"r","event":"request","exchange":1}\n', Path("keys/a.journal")
    journal.write_text(line + line[:20] + "\n" + line)
    for command in (JOIN, ["studies"]):
        assert "line 2 of the journal" in (error := cli(*command).err) and "delete that" in error
    journal.write_text(line + line + line[:20])  # a crash tears only the last line
    assert "no server answers" in cli(*JOIN).err


@pytest.mark.parametrize("left", [0, 30])
def test_truncated_settings_in_the_checkpoint_leave_a_way_on(stopped, left):
    settings = Path("run/checkpoint/config.json")
    settings.write_bytes(settings.read_bytes()[:left])
    assert "Delete it, and repeat the run's first command" in cli(*RESUME).err
    settings.unlink()
    ok(*TRAIN, "--out", "run", "--resume")
    assert len(history("run")) == 3


@pytest.mark.parametrize("name", ["state.json", "token"])
def test_any_other_truncated_file_of_the_checkpoint_is_an_error(stopped, name):
    file = Path("run/checkpoint", name)
    file.write_bytes(file.read_bytes()[:30])
    assert cli(*RESUME).code == 1
    assert len(history("run")) == 2 and file.exists()


@pytest.mark.parametrize("ending", [b"", b"\n", b"\0\xff\n"])
def test_a_damaged_last_line_of_the_history_is_restored(stopped, ending):
    before, file = history("run"), Path("run/history.jsonl")
    file.write_bytes(file.read_bytes()[:-40] + ending)
    ok(*RESUME)
    assert history("run")[:2] == before and len(history("run")) == 3


def test_resuming_without_a_checkpoint_starts_nothing(site, stopped):
    before = history("run")
    Path("run/checkpoint/state.json").unlink()
    for command in (TRAIN, SERVE):
        for out in ("run", "mistyped"):
            assert "nothing to resume" in cli(*command, "--out", out, "--resume").err
        assert "give --out" in cli(*command, "--resume").err
        assert cli(*command, "--out", "run").code == 1
    assert history("run") == before and not Path("mistyped").exists()
