"""A server without the key cannot change a model unseen, and an honest one never trips a check."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from cheating import Cheat, Judging, Private
from support import ROOT, Seeker, flat, vector

import fedga_secure as fedga
from fedga_secure.errors import CorruptionError
from fedga_secure.protocol import messages as m
from fedga_secure.protocol.envelope import Packet
from fedga_secure.protocol.pedigree import Child, Family
from fedga_secure.protocol.server import sums
from fedga_secure.recipe import Blend
from fedga_secure.storage import Blob

SCHEMES = pytest.mark.parametrize("scheme", ["ckks", "paillier"])
ONE = 850 / 64 / 1024  # about what a weight of 1 is of a child's range


def second_round(**settings):
    cheat = Cheat(strategy="fedavg", evolution={"max_groups": 2}, **settings).keep_journals()
    cheat.fill(cheat.until("train"))
    return cheat, cheat.until("train").asked["a"]


def blend(*weights, noise=0.0):
    return Blend(np.array([weights]), np.array([1, 1]), np.array([noise]))


def bred(cheat, announced, actual=None, described=None):
    """A request to train a child of the last round's two sums."""
    state, caller = cheat.server.state, cheat.server._caller
    (child,) = sums.children_of(caller, state.models["ancestors"], [actual or announced])
    family = Family.of(described or cheat.progress.ancestors, [announced])
    return cheat.ask("a", m.Train(family=family, margin=0), [child.blob], round=2)


def assert_caught(answer):
    assert isinstance(answer.error, CorruptionError)
    assert answer.reply.body == m.Decline(problem="corrupt")


@SCHEMES
def test_a_shifted_weight_is_caught(scheme):
    cheat, question = second_round(scheme=scheme)
    blob = question.packet.blobs[0]
    unchanged, changed = ([cheat.shifted(blob, 9, amount * ONE)] for amount in (0, 0.1))
    assert not cheat.participants["b"].answer(cheat.changed(question, unchanged)).error
    assert_caught(cheat.participants["a"].answer(cheat.changed(question, changed)))


@SCHEMES
def test_other_weights_than_announced_are_caught(scheme):
    cheat, _ = second_round(scheme=scheme)
    assert not bred(cheat, blend(500, 300)).error
    assert_caught(bred(cheat, blend(400, 400), actual=blend(401, 399)))


@SCHEMES
def test_a_mutation_must_be_the_announced_one(scheme):
    cheat, _ = second_round(scheme=scheme)
    mutant = blend(400, 400, noise=0.01)
    assert not bred(cheat, mutant).error
    assert_caught(bred(cheat, mutant, actual=replace(mutant, seed=1)))


@SCHEMES
def test_a_false_description_of_a_sum_is_caught(scheme):
    cheat, _ = second_round(scheme=scheme)
    first, second = cheat.progress.ancestors
    assert_caught(
        bred(cheat, blend(400, 400), described=[first.model_copy(update={"round": 2}), second])
    )


@SCHEMES
def test_one_wrong_digit_of_a_statistic_is_caught(scheme):
    cheat = Cheat(3, scheme=scheme)
    cheat.fill(cheat.until("pool"))
    question = cheat.until("pool").asked["a"]
    blob = cheat.shifted(question.packet.blobs[0], -1, 2.0**-23)
    assert_caught(cheat.participants["a"].answer(cheat.changed(question, [blob])))


@pytest.mark.parametrize(
    ("announced", "cause"),
    [
        (blend(1, 1), "weights are out of bounds"),
        (blend(600, -590), "weights are out of bounds"),
        (blend(900, 900), "weights are out of bounds"),
        (replace(blend(400, 400), averages=np.array([0, 0])), "weights are out of bounds"),
        (blend(400, 400, noise=0.2), "mutation is out of bounds"),
        (blend(400, 400, noise=np.nan), "mutation is out of bounds"),
        (blend(300, 300, 200), "do not fit"),
    ],
)
def test_a_pedigree_beyond_the_bounds_is_refused_unopened(announced, cause):
    cheat, _ = second_round()
    assert cause in str(bred(cheat, announced, actual=blend(400, 400)).error)
    assert not bred(cheat, blend(400, 400)).error


