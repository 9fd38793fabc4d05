import numpy as np
import pytest
from driver import Driver

from fedga_secure.evolution import bounding, conduct, watch

GROUPS = [["p00", "p01", "p02"], ["p03", "p04", "p05"]]
PINNED = {"groups": GROUPS, "evolution": {"audit": True}}


def behave(driver, response, breadth=4, loss=None, others_breadth=4, rounds=7, samples=500):
    """p01 behaves as told, and the others as honest sites do."""

    def signs(name):
        own = {"response": response, "breadth": breadth}
        return own if name == "p01" else {"response": 0.4, "breadth": others_breadth}

    def losses(name, k):
        return loss if loss and name == "p01" else 1 / driver.round**2

    counts = [samples] * len(driver.names)
    return [driver.step(losses, samples=counts, signs=signs) for _ in range(rounds)][-1]


@pytest.mark.parametrize(
    ("behaviour", "reason"),
    [
        ({"response": -0.3}, conduct.OPPOSED),
        ({"response": 0.0, "breadth": 9}, conduct.UNRELATED),
        ({"response": 0.3, "loss": 1.5}, conduct.UNSERVED),
    ],
)
def test_harm_within_the_bound_is_excluded(behaviour, reason):
    plan = behave(Driver(4), **behaviour)
    assert (plan.left_out, plan.flagged) == ({"p01": f"excluded: {reason}"}, {})


@pytest.mark.parametrize(
    "behaviour",
    [
        {"response": -0.3, "breadth": 1, "others_breadth": 1},  # two classes
        {"response": 0.3, "loss": 1.5, "breadth": 1.2},  # mostly one class
        {"response": 0.1, "loss": 1.5},  # inputs of its own
        {"response": 0.3, "loss": 1.5, "breadth": 2.2},  # classes of its own
        {"response": 0.3, "loss": 1.5, "samples": 20},  # one odd held-out row
    ],
)
def test_what_an_honest_site_can_do_is_only_flagged(behaviour):
    plan = behave(Driver(10), **behaviour)
    assert (plan.left_out, list(plan.flagged)) == ({}, ["p01"])


def test_a_site_that_pulls_against_the_others_only_at_the_end_is_only_flagged():
    driver = Driver(10)
    behave(driver, 0.4, rounds=12)
    plan = behave(driver, -0.3)
    assert (plan.left_out, plan.flagged) == ({}, {"p01": conduct.OPPOSED})


def test_nothing_is_found_in_a_few_rounds_or_in_a_site_that_merely_differs():
    assert not behave(Driver(10), -0.3, rounds=4).left_out
    plan = behave(Driver(10), 0.01)
    assert (plan.left_out, plan.flagged) == ({}, {})


@pytest.mark.parametrize(("count", "options"), [(6, {"exempt": ["p01"]}), (6, PINNED), (3, {})])
def test_who_must_stay_is_only_flagged(count, options):
    plan = behave(Driver(count, **options), -0.3)
    assert (plan.left_out, plan.flagged) == ({}, {"p01": conduct.OPPOSED})


def test_a_latecomer_is_held_to_the_untrained_loss_that_the_others_found():
    driver, signs = Driver(6), {"response": 0.4, "breadth": 4}
    for round in range(12):
        absent = ["p01"] if round < 4 else []
        plan = driver.step(
            lambda *_, round=round: 0.1 if round else 2, absent, signs=lambda _: signs
        )
    assert (plan.left_out, plan.flagged) == ({}, {})


def test_the_bound_follows_the_median_but_not_below_the_first_rounds():
    driver = Driver(5)
    plans = [
        driver.step(signs=lambda name, each=each: {"length": 1e9 if name == "p00" else each})
        for each in (1, 3, 0.01)
    ]
    assert [plan.bound for plan in plans] == [2, 6, 1]
    assert (plans[0].flagged, plans[0].left_out) == ({"p00": watch.SHORTENED}, {})


def test_a_site_with_most_of_the_data_is_not_clipped():
    plan = Driver(5, max_share=1).step(
        samples=[5000, 10, 10, 10, 10], signs=lambda name: {"length": 50 if name == "p00" else 1}
    )
    assert plan.bound == 100


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("count", "lying"), [(4, 1), (5, 1), (10, 2), (20, 5)])
def test_liars_are_found_by_regrouping(count, lying, seed):
    driver = Driver(count, seed=seed)
    liars = sorted(np.random.default_rng(seed).choice(driver.names, lying, replace=False))
    *_, plan = (driver.step(liars=liars) for _ in range(22))
    assert driver.excluded == sorted(plan.left_out) == liars
    assert not plan.regrouped


def test_a_liar_that_comes_and_goes_forces_only_so_many_regroupings():
    driver = Driver(10, evolution={"max_regroupings": 3})
    plans = [driver.step(liars=["p04"] if round % 3 == 0 else []) for round in range(30)]
    assert sum(plan.regrouped for plan in plans) == 3
    assert not driver.excluded


def test_pinned_groups_get_no_bound_unless_the_settings_ask_for_the_audit():
    assert Driver(6, groups=GROUPS).step().bound is None
    assert Driver(6, **PINNED).step().bound


def test_a_pinned_group_that_fails_sits_out_and_stays_as_it_is():
    driver = Driver(6, **PINNED)
    for _ in range(6):
        plan = driver.step(liars=["p04"])
        assert (plan.groups, plan.regrouped) == ((tuple(GROUPS[0]),), False)
    assert plan.left_out == dict.fromkeys(GROUPS[1], watch.FAILED)


def test_the_worst_fold_of_an_honest_update_at_the_bound_never_overdraws():
    """All genes alike, so that the fold's length is that of one normal variable."""
    bound, overdraft, most = bounding.Bound(1, 1e-9), 0, 0
    for claim in np.random.default_rng(0).normal(0, bounding.UNITS, 100_000).tolist():
        most = max(most, overdraft := bound.overdrawn(overdraft, claim))
    assert bounding.OVERDRAFT / 4 < most < bounding.OVERDRAFT
