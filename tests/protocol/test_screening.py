"""The checks that every request must pass at a site, whatever it asks."""

import pytest
from cheating import Cheat, assert_refused

from fedga_secure.errors import MismatchError, RefusedError
from fedga_secure.protocol import messages as m
from fedga_secure.protocol.server.state import Progress, State


@pytest.mark.parametrize("restart", [False, True])
def test_a_replayed_request_is_refused(restart):
    cheat = Cheat(3).keep_journals()
    packet = cheat.until("train").asked["a"].packet
    cheat.participants["a"].answer(packet)
    if restart:
        cheat.restart("a")
    with pytest.raises(RefusedError, match="replayed"):
        cheat.participants["a"].answer(packet)


def test_a_request_that_is_asked_again_gets_the_same_reply_without_the_work():
    cheat = Cheat(3)
    question = cheat.until("train").asked["a"]
    first, again = (cheat.ask_changed("a", question).reply.body for _ in range(2))
    assert (first.offer, cheat.learners["a"].trained) == (again.offer, [1])


def test_a_reply_is_no_request():
    with pytest.raises(RefusedError, match="no request"):
        Cheat(3).ask("a", m.Ready())


def test_a_site_that_has_trained_is_not_talked_into_another_run():
    cheat = Cheat(3)
    cheat.fill(cheat.until("train"))
    cheat.restart_server(State(Progress(terms=cheat.progress.terms)))
    answer = cheat.participants["a"].answer(cheat.until("invite").asked["a"].packet)
    assert isinstance(answer.error, MismatchError)
    assert answer.reply.body == m.Decline(problem="run")


def test_a_site_does_not_go_back_to_a_run_that_it_has_left():
    cheat = Cheat(3)
    left = cheat.until("train").asked["a"].packet
    cheat.restart_server(State(Progress(terms=cheat.progress.terms)))
    cheat.fill(cheat.until("invite"))
    with pytest.raises(RefusedError, match="earlier run"):
        cheat.participants["a"].answer(left)


def test_a_site_does_not_go_on_with_another_model_than_it_joined_with():
    cheat = Cheat(3).keep_journals()
    question = cheat.until("train").asked["a"]
    cheat.restart("a", size=61)
    assert_refused(cheat.ask_changed("a", question), "61 values against 60")


@pytest.mark.parametrize("kind", ["train", "assess"])
def test_a_site_does_not_score_without_end(kind):
    cheat = Cheat(3, rounds=1)
    question = cheat.until(kind).asked["a"]
    answers = [cheat.ask_changed("a", question, margin=at / 100) for at in range(60)]
    assert not answers[40].error
    assert_refused(answers[-1], "far more scores")
