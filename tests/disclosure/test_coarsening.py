"""Every value of a coarsened column is shared, and little else is changed."""

from collections import Counter

import numpy as np
import pytest

from fedga_secure.disclosure.coarsening import UNKNOWN, coarse_codes, coarse_numbers

COLUMNS = {
    "measure": lambda random, rows: random.lognormal(0, 2, rows),
    "whole": lambda random, rows: random.poisson(3, rows),
    "mostly zero": lambda random, rows: random.random(rows) * (random.random(rows) < 0.05),
    "few gaps": lambda random, rows: np.where(random.random(rows) < 0.03, np.nan, np.arange(rows)),
    "few values": lambda random, rows: np.where(random.random(rows) < 0.95, np.nan, 1.0),
}


def assert_shared(values, people, min_people):
    values = np.nan_to_num(values, nan=-7)
    for value in np.unique(values):
        rows_of = Counter(people[values == value].tolist())
        assert len(rows_of) >= min_people
        assert 2 * max(rows_of.values()) <= rows_of.total()


@pytest.mark.parametrize("kind", COLUMNS)
@pytest.mark.parametrize("has_groups", [False, True])
def test_every_value_is_shared_by_enough_people(kind, has_groups):
    for seed in range(30):
        random = np.random.default_rng(seed)
        min_people, count = random.choice([3, 5, 10]), random.integers(30, 120)
        people = np.repeat(np.arange(count), random.geometric(0.3, count) if has_groups else 1)
        values = COLUMNS[kind](random, count).astype(float)[people]
        given = people if has_groups else None
        assert_shared(coarse_numbers(values, given, min_people), people, min_people)
        codes = np.nan_to_num(values).clip(0, 50).astype(np.int32)
        assert_shared(coarse_codes(codes, given, min_people), people, min_people)


def test_values_that_are_shared_already_stay_as_they_are():
    values = np.repeat([np.nan, -1.5, 0, 0.1, 1e9], [5, 7, 93, 5, 6])
    np.testing.assert_array_equal(coarse_numbers(values, None, 5), values)


def test_a_measure_hardly_moves():
    values = np.random.default_rng(0).normal(size=500)
    assert np.corrcoef(values, coarse_numbers(values, None, 5))[0, 1] > 0.99


@pytest.mark.parametrize(
    ("rare", "becomes"), [([3], 2), ([3, 3, 4, UNKNOWN], 2), ([3, 3, 4, 5, UNKNOWN], UNKNOWN)]
)
def test_rare_codes_are_unknown_unless_that_would_be_rare_too(rare, becomes):
    common = [0] * 5 + [1] * 6 + [2] * 9
    coarse = coarse_codes(np.array(common + rare), None, 5)
    assert coarse.tolist() == common + [becomes] * len(rare)
