"""Whom a site agrees to be averaged with, and by what weights."""

import itertools

import pytest
from cheating import Cheat, assert_refused
from hypothesis import given
from hypothesis import strategies as st
from support import Federation, Seeker

from fedga_secure.aggregation import group_rule
from fedga_secure.settings.run import Settings


@given(st.lists(st.integers(1, 10**9), min_size=5, max_size=9), st.integers(3, 5))
def test_no_colluders_leave_one_member_with_too_large_a_share(samples, min_size):
    weights = group_rule.weights(dict(enumerate(samples)), Settings(min_group_size=min_size))
    for honest in itertools.combinations(weights.values(), len(weights) - (min_size - 2)):
        assert max(honest) <= 0.6 * sum(honest) + 1e-3


def test_pinned_groups_cannot_be_changed():
    cheat = Cheat(groups=[[*"ace"], [*"bdf"]])
    _, tickets = cheat.training()
    assert_refused(cheat.ask("a", tickets.group("abc")), "pin")
    assert cheat.ask("b", tickets.group("bdf")).packet.blobs


def test_an_honest_server_keeps_to_pinned_groups():
    federation = Federation(6, groups=[[*"fca"], [*"bde"]], rounds=4)
    federation.fill(federation.until("train"), skip="a")
    federation.fill(federation.until("train"), skip="a")
    federation.until()
    groups = [["".join(group) for group in record.groups] for record in federation.records]
    assert groups == [["bde"], ["bde"], ["acf", "bde"], ["acf", "bde"]]


def test_a_site_with_most_of_the_rows_does_not_make_most_of_the_sum():
    learners = {"a": Seeker(1, samples=300, rate=1)} | dict.fromkeys("bc", Seeker(0, rate=1))
    federation = Federation(3, learners, strategy="fedavg")
    federation.play_round()
    assert federation.candidates()[0] == pytest.approx([150 / 350] * 5, abs=1e-3)
