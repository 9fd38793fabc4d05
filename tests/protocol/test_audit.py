"""The bound and its audit, between real sites and the server."""

from functools import partial

import pytest
import torch
from cheating import Cheat, assert_refused
from support import Federation, Seeker, vector

from fedga_secure.aggregation.messages import Revealed
from fedga_secure.errors import QuorumError
from fedga_secure.evolution import defence
from fedga_secure.genome.layout import GENE_SIZE
from fedga_secure.protocol import messages as m

SIZE = 3 * GENE_SIZE


class Wanderer(Seeker):
    def __init__(self, stride, samples=100):
        super().__init__(samples=samples)
        self.stride = stride

    def train(self, model, round):
        for parameter in model.parameters():
            parameter.data += self.stride * torch.randn_like(parameter)


def update_of(federation, name):
    return federation.participants[name].worker._round.update


def answer_changed(federation, inbox, name, **changes):
    answer = federation.participants[name].answer(inbox.asked[name].packet)
    reply = answer.reply.model_copy(update={"body": answer.reply.body.model_copy(update=changes)})
    inbox.receive(name, reply.sign(federation.identities[name], []))


def cheat(federation, name, *, admitting):
    """One round in which `name` uploads a long update unclipped. Gives the audit, answered."""
    inbox = federation.until("train")
    answer_changed(federation, inbox, name, length=1.0)
    federation.fill(inbox)
    update_of(federation, name).length = 1.0
    federation.fill(federation.until("collect"))
    audit = federation.until("audit")
    if name in audit.asked and not admitting:
        update_of(federation, name).trained = update_of(federation, name).first
    federation.fill(audit)
    return audit


def left_out(federation):
    return [record.left_out for record in federation.records if record.left_out]


@pytest.mark.parametrize("scheme", ["ckks", "plain"])
@pytest.mark.parametrize("stride", [0, 1e-8, 1e-6, 1e-4, 1])
def test_honest_sites_pass_however_small_their_updates_and_unequal_their_sizes(scheme, stride):
    sizes = [1, 10, 10, 1000, 100_000, 100_000]
    learners = {n: Wanderer(stride * 2**at, sizes[at]) for at, n in enumerate("abcdef")}
    federation = Federation(6, learners, SIZE, scheme=scheme, max_share=1, max_weight=1024)
    federation.until()
    assert len(federation.records) == 3
    assert not left_out(federation)


def test_honest_sites_pass_under_paillier():
    federation = Federation(3, {"a": Seeker(9)}, scheme="paillier", rounds=2)
    federation.until()
    assert not left_out(federation)


