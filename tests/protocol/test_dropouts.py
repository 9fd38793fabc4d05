"""A round trains with those who stayed, and a run ends whoever misses whatever."""

import random

import numpy as np
import pytest
import torch
from cheating import Judging
from support import NAMES, Federation, Seeker, vector

import fedga_secure as fedga

SCHEMES = ["ckks", "paillier", "plain"]


def with_buffer():
    model = vector(torch.zeros(5))
    model.register_buffer("seen", torch.zeros(2))
    return model


class Stepper(Seeker):
    """Moves the weights by its own stride, and sets the buffer to its own number."""

    def __init__(self, number):
        super().__init__(samples=100 + 10 * number)
        self.stride, self.number = 1 + number % 7 / 10, number

    def train(self, model, round):
        self.trained.append(round)
        model[0].data += self.stride
        model.seen.fill_(self.number)

    def score(self, model):
        return fedga.Score(100 - model[0].mean().item(), 0)


def steppers(count, **settings):
    learners = {name: Stepper(number) for number, name in enumerate(NAMES[:count])}
    models = dict.fromkeys(learners, with_buffer)
    return Federation(count, learners, models=models, max_share=1, **settings)


def mean(federation, what, without=""):
    stayed = [each for name, each in federation.learners.items() if name not in without]
    return np.average([getattr(e, what) for e in stayed], weights=[e.samples for e in stayed])


def missing(**names_by_kind):
    return lambda name, request: name in names_by_kind.get(request.body.kind, "")


def next_model(federation):
    """Play one round, and return its first child's weight and buffer."""
    federation.play_round()
    model = federation.candidate(with_buffer())
    return model[0].mean().item(), model.seen.mean().item()


def groups_of(record):
    return ["".join(group) for group in record.groups]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_group_that_misses_an_upload_gives_the_mean_of_those_who_stayed(scheme):
    federation = steppers(5, scheme=scheme, strategy="fedavg")
    federation.misses = missing(collect="b")
    expected = mean(federation, "stride", "b"), mean(federation, "number", "b")
    assert next_model(federation) == pytest.approx(expected, abs=1e-4)
    (record,) = federation.records
    assert (groups_of(record), record.left_out) == (["acde"], {"b": "no reply in time"})
    assert federation.learners["a"].trained == [1]


def test_sites_may_drop_out_of_one_attempt_after_another():
    federation = steppers(7, strategy="fedavg")
    gone_at = {7: "b", 5: "d", 4: "f"}  # by the size of the group
    federation.misses = lambda name, request: (
        name == gone_at.get(len(request.body.names))
        if request.body.kind == "collect"
        else (name, request.body.kind) == ("g", "retry")
    )
    assert next_model(federation)[0] == pytest.approx(mean(federation, "stride", "bdfg"), abs=1e-4)
    assert groups_of(federation.records[0]) == ["ace"]


@pytest.mark.parametrize(
    ("scheme", "gone"),
    [("ckks", "c"), ("ckks", "ahw"), ("ckks", "abcdefk"), ("plain", "ahw"), ("paillier", "c")],
)
def test_a_parent_of_several_groups_is_the_mean_of_those_who_stayed(scheme, gone):
    federation = steppers(9 if scheme == "paillier" else 23, scheme=scheme, strategy="fedavg")
    federation.misses = missing(collect=gone)
    expected = mean(federation, "stride", gone), mean(federation, "number", gone)
    assert next_model(federation) == pytest.approx(expected, abs=1e-3)
    groups = groups_of(federation.records[0])
    assert len(groups) > 1
    assert sorted("".join(groups)) == sorted(federation.learners.keys() - set(gone))


def test_a_site_that_vanishes_before_its_reveal_voids_its_own_group_alone():
    federation = steppers(23, strategy="fedavg")
    federation.misses = missing(reveal="a")
    found = next_model(federation)
    void = federation.records[0].left_out
    assert 3 <= len(void) <= 8
    expected = mean(federation, "stride", void), mean(federation, "number", void)
    assert found == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("scheme", "count", "parents"), [("ckks", 4, 1), ("ckks", 26, 1), ("plain", 26, 3)]
)
def test_momentum_buffers_and_the_audit_hold_through_dropouts(scheme, count, parents):
    federation = steppers(count, scheme=scheme, rounds=9, evolution={"max_groups": parents})
    start = before = 0
    for gone in ["a", "d", "", "b"] if count == 4 else ["ak", "dz", "", "bmx"]:
        federation.misses = missing(collect=gone)
        weight, buffer = next_model(federation)
        record, parent = federation.records[-1], start + mean(federation, "stride", gone)
        assert weight == pytest.approx(parent + record.momentum * (parent - before), abs=0.02)
        assert buffer == pytest.approx(mean(federation, "number", gone), abs=0.1)
        assert (record.left_out.keys(), record.flagged) == (set(gone), {})
        start, before = weight, parent
    assert record.momentum > 0.5
    assert any(b'"kind":"audited"' in packet.head for packet in federation.heard)


def test_a_pinned_group_that_misses_an_upload_is_not_formed_anew():
    federation = steppers(8, groups=[[*"abcd"], [*"efgh"]])
    federation.misses = missing(collect="a")
    assert next_model(federation)[1] == pytest.approx(mean(federation, "number", "abcd"), abs=1e-3)
    assert groups_of(federation.records[0]) == ["efgh"]
    assert not any(b'"kind":"offered"' in packet.head for packet in federation.heard)


def test_a_site_that_is_always_too_slow_rests_and_the_others_train_from_round_1():
    federation, waited_in = Federation(4, rounds=12), []

    def misses(name, request):
        is_missed = (name, request.body.kind) == ("d", "collect")
        waited_in.extend([request.round] * is_missed)
        return is_missed

    federation.misses = misses
    federation.until()
    assert [groups_of(record) for record in federation.records] == [["abc"]] * 12
    assert waited_in == [1, 2, 4, 8]
    assert federation.participants["d"].outcome.finished


def test_three_sites_wait_for_the_one_that_is_late():
    federation = Federation(3, rounds=1)
    for kind in ("train", "collect", "reveal"):
        federation.fill(federation.until(kind), skip="c")
        again = federation.until(kind)
        assert [*again.asked] == ["c"]
        federation.fill(again)
    federation.until()
    assert [groups_of(record) for record in federation.records] == [["abc"]]


@pytest.mark.parametrize(("count", "rate"), [(3, 0.1), (5, 0.1), (5, 0.3), (20, 0.3)])
def test_a_run_ends_with_the_model_and_the_results_whichever_messages_are_lost(count, rate):
    """Half of the time it is the reply that is lost, after the site has acted."""
    chance, learners = random.Random(count), {n: Judging(at) for at, n in enumerate(NAMES[:count])}
    federation = Federation(count, learners, rounds=4)
    federation.misses = federation.is_unheard = lambda *_: chance.random() < rate / 2
    federation.until()
    assert sum(bool(record.groups) for record in federation.records) == 4
    partners = federation.progress.pool.partners
    total = sum(learners[name].numbers for name in partners)
    for name, site in federation.participants.items():
        assert site.outcome.results == [total.tolist(), (2 * total).tolist()]
        assert federation.released(name).min() > 0.7