def test_a_pedigree_with_a_group_of_two_is_refused():
    cheat, _ = second_round()
    first, second = cheat.progress.ancestors
    pair = first.model_copy(update={"members": first.members[:2]})
    assert "fewer than 3" in str(bred(cheat, blend(400, 400), described=[pair, second]).error)


def test_the_old_format_is_refused():
    cheat, question = second_round()
    old = [Blob(ROOT / "tests/samples/ckks.child")]
    assert "format version 1" in str(
        cheat.participants["a"].answer(cheat.changed(question, old)).error
    )

    fresh = Cheat(3)
    deal = fresh.until("deal").asked["a"]
    assert "both the server and this site" in str(
        fresh.participants["a"].answer(fresh.changed(deal, old)).error
    )

    head = bytes.fromhex((ROOT / "tests/samples/messages.hex").read_text().split()[0])
    with pytest.raises(fedga.FedGAError, match="protocol version 1, and this one 2"):
        cheat.participants["a"].answer(Packet(head))


def test_an_old_key_opens_one_old_model_and_no_other():
    cheat, samples = Cheat(3, size=3), ROOT / "tests/samples"
    key = fedga.Key.load(samples / "ckks.key", "sample")

    def deal(file):
        cheat.restart("a", old_key=key)
        return cheat.ask("a", m.Deal(fresh=True, hellos={}), [Blob(samples / file)])

    assert not deal("ckks.child").error
    assert "already opened another model" in str(deal("ckks.upload").error)
    assert not deal("ckks.child").error


def test_other_sites_statistics_are_not_taken_for_ones_own():
    cheat = Cheat(4)
    cheat.fill(cheat.until("pool"), skip="a")
    question = cheat.until("pool").asked["b"]
    assert "took part in" in str(cheat.participants["a"].answer(cheat.changed(question)).error)


@pytest.mark.parametrize("relabelled", [False, True])
def test_a_model_does_not_come_with_another_models_results(relabelled):
    cheat = Cheat(3, kind=Judging, rounds=2)
    cheat.fill(first := cheat.until("train"))
    early = first.asked["a"]
    question = cheat.until("finish").asked["a"]
    blobs = [*early.packet.blobs, cheat.server.state.models["evaluation"][0].blob]
    totals = question.envelope.body.sums
    if relabelled:
        totals = tuple(each.model_copy(update={"about": blobs[0].digest}) for each in totals)
    swapped = cheat.changed(question, blobs, models=(early.envelope.body.family,), sums=totals)
    answer = cheat.participants["a"].answer(swapped)
    assert ("failed its check" if relabelled else "of another model") in str(answer.error)


def test_an_evaluation_is_of_one_model_in_all_its_stages():
    cheat = Cheat(3, kind=Judging, rounds=2)
    cheat.fill(first := cheat.until("train"))
    cheat.fill(cheat.until("evaluate"))
    later, early = cheat.until("evaluate").asked["a"], first.asked["a"]
    cheat.ask("a", m.Evaluate(model=early.envelope.body.family, sums=()), early.packet.blobs)
    blobs = [cheat.server.state.models["best"][0].blob, later.packet.blobs[1]]
    answer = cheat.participants["a"].answer(cheat.changed(later, blobs))
    assert "another model has begun" in str(answer.error)


def test_the_server_cannot_raise_the_release_noise():
    cheat = Cheat(3, rounds=1)
    question = cheat.until("finish").asked["a"]
    blobs = [cheat.server.state.models["best"][0].blob]
    cheat.ask("a", question.envelope.body, blobs, round=10**6)
    outcome = cheat.participants["a"].outcome
    one, two = (flat(outcome.release(outcome.model, vector(torch.zeros(60)))) for _ in range(2))
    assert 0 < (one - two).abs().max() < 1e-5