def test_honest_sites_pass_with_other_rounding_other_picks_and_a_restart():
    learners = {name: Seeker(3 + at // 3, rate=0.9) for at, name in enumerate("abcdef")}
    federation = Federation(6, learners, SIZE, rounds=6, evolution={"siblings_every": 1})
    for name, dtype in {"a": torch.bfloat16, "d": torch.float64}.items():
        federation.restart(name, model=partial(vector, torch.zeros(SIZE, dtype=dtype)))
    for _ in range(3):
        federation.fill(federation.until("audit"))
    federation.restart("b")
    federation.until()
    assert any(pick for record in federation.records for pick in record.picks.values())
    assert not left_out(federation)


def test_sites_that_do_not_move_do_not_hold_the_others_back():
    federation = Federation(3, dict.fromkeys("ab", Seeker(rate=0)), rounds=1)
    federation.until("assess")
    assert federation.candidates()[0] == pytest.approx([0.1] * 5, abs=0.001)


def test_a_long_update_is_shortened_and_flagged_but_not_left_out():
    federation = Federation(4, {"a": Seeker(60, rate=1)}, rounds=1)
    federation.until("assess")
    assert federation.candidates()[0] == pytest.approx([0.3 * 3 / 4] * 5, abs=0.003)
    assert (federation.records[0].flagged, left_out(federation)) == ({"a": defence.SHORTENED}, [])


def test_a_site_that_admits_to_a_long_upload_is_excluded_at_once():
    federation = Federation(4, {"a": Wanderer(1)} | dict.fromkeys("bcd", Wanderer(0.01)), SIZE)
    cheat(federation, "a", admitting=True)
    federation.until()
    excluded = {"a": f"excluded: {defence.CHEATED}"}
    assert left_out(federation) == [dict.fromkeys("abcd", defence.FAILED)] + [excluded] * 3


@pytest.mark.parametrize("count", [5, 9])
def test_a_site_that_lies_about_its_upload_is_found_and_never_enters_a_model(count):
    learners = dict.fromkeys("abcdefghi", Wanderer(0.01)) | {"e": Wanderer(0.3)}
    federation = Federation(count, learners, SIZE, rounds=20)
    for _ in range(10):
        cheat(federation, "e", admitting=False)
        assert federation.candidates()[0].std() < 0.05
    assert list(federation.progress.evolution.defence.excluded) == ["e"]


def test_three_sites_can_only_stop_and_say_so():
    federation = Federation(3, {"a": Wanderer(1)} | dict.fromkeys("bc", Wanderer(0.01)), SIZE)
    for _ in range(5):
        cheat(federation, "a", admitting=False)
    with pytest.raises(QuorumError, match=defence.FAILED):
        federation.until()


def test_false_lengths_and_silence_do_not_fail_an_honest_group():
    federation = Federation(9, {name: Wanderer(0.01) for name in "abcdefghi"}, SIZE, rounds=1)
    audit = federation.until("audit")
    answer_changed(federation, audit, "a", lengths=(0, 10**6, 0))
    federation.fill(audit, skip="ei")
    federation.until()
    assert not left_out(federation)


def test_without_a_majority_nothing_is_bred_and_nobody_is_suspected():
    federation = Federation(4, rounds=1)
    federation.fill(federation.until("audit"), offline="ab")
    federation.until("train")
    assert left_out(federation) == [dict.fromkeys("abcd", defence.UNAUDITED)]
    assert not federation.progress.evolution.defence.suspects


def test_a_site_answers_one_audit_in_a_round():
    """With forged folds, each answer would be a chosen projection of the site's update."""
    cheat = Cheat(3)
    question = cheat.until("audit").asked["a"]
    first, again = (cheat.ask_changed("a", question).reply.body for _ in range(2))
    assert first.claim == again.claim
    assert_refused(cheat.ask_changed("a", question, seed=bytes(32)), "last upload")


def test_an_upload_is_not_audited_before_its_reveal():
    """Or else there would be an audit for each attempt. The server's fold here is a true one."""
    cheat = Cheat(3)
    cheat.fill(inbox := cheat.until("reveal"), skip="a")
    uploader = cheat.participants["a"]
    revealed = Revealed(self_mask=uploader._contributor._attempt.self_mask)
    reply = inbox.asked["a"].envelope.answer(revealed, cheat.agreement)
    inbox.receive("a", reply.sign(cheat.identities["a"]))
    question = cheat.until("audit").asked["a"]
    assert not cheat.ask_changed("b", question).error
    assert_refused(cheat.ask_changed("a", question), "last upload")


def test_an_audit_is_of_the_sites_own_sum_and_lists_each_sum_once():
    cheat = Cheat(6)
    question = cheat.until("audit").asked["a"]
    (own, other), folds = question.envelope.body.sums, question.packet.blobs
    assert_refused(cheat.ask_changed("a", question, folds[::-1], sums=(other, own)), "last upload")
    assert_refused(cheat.ask_changed("b", question, folds[:1] * 2, sums=(own, own)), "twice")
    pair = other._replace(uploads=2)
    assert_refused(cheat.ask_changed("c", question, sums=(own, pair)), "fewer than 3")


def test_an_audit_does_not_come_after_another_request():
    cheat = Cheat(3)
    question = cheat.until("audit").asked["a"]
    cheat.ask("a", m.Close(is_final=False))
    assert_refused(cheat.ask_changed("a", question), "last upload")


def test_a_site_refuses_a_bound_that_its_strategy_lacks():
    cheat = Cheat(3, strategy="patent")
    question = cheat.until("collect").asked["a"]
    assert_refused(cheat.ask_changed("a", question, bound=1.0), "no bound")


def test_nothing_finer_than_the_error_of_encryption_is_reported():
    learners = {"a": Wanderer(2**-24), "b": Wanderer(0), "c": Wanderer(1.2 * 2**-20)}
    federation = Federation(3, learners, SIZE, rounds=4)
    for _ in range(4):
        federation.fill(train := federation.until("train"))
        federation.fill(audit := federation.until("audit"))
        report, audited = train.received["a"].body, audit.received["a"].body
        assert (report.length, report.response) == (0, None)
        assert (audited.claim, audited.lengths) == (0, (0,))
