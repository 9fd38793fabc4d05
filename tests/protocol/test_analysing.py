"""The analyses before and after training: one set of sites, one model, and one charge."""

import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from cheating import Cheat, Judging, Pooling, assert_refused

import fedga_secure as fedga
from fedga_secure.analyses.sums import Deferred
from fedga_secure.errors import QuorumError
from fedga_secure.parties.journal import Journal
from fedga_secure.parties.run_key import Vault
from fedga_secure.protocol import messages as m


def totals(cheat, names):
    total = sum(cheat.learners[name].numbers for name in names)
    return [((stage + 1) * total).tolist() for stage in range(cheat.learners["a"].stages)]


def assert_all_have_the_results(cheat, names):
    for name, site in cheat.participants.items():
        assert cheat.learners[name].pooled == site.outcome.results == totals(cheat, names)
        assert (site.outcome.finished, site.outcome.evaluators) == (True, tuple(names))


def second_stage(cheat, phase):
    cheat.fill(cheat.until(phase))
    return cheat.until(phase)


def test_an_analysis_may_have_many_stages():
    class Long(Judging):
        stages = 25

    cheat = Cheat(3, kind=Long, rounds=1)
    cheat.until()
    assert_all_have_the_results(cheat, "abc")


def test_a_late_joiner_adds_to_no_statistics_and_is_given_the_founders():
    cheat = Cheat(4, kind=Judging)
    cheat.fill(cheat.until("invite"), offline="d")
    cheat.until()
    assert_all_have_the_results(cheat, "abc")
    assert "d" in cheat.records[-1].groups[0]


def restarting_run(at, site, losing_key):
    """A run in which a site restarts before its request of this number. None if it has fewer."""
    cheat, requests = Cheat(3, kind=Judging, rounds=1, scheme="plain"), []
    journal = cheat.participants[site].journal

    def restart(name, request):
        if name == site:
            if len(requests) == at:
                cheat.vaults[site] = Vault() if losing_key else cheat.vaults[site]
                cheat.participants[site] = cheat.participant(site, journal=journal)
            requests.append(request.body.kind)

    cheat.misses = restart
    cheat.until()
    return cheat if "close" not in requests[: at + 1] else None


@pytest.mark.parametrize(
    ("site", "losing_key"),
    [
        ("a", False),
        ("a", True),
    ],
)
def test_a_site_that_restarts_before_any_request_gets_the_joint_results(site, losing_key):
    """The first site is the one that deals the key and proposes the model."""
    for at in itertools.count():
        if not (cheat := restarting_run(at, site, losing_key)):
            break
        assert_all_have_the_results(cheat, "abc")
    assert at > 20


@pytest.mark.parametrize("phase", ["pool", "evaluation"])
@pytest.mark.parametrize("kind", ["analyse", "collect", "reveal"])
def test_a_stage_that_the_servers_restart_interrupts_is_asked_again_of_the_same_sites(phase, kind):
    cheat = Cheat(4, kind=Judging, rounds=1)
    inbox = second_stage(cheat, phase)
    if kind != "analyse":
        cheat.fill(inbox)
        inbox = cheat.until(kind)
    cheat.fill(inbox, skip="d")
    cheat.restart_server()
    cheat.until()
    assert_all_have_the_results(cheat, "abcd")


def test_a_site_that_is_away_from_the_first_stage_is_no_partner():
    cheat = Cheat(4, kind=Judging, rounds=1)
    cheat.fill(cheat.until("pool"), offline="d")
    cheat.until()
    assert_all_have_the_results(cheat, "abc")


def test_a_later_stage_is_never_summed_without_a_partner():
    cheat = Cheat(4, kind=Judging, rounds=1)
    cheat.fill(second_stage(cheat, "pool"), offline="d")
    with pytest.raises(QuorumError, match=r"unless all go on.*\n  - d: no reply"):
        cheat.until()
    cheat.restart_server()
    cheat.until()
    assert_all_have_the_results(cheat, "abcd")


def test_results_that_an_absent_partner_holds_up_can_be_had_later():
    cheat = Cheat(4, kind=Judging, rounds=1)
    cheat.fill(second_stage(cheat, "evaluation"), offline="d")
    cheat.until()
    outcome = cheat.participants["a"].outcome
    assert (outcome.finished, outcome.results) == (True, None)
    assert "lack d (no reply in time)" in outcome.why_no_results
    assert not cheat.participants["a"].journal.of(cheat.progress.run).closed
    cheat.restart_server()
    cheat.until()
    assert_all_have_the_results(cheat, "abcd")


