"""A networked run finishes what it starts: real processes are killed, paused and restarted."""

import json
import os
import shutil
import signal
import time
from pathlib import Path

import pytest
from federation import (
    OFFLINE_AFTER,
    Gate,
    assert_same_model,
    history,
    log,
    serve_a_wrong_model_in_round_3,
    wait_for,
)
from safetensors.torch import load_file


def assert_nothing_is_left():
    assert not [*Path().glob("*/checkpoint"), *Path().glob("*/.fedga-*")]
    assert not [*Path("keys").glob("*.runkey")]


def test_the_run_survives_a_failing_and_a_killed_site_and_a_killed_server(parties):
    parties.agree("abcd", "rounds = 7")
    Path("a.fails.1").touch()
    killed, crash, held = (Gate(at).close() for at in ("d.train.3", "hub.collect.5", "b.train.7"))
    parties.start_all()

    killed.wait(), parties.kill("d")
    wait_for(lambda: len(history()) >= 3)
    parties.start("d")
    crash.wait(), parties.kill("hub"), parties.start("hub", "--resume")
    held.wait(), parties.hear("waiting for b to train"), held.open(), parties.finish()

    rounds = history()
    assert [record["round"] for record in rounds] == [*range(1, len(rounds) + 1)]
    assert sum(bool(record["groups"]) for record in rounds) == 7
    assert rounds[0]["left_out"] == {"a": "it failed locally"}
    assert rounds[2]["left_out"]["d"] == "no reply in time"
    assert rounds[4]["groups"] == []  # there is never a second upload for a round
    assert len(rounds[7]["fitness"]) == 4
    assert "Doe" in log("a") and "Traceback" in log("a")
    assert not any("Doe" in path.read_text() for path in [Path("hub.log"), *Path("hub").iterdir()])
    assert_same_model(*"abcd"), assert_nothing_is_left()


def test_a_site_that_the_run_needs_may_restart_and_a_new_folder_keeps_its_journal(parties):
    parties.agree("abc")
    greeted, training = Gate("a.invite").close(), Gate("a.train.2").close()
    parties.start("hub"), parties.start("a"), parties.start("b")
    greeted.wait(), greeted.open()
    parties.hear("waiting for c to join")
    parties.kill("a"), parties.rejoin("a"), parties.start("c")

    training.wait(), parties.kill("a"), parties.start("a", out="elsewhere")
    parties.finish()
    assert "the request is replayed" in log("a")
    assert [len(record["groups"][0]) for record in history()] == [3, 3, 3]
    assert_same_model("elsewhere", "b")


def test_sites_follow_a_server_that_is_restarted_before_the_run_is_founded(parties):
    parties.agree("abc")
    parties.start("hub"), parties.start("a"), parties.start("b")
    parties.hear("waiting for c to join")
    parties.kill("hub"), parties.start("hub", "--resume"), parties.start("c")
    parties.finish()


def test_a_second_join_is_refused_and_the_first_gets_its_model(parties):
    parties.agree("abc")
    shutil.copytree("keys", "copied")
    training = Gate("b.train.2").close()
    parties.start_all(), training.wait()
    first = parties.latest["a"]
    for keys, words in [("keys", "is running on this machine"), ("copied", "is connected already")]:
        parties.start("a", "--keys", keys, out="second")
        assert parties.end_of("a") == 1 and words in log("a")
    assert "Refused a second `join` as a" in log("hub")
    parties.latest["a"] = first
    training.open(), parties.finish()
    assert_same_model(*"abc")


def test_a_site_restarted_on_other_data_or_another_model_is_told_and_so_is_the_server(parties):
    parties.agree("abcd", "rounds = 5")
    gates = [Gate(f"b.train.{round}").close() for round in (2, 3, 4)]
    changes = [
        ({"SAMPLES": 500}, "with 10 samples, which fixed its weight", "another number of samples"),
        ({"INPUTS": 5}, "24 values against 16", "another architecture"),
    ]
    parties.start_all(), gates[0].wait(), parties.kill("a")
    for gate, (change, at_the_site, at_the_server) in zip(gates, changes, strict=False):
        gate.wait(), parties.rejoin("a", **change), gate.open()
        assert parties.end_of("a") == 1 and at_the_site in log("a")
        parties.hear(f"a cannot take part: .*{at_the_server}")
    gates[2].wait(), parties.rejoin("a"), gates[2].open(), parties.finish()
    assert history()[-1]["groups"] == [dict.fromkeys("abcd", 10)]


@pytest.mark.parametrize("kind", ["assess", "finish"])
def test_a_site_that_loses_its_key_at_the_closing_is_dealt_it_again(parties, kind):
    parties.agree("abc", "rounds = 2")
    closing = Gate(f"a.{kind}").close()
    parties.start_all(), closing.wait(), parties.kill("a")
    (key,) = Path("keys").glob("a.*.runkey")
    key.unlink()
    parties.start("a"), parties.finish()
    assert_same_model(*"abc"), assert_nothing_is_left()


