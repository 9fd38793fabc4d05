"""Neither the model nor a site's update shows a person who stands alone."""

import csv
import io
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from support import ok, write_csv

from fedga_secure.analyses.scaling.scale import Scale
from fedga_secure.analyses.sums import add_up
from fedga_secure.config.data import Schema
from fedga_secure.config.file import Config
from fedga_secure.data.preprocessing import Design, Preprocessing
from fedga_secure.data.rows import Rows
from fedga_secure.data.site import RowLearner
from fedga_secure.errors import ConfigError, DataError
from fedga_secure.runtime.config_job import from_config
from fedga_secure.runtime.local import LocalRun

NUMBERS, CLASSES = ("age", "dose"), ("no", "yes", "rare")
AGE, DOSE = range(2)
OWN_MODEL = """
from torch import nn
def make(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))
"""


def patients(count=100, seed=0):
    """Rows with an age, a dose of zero, one of three diagnoses, and one of two classes."""
    random = np.random.default_rng(seed)
    numbers = np.column_stack([random.choice([40.0, 50, 60], count), np.zeros(count)])
    codes = random.choice(np.int32([1, 1, 1, 2, 3]), (count, 1))
    return Rows(numbers, codes, random.integers(2, size=count))


def learner(rows, task="classification", **settings):
    """A site of a run whose preprocessing has a weight for the diagnoses 1 to 8."""
    config = Config(**settings)
    classes = CLASSES if task == "classification" else ()
    columns = Schema(task=task, classes=classes, numbers=NUMBERS, hashed={"diagnosis": 8})
    scales = [Scale(mean=55, spread=10, edges=(30, 50, 90), span=60), Scale()]
    scales += [Scale()] * (task == "regression")
    design = Preprocessing.of_run(config, Design.of(columns, config.model), 300, scales)
    return RowLearner("north", rows, None, config, design)


def update(site):
    """All parameters after one round."""
    model = site.preprocessing.build(Path.cwd())
    torch.manual_seed(0)
    site.train(model, 1)
    return torch.nn.utils.parameters_to_vector(model.parameters())


def with_cell(rows, field, at, value):
    changed = getattr(rows, field).copy()
    changed[at] = value
    return replace(rows, **{field: changed})


def a_training_row(rows, **settings):
    """The place of a row that is not held out, and whose age is the highest."""
    marked = learner(replace(rows, sites=np.arange(len(rows))), **settings).training
    return marked.sites[marked.numbers[:, AGE].argmax()]


@pytest.mark.parametrize(("min_people", "guessed"), [(1, (0.95, 1)), (5, (0.35, 0.65))])
def test_the_model_does_not_tell_the_outcome_of_those_who_are_alone_with_a_code(
    min_people, guessed
):
    random = np.random.default_rng(0)
    codes = [f"K{k % 4}" if k % 3 else f"R{k}" for k in range(450)]
    rows = zip(random.integers(20, 90, 450), codes, random.integers(2, size=450), strict=True)
    write_csv("t.csv", [["age", "diagnosis", "y"], *rows])
    data = {"path": "t.csv", "target": "y"}
    config = Config(scheme="plain", participants=3, rounds=3, min_people=min_people, data=data)
    job = from_config(config)
    model = LocalRun(job, config).run().model

    trained = Rows.joined([site.training for site in job.learners.values()])
    alone = trained.take(np.flatnonzero([name.startswith("r") for name in trained.names[:, 0]]))
    weights = model.additive.codes.detach().numpy()[job.scaling.coded(alone).codes[:, 0]]
    assert guessed[0] <= np.mean(weights.argmax(1) == alone.y) <= guessed[1]
    if min_people > 1:
        assert job.scaling.vocabulary == {"diagnosis": ("k0", "k1", "k2", "k3")}
        assert not model.additive.codes[5:].any()
        assert not model.network.codes[5:].any()


@pytest.mark.parametrize(
    "model", [{}, {"factory": "own_small_model:make"}], ids=["built-in", "own"]
)
@pytest.mark.parametrize(
    ("field", "column", "usual", "rare"),
    [
        pytest.param("codes", 0, 1, 7, id="a rare code"),
        pytest.param("codes", 0, 1, 0, id="a missing code"),
        pytest.param("codes", 0, 1, -1, id="an unknown code"),
        pytest.param("numbers", AGE, 50, np.nan, id="a missing number"),
        pytest.param("numbers", AGE, 50, 9999, id="a number that is read as missing"),
        pytest.param("numbers", AGE, 60, 89, id="an extreme number"),
        pytest.param("numbers", AGE, 50, 52, id="a number between the others"),
        pytest.param("numbers", DOSE, 0, 3, id="the only dose"),
    ],
)
def test_an_update_is_the_same_whether_or_not_one_person_stands_out(
    field, column, usual, rare, model
):
    Path("own_small_model.py").write_text(OWN_MODEL)
    rows = patients()
    cell = a_training_row(rows), column

    def differs(min_people):
        one, other = (
            update(learner(with_cell(rows, field, cell, value), model=model, min_people=min_people))
            for value in (usual, rare)
        )
        return not torch.equal(one, other)

    assert differs(min_people=1)
    assert not differs(min_people=5)


@pytest.mark.parametrize("task", ["classification", "survival"])
def test_the_few_with_a_rare_outcome_do_not_show_their_values(task):
    rows = patients()
    if task == "survival":
        rows = replace(rows, y=np.arange(100.0), events=np.arange(100) < 4)
    else:
        rows = with_cell(rows, "y", slice(4), 2)
    older = with_cell(rows, "numbers", (slice(4), AGE), 60)
    for min_people, is_hidden in [(1, False), (5, True)]:
        one, other = (update(learner(each, task, min_people=min_people)) for each in (rows, older))
        assert torch.equal(one, other) == is_hidden


