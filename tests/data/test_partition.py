"""Dividing rows among sites, and between training and test."""

import numpy as np
import pytest
from support import write_csv

from fedga_secure.config.file import Config
from fedga_secure.data import sources

ROWS = [[number + 0.5, number % 2] for number in range(60)]


def set_aside(rows, split="iid", **settings):
    """The numbers of each site's test rows."""
    data = {"path": write_csv("t.csv", [["x", "y"], *rows]), "target": "y", "split": split}
    loaded = sources.load(Config(data=data, participants=3, seed=7, **settings))
    return [np.sort(test.numbers[:, 0].astype(int)).tolist() for test in loaded.tests.values()]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [[13, 20, 25, 52], [18, 37, 39, 44], [1, 46, 47, 54]]),
        ({"split": "dirichlet"}, [[0, 38], [26, 44, 56], [3, 13, 25, 31, 47, 48, 50]]),
        ({"privacy": {"epsilon": 1}}, [[17, 27], [15, 18, 28], [14, 21, 53]]),
    ],
)
def test_a_seed_sets_the_same_rows_aside_as_in_release_0_2(settings, expected):
    """Otherwise a run that goes on would be tested on rows that it has trained on."""
    assert set_aside(ROWS, **settings) == expected


def test_under_privacy_neither_order_nor_others_labels_move_anyone():
    private = {"privacy": {"epsilon": 1}}
    changed = [[0.5, 1], *ROWS[:0:-1]]
    others = [[number for number in site if number] for site in set_aside(changed, **private)]
    assert others == set_aside(ROWS, **private)
