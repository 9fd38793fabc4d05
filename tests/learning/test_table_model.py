"""A site trains only as many of the built-in model's weights as its people can hide among."""

from pathlib import Path

import numpy as np
import pytest
import torch

from fedga_secure.analyses.sums import add_up
from fedga_secure.config.data import Schema
from fedga_secure.config.file import Config
from fedga_secure.data.preprocessing import Design
from fedga_secure.data.rows import Rows
from fedga_secure.data.site import RowLearner
from fedga_secure.data.withholding import without_rare_values

COLUMNS = 10


def prepared(people, sites=1, visits=1, varying=False, **settings):
    """Sites with made-up numbers, and outcomes that are tosses of a coin."""
    config, random = Config(**settings), np.random.default_rng(0)
    numbers = tuple(f"x{column}" for column in range(COLUMNS))
    columns = Schema(task="classification", classes=("no", "yes"), numbers=numbers)
    design, count, learners = Design.of(columns, config.model), people * visits, []
    for site in range(sites):
        rows = Rows(
            random.normal(size=(count, COLUMNS)),
            np.zeros((count, 0), np.int32),
            random.integers(2, size=count if varying else people).repeat(1 if varying else visits),
            groups=np.arange(count) // visits,
        )
        learners.append(RowLearner(f"site-{site}", rows, None, config, design))
    add_up(each.preparation() for each in learners)
    return learners


def update(site, model):
    """Train for a round, and return each parameter's change by its name."""
    before = {name: weights.clone() for name, weights in model.state_dict().items()}
    torch.manual_seed(0)
    site.train(model, 1)
    return {name: weights - before[name] for name, weights in model.state_dict().items()}


def waves_in(change):
    """How many of a column's waves were changed."""
    return int(change.reshape(-1, 50)[:, 2:].any(0).sum())


@pytest.mark.parametrize("optimizer", ["adamw", "adam", "sgd"])
@pytest.mark.parametrize(
    ("site", "waves", "trains_network"),
    [
        ({"people": 48}, 0, False),
        ({"people": 100}, 1, False),
        ({"people": 100, "visits": 3}, 1, False),
        ({"people": 100, "visits": 3, "varying": True}, 3, True),
        ({"people": 200}, 3, True),
        ({"people": 48, "min_people": 1}, 48, True),
    ],
)
def test_the_other_weights_stay_as_they_came(site, waves, trains_network, optimizer):
    (learner,) = prepared(**site, training={"optimizer": optimizer, "epochs": 1})
    model = learner.preprocessing.build(Path.cwd())
    for weights in model.parameters():  # as if larger sites had trained them
        weights.detach().add_(0.01)
    changes = update(learner, model)

    assert changes["additive.numbers"].reshape(-1, 50)[:, 0].all()
    assert waves_in(changes["additive.numbers"]) == waves
    assert waves_in(changes["network.numbers"]) == (waves if trains_network else 0)
    of_network = [change.any() for name, change in changes.items() if name.startswith("network")]
    assert set(map(bool, of_network)) == {trains_network}


def test_the_next_site_to_use_the_model_trains_by_its_own_size():
    (small,), (large,) = prepared(48), prepared(200)
    model = small.preprocessing.build(Path.cwd())
    update(small, model)
    assert waves_in(update(large, model)["network.numbers"]) == 3


@pytest.mark.parametrize(("min_people", "guessed"), [(1, (0.95, 1)), (5, (0.4, 0.7))])
def test_the_sum_of_two_small_sites_is_not_solved_for_their_outcomes(min_people, guessed):
    sites = prepared(48, sites=2, min_people=min_people)
    preprocessing, random = sites[0].preprocessing, np.random.default_rng(0)
    summed = sum(
        update(site, preprocessing.build(Path.cwd()))["additive.numbers"] for site in sites
    )
    weights = summed[1].reshape(COLUMNS, 50)[:, 2:].flatten().numpy()

    shown = Rows.joined(
        [without_rare_values(site.training, min_people, random, has_classes=True) for site in sites]
    )
    ranks = preprocessing.inputs(shown)[1].numpy()
    waves = np.cos(ranks[..., None] * np.pi * np.arange(1, 49)).reshape(len(shown), -1)
    solved = np.linalg.solve(waves @ waves.T + 7 * np.eye(len(shown)), waves @ weights)
    assert guessed[0] <= np.mean((solved > 0) == shown.y) <= guessed[1]