def test_test_rows_are_not_summed_with_one_partner_fewer_than_the_statistics():
    """The server names no partners beforehand, so the group itself must be checked."""
    cheat = Cheat(4, kind=Judging, rounds=1)
    question = cheat.until("evaluation").asked["a"]
    tickets = cheat.tickets(cheat.changed(question, partners=()), "abc")
    assert_refused(cheat.ask("a", tickets.group("abc")), "a study that has begun")


@pytest.mark.parametrize("memory", ["all", "journal", "key"])
def test_test_rows_are_summed_for_one_model_only(memory):
    cheat = Cheat(3, kind=Judging, rounds=1).keep_journals()
    cheat.fill(inbox := cheat.until("evaluation"))
    if memory == "key":  # as a site has that was dealt the sums, and added to none
        cheat.fill(cheat.until("evaluation"))
        cheat.participants["a"] = cheat.participant("a")
    elif memory == "journal":
        cheat.restart("a")
    family, blobs = cheat.forged(0.3, round=1)
    stage = int(memory == "key")
    answer = cheat.ask_changed("a", inbox.asked["a"], blobs, model=family, stage=stage)
    assert_refused(answer, "summed for another model")


def test_a_site_that_has_evaluated_is_not_talked_into_another_run():
    cheat = Cheat(3, kind=Judging, rounds=1).keep_journals()
    question = cheat.until("evaluation").asked["a"]
    cheat.restart("a")
    cheat.ask_changed("a", question)
    cheat.progress.run = "0" * 32
    invite = m.Invite(terms=cheat.agreement.terms, model=None)
    assert_refused(cheat.ask("a", invite), "begun another run")


def test_a_model_does_not_come_with_another_models_results():
    cheat = Cheat(3, kind=Judging, rounds=1)
    question = cheat.until("finish").asked["a"]
    family, blobs = cheat.forged(0.3, round=1)
    assert_refused(cheat.ask_changed("a", question, blobs, models=(family,)), "another model")


def test_nor_is_a_sum_about_one_model_taken_in_as_about_another():
    cheat = Cheat(3, kind=Judging, rounds=1)
    question = second_stage(cheat, "evaluation").asked["a"]
    family, blobs = cheat.forged(0.3, round=1)
    cheat.participants["a"] = cheat.participant("a")  # as a site that remembers only the total
    label = question.envelope.body.last.label
    cheat.participants["a"].journal.of(cheat.progress.run).totals.add(label.digest.hex())
    answer = cheat.ask_changed("a", question, [*blobs, question.packet.blobs[1]], model=family)
    assert_refused(answer, "failed its check")


def test_results_are_not_delivered_before_their_sums():
    cheat = Cheat(3, kind=Judging, rounds=1)
    cheat.until("evaluation")
    finish = m.Finish(models=(cheat.progress.families["best"],), bred_in=1, stages=2)
    answer = cheat.ask("a", finish, [cheat.server.state.models["best"][0].blob])
    assert_refused(answer, "lacks the sums of the joint results")


def test_an_evaluation_is_of_exactly_one_model():
    cheat = Cheat(3, kind=Judging, rounds=1)
    question = cheat.until("evaluation").asked["a"]
    assert_refused(cheat.ask_changed("a", question, model=None), "needs a model")


def test_the_stages_come_in_order_and_each_with_a_sum_of_enough_sites():
    cheat = Cheat(3, kind=Pooling)
    question = second_stage(cheat, "pool").asked["a"]
    label, size = question.envelope.body.last
    pair = m.Stage(label._replace(uploads=2), size)
    assert_refused(cheat.ask_changed("a", question, stage=2), "lacks the sums of earlier stages")
    assert_refused(cheat.ask_changed("a", question, last=None), "lacks the last stage's sum")
    assert_refused(cheat.ask_changed("a", question, last=pair), "fewer than 3")
    assert not cheat.ask_changed("a", question).error
    assert_refused(cheat.ask_changed("a", question, stage=0), "made already")


def test_a_site_does_not_train_before_it_has_the_statistics():
    cheat = Cheat(3, kind=Pooling)
    cheat.until("pool")
    family, blobs = cheat.forged(0, round=0)
    answer = cheat.ask("a", m.Train(family=family, margin=0), blobs)
    assert_refused(answer, "lacks the pooled statistics")


