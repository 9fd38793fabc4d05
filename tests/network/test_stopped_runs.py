"""Networked runs that each release really left stopped, with their sites' keys and journals."""

import re
import shutil
from pathlib import Path

import pytest
from federation import assert_joint_results, history, log, read, table_of
from support import ok

SAMPLES = Path(__file__).parent / "samples"


def restore(parties, sample):
    shutil.copytree(SAMPLES / sample, ".", dirs_exist_ok=True)
    text = re.sub(r"127\.0\.0\.1:\d+", parties.address, parties.config.read_text())
    parties.config.write_text(text)
    parties.sites = "abc"


def resume(parties, *options):
    parties.start("hub", "--resume")
    for name in parties.sites:
        parties.start(name, "--data", table_of(name), *options)


def assert_it_went_on(after):
    first, resumed = (history()[at]["losses"]["a"][0] for at in (0, after))
    assert len(history()) == 8 and resumed < first / 2
    assert read("a")["metrics"]["accuracy"] > 0.85
    assert_joint_results(*"abc")
    assert not [*Path("keys").glob("*.runkey"), *Path("keys").glob("*.model")]


def test_a_run_of_release_0_1_goes_on_only_where_its_operators_resume_it(parties):
    restore(parties, "stopped")
    resume(parties)
    assert parties.end_of("hub") == 1 and "each site must join with --resume" in log("hub").lower()
    parties.stop()
    resume(parties, "--resume"), parties.finish()
    assert_it_went_on(after=6)
    assert b"BEGIN" not in Path("keys/tls.key").read_bytes()


@pytest.mark.parametrize(
    ("sample", "options"), [("stopped-0.2", ["--resume"]), ("stopped-0.3", [])]
)
def test_a_later_releases_run_goes_on_and_its_journal_is_remembered(parties, sample, options):
    restore(parties, sample)
    assert re.search(r"open .* b, c +6", ok("studies", "--name", "a"))
    resume(parties, *options), parties.finish()
    assert_it_went_on(after=6)
    shown = ok("studies", "--name", "a")
    assert re.search(r"finished .* b, c +8", shown) and "open" not in shown
