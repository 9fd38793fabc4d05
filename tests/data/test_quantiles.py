"""Pooled quantiles: right, small, and silent about single people."""

import numpy as np
import pytest

from fedga_secure.config.data import Schema
from fedga_secure.data.census import Census
from fedga_secure.data.rows import Rows
from fedga_secure.errors import DataError
from fedga_secure.protocol.tallies import MAX_STAGES

SCHEMA = Schema(task="classification", classes=("a", "b"), numbers=("x",))


def pool(values, groups=None, schema=SCHEMA, sites=3):
    """The totals over sites that share the values out, and how many numbers each one sent."""
    values = np.asarray(values, float)
    y = values if schema.task == "regression" else np.zeros(len(values), int)
    rows = Rows(values[:, None], np.zeros((len(values), 0), np.int32), y, groups=groups)
    site = (np.arange(len(rows)) if groups is None else groups) % sites
    parts = [Census(rows.take(np.flatnonzero(site == k)), schema, False, 0) for k in range(sites)]
    pooled = []
    while (tallies := [part.tally(pooled) for part in parts])[0]:
        assert all(0 <= n < 2**tally.bits for tally in tallies for n in tally.numbers)
        pooled.append(tuple(map(sum, zip(*(tally.numbers for tally in tallies), strict=True))))
    assert len(pooled) <= MAX_STAGES
    return parts[0].totals(pooled), sum(map(len, pooled))


def scale_of(values, groups=None):
    return pool(values, groups)[0].scales[0]


@pytest.mark.parametrize(
    ("mean", "spread"), [(0, 1), (-119, 2), (1.7e9, 1e4), (1e12, 10), (1e-7, 1e-8), (1e15, 1e14)]
)
def test_quantiles_match_the_pooled_values_at_any_magnitude(mean, spread):
    values = np.random.default_rng(0).normal(mean, spread, 3000)
    totals, sent = pool(values)
    (scale,) = totals.scales
    ranks = np.sort(values).searchsorted(scale.edges) / len(values)
    assert ranks == pytest.approx(np.linspace(0, 1, 65), abs=0.03)
    assert abs(scale.mean - values.mean()) < 0.02 * spread
    assert scale.spread == pytest.approx(values.std(), rel=0.03, abs=0)
    assert totals.rows == 3000
    assert sent < 1500


def test_a_column_of_mostly_zeros_keeps_its_detail():
    values = np.r_[np.zeros(9000), np.random.default_rng(0).uniform(100, 5000, 1000)]
    assert len(scale_of(values).edges) > 20


@pytest.mark.parametrize("seed", range(20))
def test_no_figure_follows_one_person_however_many_rows_they_have(seed):
    random = np.random.default_rng(seed)
    people = random.normal(70, 12, random.integers(7, 80))
    groups = np.repeat(np.arange(len(people)), 40)

    def with_largest(value):
        return scale_of(np.where(people == people.max(), value, people)[groups], groups)

    scale = with_largest(1234567.8)
    assert scale == with_largest(98765432101.2)
    assert max(scale.edges) < people.max() + 5  # by rounding alone
    assert not np.isclose(people[:, None], [*scale.edges, scale.mean], rtol=1e-7).any()
    assert len(scale.edges) <= max(2, len(people) / 5)


def test_an_edge_is_no_persons_value_even_where_rows_cannot_be_told_apart():
    salaries = np.random.default_rng(0).integers(30_000, 90_000, 30) | 1
    scale = scale_of(np.repeat(salaries, 40))
    assert len(scale.edges) > 20
    assert not {*scale.edges, scale.median} & {*salaries}


def test_a_site_sends_nothing_that_follows_a_values_last_digits():
    values = np.random.default_rng(0).integers(0, 40, 200) + 1000.25
    rows = [
        Rows(x[:, None], np.zeros((200, 0), np.int32), np.zeros(200))
        for x in (values, values + 1e-6)
    ]
    sites, pooled = [Census(each, SCHEMA, False, 0) for each in rows], []
    for _ in range(2):
        one, other = (site.tally(pooled).numbers for site in sites)
        assert one == other
        pooled.append(tuple(one))


def test_too_few_people_leave_no_figures():
    groups = np.repeat(np.arange(6), 50)
    values = 1000.0 + groups
    assert scale_of(values, groups).model_dump(exclude_defaults=True) == {}
    with pytest.raises(DataError, match="at least 7 people"):
        pool(values, groups, Schema(task="regression", numbers=("x",)))


@pytest.mark.parametrize(
    "codes", [[999] * 8, [-99] * 30, [888, 999, -999] * 6, [1e9], [-9] * 8, [-1, 99] * 6]
)
def test_wild_codes_are_left_out_of_the_scale(codes):
    clean = np.random.default_rng(0).normal(27, 4, 110).round(1)
    scale = scale_of([*clean, *codes])
    low, high = scale.tame
    assert all(not low <= code <= high for code in codes)
    assert low < clean.min() < clean.max() < high
    assert (scale.mean, scale.spread) == pytest.approx((clean.mean(), clean.std()), rel=0.2)


@pytest.mark.parametrize(
    "draw",
    [
        lambda random: random.choice([0, 1, 10, 100], 500),
        lambda random: random.lognormal(0, 1, 500),
        lambda random: random.normal(50, 10, 9),
        lambda random: np.r_[np.zeros(497), 5, 50, 500],
    ],
)
def test_long_tails_and_few_values_are_no_codes(draw):
    values = draw(np.random.default_rng(0))
    low, high = scale_of(values).tame
    assert low <= values.min() <= values.max() <= high
