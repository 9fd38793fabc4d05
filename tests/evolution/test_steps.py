import numpy as np
import pytest
from driver import Driver
from hypothesis import given, settings
from hypothesis import strategies as st

from fedga_secure.evolution import steps
from fedga_secure.evolution.population import Report


def children(plans):
    return [len(plan.brood.children) for plan in plans]


def test_groups_stay_fixed_and_siblings_come_only_at_the_end():
    driver = Driver(10, rounds=6)
    plans = [driver.step() for _ in range(6)]
    assert children(plans) == [1, 1, 1, 1, 1, 4]
    assert all(plan.groups == plans[0].groups and not plan.regrouped for plan in plans)
    assert sorted(map(len, plans[0].groups)) == [3, 3, 4]


@pytest.mark.parametrize(("every", "expected"), [(0, [1, 1, 1, 1]), (2, [4, 1, 4, 4])])
def test_siblings_can_be_asked_for(every, expected):
    driver = Driver(10, rounds=4, evolution={"siblings_every": every})
    assert children(driver.step() for _ in range(4)) == expected


def test_a_child_extrapolates_from_its_ancestors():
    driver = Driver(9)
    *_, plan = (driver.step() for _ in range(4))
    (child,) = plan.brood.children
    expected = [1.8 / 3] * 3 + [-0.8 / 3] * 3
    assert child.weights[0] / child.weights.sum() == pytest.approx(expected, abs=0.003)
    assert not child.averages[3:].any()


def test_while_the_loss_stays_up_momentum_is_off_and_siblings_come_once():
    driver = Driver(9)
    plans = [driver.step(lambda *_, loss=loss: loss) for loss in (4, 3, 2, 1, 1.2, 1.2, 1.2, 0.9)]
    assert [plan.brood.momentum for plan in plans[3:]] == [0.8, 0.8, 0, 0, 0.8]
    assert children(plans[3:]) == [1, 1, 4, 1, 1]


def test_one_liar_cannot_stop_momentum_whatever_size_it_claims():
    driver = Driver(10)
    for round in range(1, 7):
        plan = driver.step(
            lambda name, k, round=round: 1e6 * round if name == "p00" else 1 / round,
            samples=[300] + [100] * 9,
        )
    assert plan.brood.momentum == 0.8


@pytest.mark.parametrize(("sibling", "chosen"), [(0.97, 0), (0.9, 2)])
def test_a_sibling_becomes_the_model_only_if_it_is_clearly_better(sibling, chosen):
    driver = Driver(9, rounds=1)
    driver.step(lambda *_: 2)
    closing = dict.fromkeys(driver.names, Report(100, (1, 1.1, sibling, 1), 0, 0.5))
    assert steps.choose(driver.memory, closing)[1] == chosen


def test_a_group_sits_out_an_absence_and_is_reformed_only_if_it_lasts():
    driver = Driver(9)
    first = driver.step().groups
    short = driver.step(absent=["p00"])
    assert (short.groups, short.regrouped) == (first[1:], False)
    assert driver.step().groups == first
    driver.step(absent=["p00"])
    lasting = driver.step(absent=["p00"])
    assert (sum(map(len, lasting.groups)), lasting.regrouped) == (8, True)


@pytest.mark.parametrize("strategy", ["genetic", "patent", "fedavg"])
@pytest.mark.parametrize("fitness", [0.0, -3.0, 0.7])
def test_equal_zero_and_negative_fitness(strategy, fitness):
    plan = Driver(6, strategy=strategy).step(lambda *_: -fitness, fitness=[fitness] * 6)
    assert plan.verdict.mean_fitness == pytest.approx(fitness)
    assert sum(map(len, plan.groups)) >= 5


def test_only_genetic_bounds_updates():
    bounds = [Driver(6, strategy=each).step().bound for each in ("genetic", "patent", "fedavg")]
    assert bounds == [2, None, None]
    assert Driver(6, evolution={"audit": False}).step().bound is None


@settings(max_examples=120)
@given(
    st.integers(3, 14),
    st.sampled_from(["genetic", "patent", "fedavg"]),
    st.sampled_from([0, 0.1, 0.3]),
    st.integers(0, 10**6),
)
def test_no_run_lets_a_participant_isolate_an_upload(count, strategy, dropout, seed):
    """Every child ever sent is a vector over all uploads ever made, ancestors included."""
    random, rounds = np.random.default_rng(seed), 7
    driver = Driver(count, strategy=strategy, rounds=rounds, seed=seed)
    samples = (10 ** random.uniform(0, 5, count)).astype(int).tolist()
    unit = np.eye(1 + rounds * count)  # the initial model, then each round's uploads
    ancestors, received = [unit[0]], []
    for round in range(rounds):
        absent = [name for name in driver.names if random.random() < dropout][: count - 3]
        picks = random.integers(driver.candidates, size=count).tolist()
        plan = driver.step(
            lambda *_: random.lognormal(0, 0.4),
            absent,
            samples,
            random.normal(size=count).tolist(),
            picks,
        )
        if not plan.brood:
            continue
        at = {name: 1 + round * count + index for index, name in enumerate(driver.names)}
        sums = [
            sum(weight * unit[at[name]] for name, weight in group.weights.items()) / group.total
            for group in plan.brood.groups
        ]
        for child in plan.brood.children:
            pool = np.array((sums + ancestors)[: len(child.averages)])
            received += [*child.weights @ pool, child.averages @ pool]
        ancestors = sums
    received = np.array(received) / np.sum(received, axis=1, keepdims=True)
    for participant in range(count):
        own = [0, *range(1 + participant, len(unit), count)]
        _, sizes, basis = np.linalg.svd(np.delete(received, own, axis=1), full_matrices=False)
        # The combination of what it knows that comes closest to each other upload.
        known = basis[sizes > 1e-9]
        closest = np.abs(known.T @ known)
        shares = closest.diagonal() / (closest.sum(1) + 1e-9)
        assert shares.max(initial=0) <= 0.6 + 1e-6
