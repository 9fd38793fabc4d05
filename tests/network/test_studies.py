"""One identity in many studies, with real processes on loopback."""

import re
from pathlib import Path

from federation import TABLE, Deployment, Gate, assert_joint_results, history, log, read, table_of
from support import cli, ok

PLAIN = 'rounds = 1\nscheme = "plain"'


def test_nearly_the_same_partners_stop_a_study_unless_overruled_on_the_record(parties):
    parties.agree("abc", "rounds = 2", TABLE).start_on_tables("first"), parties.finish()
    earlier = read("first/a", "record")["run"][:8]

    parties.agree("abcd", "rounds = 1", TABLE).start_on_tables("refused", "--start-from", "first/a")
    assert parties.end_of("a") == parties.end_of("hub") == 1
    assert earlier in log("a") and "--pool-again" in log("a") and "earlier study" in log("hub")
    assert not history("refused/hub")
    parties.stop()

    parties.start_on_tables("again", "--start-from", "first/a", "--pool-again"), parties.finish()
    assert history("again/hub")[0]["held_out_loss"] < history("first/hub")[0]["held_out_loss"]
    assert_joint_results(*(f"again/{name}" for name in "abcd"))
    assert any(
        earlier in each.get("overruled", "") for each in read("again/a", "record")["uploads"]
    )
    assert earlier in read("again/a")["privacy"]["Overruled"]
    assert "--pool-again" in Path("again/a/report.html").read_text()
    assert "Overruled" not in read("again/d")["privacy"]
    assert "differ only by d" in " ".join(ok("studies", "--name", "a").split())


def test_a_site_takes_part_in_two_consortia_at_once_and_goes_back_to_the_first(parties):
    other = Deployment()
    other.config = Path("other.toml")
    parties.agree("abc", PLAIN, TABLE), other.agree("ade", PLAIN, TABLE)
    training = Gate("b.train.1").close()
    try:
        parties.start_on_tables("first"), training.wait()
        other.start_on_tables("other"), other.finish()
    finally:
        other.stop()
    training.open(), parties.finish()
    parties.start_on_tables("back"), parties.finish()

    for study, sites in [("first", "abc"), ("other", "ade"), ("back", "abc")]:
        assert_joint_results(*(f"{study}/{name}" for name in sites))
    listed = re.findall(r"finished +(\d+) +(\w, \w) +1", ok("studies", "--name", "a"))
    people = str(len(table_of("a").read_text().splitlines()) - 1)
    assert listed == [(people, "b, c"), (people, "d, e"), (people, "b, c")]
    assert "hub has taken part in no study" in ok("studies")
    assert "no identity 'z'" in cli("studies", "--name", "z").err