def test_a_retired_key_stays_retired():
    cheat, question = second_round()
    secrets, run = cheat.secrets, cheat.progress.run
    blobs = [cheat.shifted(question.packet.blobs[0], 9, ONE)]
    assert_caught(cheat.participants["a"].answer(cheat.changed(question, blobs)))
    assert not cheat.vaults["a"].get(run)

    cheat.vaults["a"].put(run, secrets)  # as from a backup
    cheat.restart("a")
    assert_caught(cheat.participants["a"].answer(cheat.changed(question)))
    assert_caught(cheat.ask("a", m.Invite(terms=cheat.agreement.terms, model=None)))

    # Nor does it come back as another run's, from a dealer who colludes.
    cheat.progress.run = "0" * 32
    cheat.vaults["b"].put(cheat.progress.run, secrets)
    cheat.restart("b")
    hello = cheat.ask("a", m.Invite(terms=cheat.agreement.terms, model=None)).packet.head
    sealed = cheat.ask("b", m.Deal(fresh=False, hellos={"a": hello})).reply.body.sealed["a"]
    assert_caught(cheat.ask("a", m.Grant(dealer="b", sealed=sealed)))


@pytest.mark.parametrize("kind", ["train", "assess", "finish"])
def test_a_failed_check_ends_the_run_everywhere_and_leaves_the_last_good_model(kind):
    cheat = Cheat(3, rounds=3)
    cheat.fill(cheat.until("train"))
    cheat.fill(cheat.until("train"))
    inbox = cheat.until(kind)
    good = cheat.participants["a"].salvage()
    question, (blob, *_) = inbox.asked["a"], cheat.server.state.models["candidates"]
    forged = question.envelope.sign(cheat.coordinator, [cheat.shifted(blob.blob, 9, ONE)])
    inbox.receive("a", cheat.participants["a"].answer(forged).packet)
    cheat.fill(inbox)
    with pytest.raises(CorruptionError, match="retired"):
        cheat.until()
    assert not any(vault.get(cheat.progress.run) for vault in cheat.vaults.values())
    kept = cheat.participants["a"].salvage()
    assert kept.model is good.model
    assert 0.3 < flat(kept.release(kept.model, vector(torch.zeros(60)))).std() < 3
    with pytest.raises(CorruptionError, match="cannot go on"):
        cheat.restart_server()


def test_a_torn_journal_line_is_dropped_and_the_rest_kept():
    cheat, question = second_round()
    with Path("a.journal").open("ab") as file:
        file.write(b'{"version":1,"ru')
    cheat.restart("a")
    assert not cheat.participants["a"].answer(question.packet).error
    cheat.restart("a")
    assert cheat.participants["a"].journal.of(cheat.progress.run).uploaded_round == 1


def test_the_weights_travel_as_they_are_used():
    original = Blend(np.array([[500, -200], [400, 100]]), np.array([9, 0]), np.array([0.01, 0]), 7)
    checked = Child.of(original).checked(2, 2, 64)
    assert all(
        np.array_equal(*pair)
        for pair in zip(vars(original).values(), vars(checked).values(), strict=True)
    )


def test_a_thousand_participants():
    sites = [Seeker(index % 2, rate=1) for index in range(1000)]
    result = fedga.train(vector(torch.zeros(50)), sites, rounds=2)
    assert flat(result.model).tolist() == pytest.approx([0.5] * 50, abs=0.002)
    assert sum(map(len, result.history[-1].groups)) == 1000


def test_a_million_parameters():
    sites = [Private(seed, samples=10 + seed) for seed in range(6)]
    result = fedga.train(
        vector(torch.zeros(10**6)),
        sites,
        rounds=3,
        strategy="patent",
        evolution=fedga.Evolution(children=1, momentum=0.9),
    )
    assert len(result.history) == 3
    assert flat(result.model).std() > 0.3


def test_two_hundred_rounds_and_then_an_old_best_model():
    class Passing(Seeker):
        def train(self, model, round):
            model[0].data += 0.1

    result = fedga.train(vector(torch.zeros(5000)), [Passing()] * 3, rounds=200, strategy="fedavg")
    assert (len(result.history), result.summary.final_round) == (200, 10)
    assert (flat(result.model) - 1).abs().max() < 1e-4
