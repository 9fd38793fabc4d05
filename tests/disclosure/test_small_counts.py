"""What is left of a sum when a site takes its own part off."""

import numpy as np
import pytest

from fedga_secure.analyses.sums import add_up
from fedga_secure.disclosure.small_counts import head_count, joined_without_any_one_site


@pytest.mark.parametrize(
    ("people", "min_people", "is_enough"),
    [
        ((46, 3, 2), 5, True),
        ((46, 2, 2), 5, False),
        ((46, 3, 2), 6, False),
        ((25, 25, 0), 5, False),
        ((5,), 5, True),
        ((4,), 5, False),
    ],
)
def test_enough_people_must_remain_without_any_one_site(people, min_people, is_enough):
    found = add_up(head_count(each, min_people) for each in people)
    assert (found.people, found.is_enough) == (sum(people), is_enough)


@pytest.mark.parametrize("sizes", [(100, 100, 100), (270, 20, 10), (294, 3, 3)])
def test_a_site_that_takes_its_own_counts_off_still_sees_several_people_in_each_run(sizes):
    random = np.random.default_rng(0)
    sites = np.array([np.bincount(random.integers(400, size=n), minlength=400) for n in sizes])
    starts = add_up(joined_without_any_one_site(own, sites.sum(0), 5, 400) for own in sites)
    in_runs = np.add.reduceat(sites, starts, axis=1)
    assert (in_runs.sum(0) - in_runs).min() >= 5
    assert len(starts) >= (300 - max(sizes)) // 12
