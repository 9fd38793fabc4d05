"""What a site must not forget is there after a restart, and for its other processes."""

from pathlib import Path

import pytest

from fedga_secure.errors import FormatError
from fedga_secure.parties.journal import Entry, Journal

PATH = Path("site.journal")


def reveal(round, run="run"):
    return Entry(run=run, event="reveal", purpose="model", round=round)


def test_a_journal_is_read_back_run_by_run_and_only_by_its_owner():
    journal = Journal(PATH)
    for entry in (reveal(1), reveal(7, "other"), reveal(2)):
        journal.note(entry)
    assert [Journal(PATH).of(run).revealed["model"] for run in ("run", "other")] == [2, 7]
    assert PATH.stat().st_mode & 0o077 == 0


def test_two_journals_on_one_file_see_each_other():
    one, other = (Journal(PATH, is_shared=True) for _ in range(2))
    one.note(reveal(1))
    other.note(reveal(5, "other"))
    one.note(reveal(2))
    with other.transaction():
        assert other.of("run").revealed == {"model": 2}
    assert one.of("other").revealed == Journal(PATH).of("other").revealed == {"model": 5}
    assert len(PATH.read_text().splitlines()) == 3


def test_a_line_that_a_crash_tore_is_dropped_and_the_rest_kept():
    Journal(PATH).note(reveal(1))
    with PATH.open("ab") as file:
        file.write(b'{"version":2,"ru')
    Journal(PATH).note(reveal(3, "other"))
    assert [Journal(PATH).of(run).revealed["model"] for run in ("run", "other")] == [1, 3]


@pytest.mark.parametrize("damage", [b"\x00\xff\x00", b'{"run":"run","event":"unheard of"}'])
def test_a_damaged_line_is_named_with_a_cure_that_works(damage):
    journal = Journal(PATH)
    for round in (1, 2, 3):
        journal.note(reveal(round))
    first, _, third = PATH.read_bytes().splitlines(keepends=True)
    PATH.write_bytes(first + damage + b"\n" + third)
    with pytest.raises(FormatError, match=r"(?s)line 2 of the journal site.*delete that line"):
        Journal(PATH)
    PATH.write_bytes(first + third)
    assert Journal(PATH).of("run").revealed == {"model": 3}
