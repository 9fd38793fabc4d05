import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedga_secure.errors import PrivacyError
from fedga_secure.evolution import privacy
from fedga_secure.evolution.planner import Memory, Planner
from fedga_secure.evolution.population import Group, Report
from fedga_secure.evolution.strategies import strategy_for
from fedga_secure.settings.run import Settings


class Driver:
    """Feeds a planner reports, and follows each child as weights on (participant, round)."""

    def __init__(self, count, **options):
        chosen = Settings(**{"rounds": 99} | options)
        self.planner = Planner(chosen, strategy_for(chosen), Memory(), genes=2)
        self.names = [f"p{index:02}" for index in range(count)]
        self.round, self.candidates = 0, 1

    def step(self, losses=None, absent=(), samples=None, fitness=None, picks=None):
        self.round += 1
        losses = losses or (lambda name, k: 1 / self.round)
        reports = {
            name: Report(
                samples[at] if samples else 100,
                tuple(losses(name, k) for k in range(self.candidates)),
                picks[at] if picks else 0,
                fitness[at] if fitness else 0.5,
            )
            for at, name in enumerate(self.names)
            if name not in absent
        }
        plan = self.planner.plan(self.round, reports)
        self.candidates = len(plan.recipe.weights)
        return plan

    def without(self, name):
        return {k for k, omitted in enumerate(self.planner._omitted()) if name in omitted}


def members(plan):
    return sorted(sorted(group.weights) for group in plan.groups)


def real_weights(recipe):
    weights = recipe.weights * recipe.totals
    return weights / weights.sum(-1, keepdims=True)


def test_groups_stay_fixed_and_siblings_come_now_and_then():
    driver = Driver(10)
    plans = [driver.step() for _ in range(9)]
    assert [len(plan.recipe.weights) for plan in plans] == [4, 1, 1, 1, 4, 1, 1, 1, 4]
    assert all(members(plan) == members(plans[0]) and not plan.regrouped for plan in plans)
    assert sorted(map(len, members(plans[0]))) == [3, 3, 4]


def test_a_child_extrapolates_from_its_ancestors():
    driver = Driver(9)
    *_, plan = (driver.step() for _ in range(4))
    assert real_weights(plan.recipe)[0, 0] == pytest.approx([1.9 / 3] * 3 + [-0.3] * 3, abs=0.002)
    assert not plan.recipe.averages[:, 3:].any()


def test_the_guard_drops_momentum_when_the_loss_stays_up():
    driver = Driver(3)
    momenta = [
        driver.step(lambda *_, loss=loss: loss).momentum for loss in (4, 3, 2, 1, 1.2, 1.2, 0.9)
    ]
    assert momenta[3:] == [0.9, 0.9, 0, 0.9]


def test_the_gate_leaves_out_whom_the_model_serves_ever_worse():
    driver = Driver(10)
    for _ in range(4):
        plan = driver.step(lambda name, k: driver.round if name == "p03" else 1 / driver.round)
    assert list(plan.left_out) == ["p03"]
    assert plan.regrouped


@pytest.mark.parametrize(("exempt", "excluded"), [((), ["p04"]), (("p04",), [])])
def test_strikes_single_out_a_harmful_participant(exempt, excluded):
    driver = Driver(10, exempt=exempt)
    for _ in range(8):
        clean = driver.without("p04")
        plan = driver.step(lambda name, k, clean=clean: (1 if k in clean else 2) / driver.round)
    assert driver.planner.memory.strikes.excluded == excluded
    assert ("p04" in plan.uploads) == (not excluded)


def test_one_liar_cannot_cause_a_strike_or_stop_momentum():
    driver = Driver(10)
    for _ in range(6):
        lie = 1e6 * driver.round
        plan = driver.step(
            lambda name, k, lie=lie: (0 if k == 1 else lie) if name == "p00" else 1 / driver.round
        )
        assert not driver.planner.memory.strikes.counts
    assert plan.momentum == 0.9


def test_a_spoilt_candidate_is_replaced_by_its_parents():
    driver = Driver(9)
    driver.step(), driver.step()
    plan = driver.step(lambda *_: 50)
    assert (plan.uploads, len(plan.recipe.weights)) == ([], 4)


def test_a_group_sits_out_an_absence_and_is_reformed_only_if_it_lasts():
    driver = Driver(9)
    first = members(driver.step())
    short = driver.step(absent=["p00"])
    assert (members(short), short.regrouped) == (first[1:], False)
    assert members(driver.step()) == first
    driver.step(absent=["p00"])
    lasting = driver.step(absent=["p00"])
    assert (len(lasting.uploads), lasting.regrouped) == (8, True)


@pytest.mark.parametrize("strategy", ["genetic", "patent", "fedavg"])
@pytest.mark.parametrize("fitness", [0.0, -3.0, 0.7])
def test_equal_zero_and_negative_fitness(strategy, fitness):
    plan = Driver(6, strategy=strategy).step(lambda *_: -fitness, fitness=[fitness] * 6)
    assert plan.mean_fitness == pytest.approx(fitness)
    assert len(plan.uploads) >= 5


def test_fedavg_weighs_by_samples():
    samples = [100, 200, 300, 400, 500]
    (group,) = Driver(5, strategy="fedavg").step(samples=samples).groups
    shares = [weight / group.total for weight in group.weights.values()]
    assert shares == pytest.approx([count / 1500 for count in samples], abs=1e-4)


@pytest.mark.parametrize(
    "groups",
    [
        [{"a": 1, "b": 1}],
        [{"a": 2, "b": 1, "c": 1}],
        [{"a": 1, "b": 1, "c": 0}],
        [{"a": 1, "b": 1, "c": 1}] * 2,
    ],
)
def test_the_privacy_check_refuses(groups):
    with pytest.raises(PrivacyError):
        privacy.check([Group(weights, 1, 0) for weights in groups], "abc", 3)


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
        at = [1 + round * count + driver.names.index(name) for name in plan.uploads]
        sums = [sum(weight * unit[at[i]] for i, weight in g.items()) for g in plan.recipe.groups]
        pool = np.array((sums + ancestors)[: len(plan.recipe.totals)])
        assert pool.sum(1) == pytest.approx(plan.recipe.totals)
        received += [
            *(plan.recipe.weights @ pool).reshape(-1, len(unit)),
            *plan.recipe.averages @ pool,
        ]
        ancestors = sums or ancestors
    received = np.array(received) / np.sum(received, axis=1, keepdims=True)
    for participant in range(count):
        own = [0, *range(1 + participant, len(unit), count)]
        _, sizes, basis = np.linalg.svd(np.delete(received, own, axis=1), full_matrices=False)
        # The combination of what it knows that comes closest to each other upload.
        known = basis[sizes > 1e-9]
        closest = np.abs(known.T @ known)
        shares = closest.diagonal() / (closest.sum(1) + 1e-9)
        assert shares.max(initial=0) <= 0.6 + 1e-6