def test_a_server_killed_during_delivery_finishes_with_sites_that_have_the_model(parties):
    parties.agree("abc", "rounds = 2")
    delivery = Gate("hub.finish").close()
    parties.start_all(), delivery.wait(), parties.kill("hub")
    parties.finish(*"abc")
    stored = Path("a/model.safetensors").read_bytes()

    parties.start("a"), parties.start("b"), parties.start("hub", "--resume")
    parties.finish("hub", "a", "b")
    assert "Not yet delivered to c" in log("hub") and Path("hub/checkpoint/state.json").exists()
    assert Path("a/model.safetensors").read_bytes() == stored  # fresh noise could be averaged out

    parties.start("c"), parties.start("hub", "--resume")
    parties.finish("hub", "c")
    assert_same_model(*"abc"), assert_nothing_is_left()


def test_a_paused_server_goes_on(parties):
    parties.agree("abc")
    training = Gate("a.train.2").close()
    parties.start_all(), training.wait()
    os.kill(parties.latest["hub"].pid, signal.SIGSTOP)
    time.sleep(OFFLINE_AFTER + 1)
    os.kill(parties.latest["hub"].pid, signal.SIGCONT)
    training.open(), parties.finish()
    assert not any(record["left_out"] for record in history())


def test_a_run_that_cannot_go_on_hands_out_its_best_model_and_resumes(parties):
    parties.agree("abc", "rounds = 4")
    (flag := Path("a.fails.3")).touch()
    parties.start_all()
    assert parties.end_of("hub") == 1 and "a: it failed locally" in log("hub")
    early = load_file("b/model.safetensors")["bias"]
    flag.unlink(), parties.start("hub", "--resume"), parties.finish()
    assert (load_file("b/model.safetensors")["bias"] > early + 0.01).all()
    assert_same_model(*"abc"), assert_nothing_is_left()


def test_a_failed_check_retires_the_key_and_leaves_each_site_a_model(parties):
    parties.agree("abc", "rounds = 5").call("hub", serve_a_wrong_model_in_round_3)
    for name in parties.sites:
        parties.start(name)
    assert [parties.end_of(name) for name in ("hub", *"abc")] == [1] * 4
    assert "failed its check" in log("a") and "The best model so far is in a" in log("a")
    assert_same_model(*"abc")
    assert not [*Path("keys").glob("*.runkey")]


def test_a_run_that_was_never_closed_at_a_site_can_be_extended(parties):
    parties.agree("abc", "rounds = 1")
    delivered = Gate("hub.finish").close()
    parties.start_all(), delivered.wait(), parties.kill("a"), delivered.open()
    parties.finish("hub", "b", "c")
    parties.config.write_text(parties.config.read_text().replace("rounds = 1", "rounds = 2"))
    for name in ("hub", *"abc"):
        parties.start(name, "--resume")
    parties.finish()
    assert len(history()) == 2
    assert_same_model(*"abc"), assert_nothing_is_left()


def test_a_learner_that_always_raises_ends_its_join_with_the_traceback(parties):
    parties.agree("abcd", "rounds = 3")
    Path("d.fails.always").touch()
    parties.start_all()
    assert parties.end_of("d") == 1
    assert "failed in every round" in log("d") and "Traceback" in log("d")
    parties.finish("hub", *"abc")


def test_a_site_with_another_architecture_is_told_why_and_so_is_the_server(parties):
    parties.agree("abcde")
    training = Gate("a.train.2").close()
    parties.start("d", INPUTS=5), parties.start("e", FROZEN=-1)
    for name in ("hub", *"abc"):
        parties.start(name)
    assert parties.end_of("d") == 1 and "24 values against 16" in log("d")
    assert parties.end_of("e") == 1 and "frozen parameters differ" in log("e")
    training.wait()
    assert "d cannot take part: its model has another architecture" in log("hub")
    assert "another architecture" in history()[0]["left_out"]["d"]

    parties.rejoin("d"), training.open(), parties.finish("hub", *"abcd")
    assert_same_model(*"abcd")


def test_sites_do_not_follow_a_server_into_another_run_and_keep_their_model(parties):
    parties.agree("abc", "rounds = 5")
    crash = Gate("hub.train.3").close()
    parties.start_all(), crash.wait(), parties.kill("hub"), parties.start("hub", out="other")
    assert parties.end_of("a") == 1 and "the server has begun another run" in log("a")
    first = json.loads(Path("hub/checkpoint/state.json").read_text())["progress"]["run"]
    assert json.loads(Path("a/record.json").read_text())["run"] == first