def test_a_site_that_was_dealt_other_statistics_shares_no_model_with_the_others():
    """With chosen scales it could be made to see its rows as zeros, and upload what is known."""
    cheat = Cheat(3, kind=Pooling)
    cheat.until("train")
    run, secrets = cheat.progress.run, cheat.secrets
    false = replace(secrets, pooled=((0,) * 60,) * 2)
    cheat.vaults["a"].forget(run)
    cheat.vaults["a"].put(run, false)
    family, blobs = cheat.forged(0, round=0)
    answer = cheat.ask("a", m.Train(family=family, margin=0), blobs)
    assert cheat.learners["a"].pooled == [[0] * 60] * 2
    assert not answer.error
    assert_refused(cheat.ask("b", m.Train(family=family, margin=0), blobs), "failed its check")


def test_a_stage_is_not_summed_again_after_other_sums():
    """A server with the key could otherwise choose the earlier sums, and so ask new questions."""
    cheat = Cheat(3, kind=Pooling)
    cheat.fill(inbox := second_stage(cheat, "pool"))
    question = inbox.asked["a"]
    cheat.fill(cheat.until("reveal"))
    run, false = cheat.progress.run, replace(cheat.secrets, pooled=((0,) * 60,))
    cheat.vaults["a"].forget(run)
    cheat.vaults["a"].put(run, false)
    tickets = cheat.tickets(cheat.changed(question), "abc")
    assert_refused(cheat.ask("a", tickets.group("abc")), "after other sums than these")


class Paying(Pooling):
    """Its numbers cost a charge, and get new noise, each time that they are worked out."""

    is_private, charges = True, 0

    def noisy(self):
        self.charges += 1
        return self.random.integers(0, 1000, 60)

    def preparation(self):
        for _ in range(2):
            (self.pooled,) = yield [Deferred(60, self.noisy)]


def paying_sites(epsilon=1):
    cheat = Cheat(3, kind=Paying, privacy=fedga.Privacy(epsilon=epsilon))
    for name in "abc":
        reopen(cheat, name)
    return cheat


def reopen(cheat, name):
    cheat.restart(name, ledger=Journal(Path(f"{name}.ledger")))


def test_an_answer_that_was_paid_for_is_sent_again_after_any_restart():
    cheat = paying_sites()
    for _ in range(3):
        cheat.until("reveal")
        reopen(cheat, "a")
        cheat.restart_server()
    cheat.until("train")
    assert [each.charges for each in cheat.learners.values()] == [2, 2, 2]


def test_and_in_a_new_run_after_an_interrupted_founding():
    (first := paying_sites()).until("train")
    (again := paying_sites()).until("train")
    assert [each.charges for each in again.learners.values()] == [0, 0, 0]
    assert (again.learners["a"].pooled == first.learners["a"].pooled).all()


def test_but_not_to_another_question():
    paying_sites().until("train")
    (other_settings := paying_sites(epsilon=2)).until("train")
    assert other_settings.learners["a"].charges == 2

    Path("c.ledger").unlink()  # so the first sum differs, and the second stage asks something new
    other_sums = paying_sites()
    other_sums.learners["c"].random = np.random.default_rng(9)
    other_sums.until("train")
    assert other_sums.learners["a"].charges == 1


def test_nor_about_other_data():
    paying_sites().until("train")
    again = paying_sites()
    again.learners["a"].digest = "of an edited file"
    reopen(again, "a")
    again.until("train")
    assert again.learners["a"].charges == 2


def test_nothing_is_paid_for_a_group_that_is_refused():
    cheat = paying_sites()
    tickets = cheat.tickets(cheat.changed(cheat.until("pool").asked["a"]), "abc")
    assert_refused(cheat.ask("a", tickets.group("ab")), "fewer than 3")
    assert cheat.learners["a"].charges == 0


def test_a_site_opens_no_total_that_it_did_not_add_to():
    """Or a few small sites could be handed a large group's head count, and go on to sum."""
    cheat = Cheat(4, kind=Pooling)
    cheat.fill(cheat.until("invite"), offline="d")
    question = second_stage(cheat, "pool").asked["a"]
    cheat.vaults["d"].put(cheat.progress.run, cheat.secrets)
    answer = cheat.ask("d", question.envelope.body, question.packet.blobs)
    assert_refused(answer, "did not add to that sum")


def test_an_unused_pool_again_lets_no_partner_be_dropped_in_mid_run():
    cheat = Cheat(4, kind=Judging)
    for name in "abcd":
        cheat.restart(name, pool_again=True)
    question = cheat.until("evaluation").asked["a"]
    answer = cheat.ask_changed("a", question, partners=tuple("abc"))
    assert_refused(answer, "a study that has begun")
