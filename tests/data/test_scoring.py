"""Neither a site's score nor the published history is an equation in a few people's outcomes."""

import itertools
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import ok, write_csv

from fedga_secure.analyses.scaling.scale import Scale
from fedga_secure.config.data import Schema
from fedga_secure.config.file import Config
from fedga_secure.data.preprocessing import Design, Preprocessing
from fedga_secure.data.rows import Rows
from fedga_secure.data.site import RowLearner
from fedga_secure.disclosure.scores import coarse_score
from fedga_secure.runtime.config_job import from_config
from fedga_secure.runtime.local import LocalRun


def site_of(visits, **settings):
    """A site whose people have so many rows each, and a quantity to predict."""
    groups = np.repeat(np.arange(len(visits)), visits)
    numbers, y = np.random.default_rng(0).normal(size=(2, len(groups)))
    rows = Rows(numbers[:, None], np.zeros((len(y), 0), np.int32), y, groups=groups)
    config = Config(**settings)
    design = Design.of(Schema(task="regression", numbers=("x",)), config.model)
    preprocessing = Preprocessing.of_run(config, design, 300, [Scale(), Scale()])
    return RowLearner("north", rows, None, config, preprocessing)


def people_in_the_loss(site):
    """How many people's outcomes the site's loss depends on."""
    model, rows = site.preprocessing.build(Path.cwd()), site.rows
    count = 0
    for person in np.unique(rows.groups):
        changed = replace(rows, y=rows.y + 1e-3 * (rows.groups == person))
        other = RowLearner("north", changed, None, Config(), site.design)
        count += other.score(model).loss != site.score(model).loss
    return count


@pytest.mark.parametrize(
    ("visits", "held_out", "scored"),
    [
        ([1] * 80, 8, 8),
        ([1] * 15, 5, 5),
        ([4] * 20, 5, 5),
        ([1] * 14, 0, 14),
        ([4] * 4, 0, 0),
        ([20] + [1] * 9, 0, 0),
    ],
)
def test_a_score_rests_on_five_people_or_on_nobody(visits, held_out, scored):
    site = site_of(visits)
    assert site.held_out.people == held_out
    assert people_in_the_loss(site) == site.scored_people == scored


def test_a_site_scores_on_all_rows_if_one_person_has_most_of_the_held_out():
    sites = [site_of([1] * 19 + [12], seed=seed) for seed in range(20)]
    found = {(19 in site.held_out.groups, site.scored_people) for site in sites}
    assert found == {(True, 20), (False, 5)}


@pytest.mark.parametrize(
    ("people", "expected"), [(None, 0.2763), (0, 0), (10, 0.3), (15, 0.3), (60, 0.28), (999, 0.276)]
)
def test_a_published_score_is_no_finer_than_one_person_moves_it(people, expected):
    assert coarse_score(0.2763, people) == expected


def study(sizes):
    """Write a file for each site, and return the data section that names them."""
    random = np.random.default_rng(0)
    for name, size in sizes.items():
        x = random.normal(size=size)
        y = 1 * (x + random.logistic(size=size) > 0)
        write_csv(f"{name}.csv", [["x", "y"], *zip(x.round(2), y, strict=True)])
    return {"sites": {name: f"{name}.csv" for name in sizes}, "target": "y"}


@pytest.mark.parametrize(("min_people", "narrows_down"), [(1, True), (5, False)])
def test_the_first_loss_in_the_history_does_not_narrow_down_the_outcomes(min_people, narrows_down):
    data = study(dict.fromkeys("abc", 125))
    config = Config(scheme="plain", rounds=1, min_people=min_people, data=data)
    job = from_config(config)
    (record,) = LocalRun(job, config).run().history

    held_out = job.learners["a"].held_out
    chances = job.scaling.predict(job.build(), held_out)[:, 1]
    outcomes = np.array([*itertools.product((0, 1), repeat=len(held_out))])
    losses = ((outcomes - chances) ** 2).mean(1)
    published = record.losses["a"][0]
    fitting = [coarse_score(loss, job.learners["a"].scored_people) for loss in losses.round(4)]
    assert published in fitting
    assert (fitting.count(published) < len(outcomes) / 10) == narrows_down


def test_the_published_files_have_rounded_means_and_no_small_sites_scores():
    sites = study({"a": 125, "b": 125, "c": 40, "d": 12})["sites"]
    listed = "".join(f'{name} = "{file}"\n' for name, file in sites.items())
    Path("c.toml").write_text(f'[data]\ntarget = "y"\n[data.sites]\n{listed}')
    ok("run", "c.toml", "--scheme", "plain", "--rounds", 3, "--out", "run")

    means = [json.loads(Path("run/summary.json").read_text())["final_loss"]]
    for record in map(json.loads, Path("run/history.jsonl").read_text().splitlines()):
        assert (record["fitness"]["c"], record["losses"]["c"]) == (None, [])
        assert all(
            score == round(score, 1) for score in (record["fitness"]["a"], *record["losses"]["a"])
        )
        means += [record["held_out_loss"], record["mean_fitness"]]
    assert all(mean == round(mean * 20) / 20 for mean in means)  # of 35 people