def test_an_extreme_target_does_not_show_whose_it_is():
    rows = replace(patients(), y=np.arange(100.0))
    site = learner(replace(rows, sites=np.arange(100)), "regression")
    highest = site.training.sites[-2:]
    rows = with_cell(rows, "codes", highest, [[2], [3]])
    held = np.setdiff1d(np.arange(100), site.training.sites)
    assert held.max() < highest.min()  # so that both tables hold out the same rows
    tables = [with_cell(rows, "y", highest, pair) for pair in ([100, 900], [900, 100])]
    for min_people, is_hidden in [(1, False), (5, True)]:
        one, other = (update(learner(each, "regression", min_people=min_people)) for each in tables)
        assert torch.equal(one, other) == is_hidden


def trains_code(site, code):
    model = site.preprocessing.build(Path.cwd())
    site.train(model, 1)
    return bool(model.additive.codes[code].any())


@pytest.mark.parametrize(
    ("visits", "is_trained"), [([20], False), ([20, 1, 1, 1, 1, 1, 1], False), ([3] * 7, True)]
)
def test_people_count_and_not_their_rows(visits, is_trained):
    groups = np.r_[np.repeat(np.arange(len(visits)), visits), np.arange(10, 200)]
    rows = with_cell(patients(len(groups)), "codes", slice(sum(visits)), 7)
    site = learner(replace(rows, groups=groups), training={"holdout": 0.01, "epochs": 1})
    assert 0 in site.training.groups
    assert trains_code(site, 7) == is_trained


def test_held_out_people_do_not_count():
    rows = replace(patients(), sites=np.arange(100))
    site = learner(rows)
    for training, is_trained in [(4, False), (5, True)]:
        chosen = [*site.training.sites[:training], *site.held_out.sites]
        assert trains_code(learner(with_cell(rows, "codes", chosen, 7)), 7) == is_trained


def test_only_the_people_that_a_round_draws_count():
    rows = with_cell(patients(1000), "codes", slice(20), 7)
    site = learner(rows, training={"batch_size": 25, "local_steps": 2})
    torch.manual_seed(0)
    assert not any(trains_code(site, 7) for _ in range(5))
    assert trains_code(learner(rows, training={"epochs": 1}), 7)


def test_a_site_of_too_few_people_does_not_train(caplog):
    site = learner(replace(patients(), groups=np.arange(100) % 4))
    untrained = site.preprocessing.build(Path.cwd())
    assert torch.equal(update(site), torch.nn.utils.parameters_to_vector(untrained.parameters()))
    assert "north has under 5 people" in caplog.text
    with pytest.raises(ConfigError, match="would train on 4 rows"):
        learner(patients(), training={"batch_size": 2, "local_steps": 2})


def prepared(*sites, task="classification", **settings):
    """The preprocessing that these sites' rows give."""
    config = Config(**settings)
    classes = CLASSES if task == "classification" else ()
    columns = Schema(task=task, classes=classes, numbers=NUMBERS, hashed={"diagnosis": 2})
    design = Design.of(columns, config.model)
    learners = [RowLearner("north", rows, None, config, design) for rows in sites]
    add_up(each.preparation() for each in learners)
    return learners[0].preprocessing


@pytest.mark.parametrize(
    ("task", "outcome"),
    [
        ("classification", {"y": 1 * (np.arange(100) < 4)}),
        ("survival", {"events": np.arange(100) < 4}),
        ("regression", {"y": np.arange(100.0), "groups": np.arange(100) % 4}),
    ],
)
def test_an_outcome_that_no_site_may_learn_is_refused_before_training(task, outcome):
    rows = replace(patients(), **outcome)
    with pytest.raises(DataError, match=r"no site has 5 people.*min_people"):
        prepared(rows, rows, rows, task=task)


def test_class_weights_do_not_count_a_rare_class(caplog):
    rows = with_cell(patients(), "y", slice(3), 2)
    assert prepared(rows, rows, data={"class_weights": "balanced"}).class_weights[2] == 1
    assert "in the class 'rare'" in caplog.text


def test_a_column_with_too_few_slots_says_so(caplog):
    names = np.repeat(["a", "b", "c"], [20, 50, 30]).astype(object)[:, None]
    assert prepared(replace(patients(), names=names)).vocabulary == {"diagnosis": ("b", "c")}
    assert "give it 3 under [columns.hashed]" in caplog.text


def test_a_common_code_keeps_its_name_and_a_mistyped_one_is_unknown():
    grades = np.random.default_rng(0).choice(["I", "II", "IV"], 600, p=[0.6, 0.3, 0.1])
    rows = [[k % 7, grade, int(grade == "IV")] for k, grade in enumerate(grades)]
    write_csv("t.csv", [["day", "grade", "y"], *rows])
    options = ["--participants", 3, "--rounds", 8, "--scheme", "plain", "--out", "run"]
    ok("run", "--data", "t.csv", "--target", "y", *options)
    assert json.loads(Path("run/preprocessing.json").read_text())["vocabulary"] == {"grade": ["iv"]}

    slips = [f"I{letter}" for letter in "ABCDEFGHJKLMNOPQRSTU"]
    write_csv("new.csv", [["day", "grade"], *([1, grade] for grade in ["IV", *slips])])
    known, *unknown = csv.DictReader(io.StringIO(ok("predict", "run", "new.csv")))
    assert float(known["probability_1"]) > 0.5
    assert not known["warning"]
    assert len({row["probability_1"] for row in unknown}) == 1
    assert all("grade" in row["warning"] for row in unknown)
