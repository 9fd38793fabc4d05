import re

import pytest
from scripted import Scripted
from support import Seeker, flat, vector

import fedga_secure as fedga
from fedga_secure.errors import ConfigError


def sites(*samples):
    return [Seeker(target, count, rate=1) for target, count in enumerate(samples)]


def test_a_run_worth_less_than_its_largest_site_is_refused_with_a_share_that_works():
    learners = sites(1000, 100, 100)
    with pytest.raises(ConfigError, match="site-1 alone has 1,000") as refusal:
        fedga.train(vector([0.0]), learners, rounds=1)
    assert not learners[0].trained
    share = float(re.search(r"set max_share = ([\d.]+)", str(refusal.value))[1])
    assert fedga.train(vector([0.0]), learners, rounds=1, max_share=share).history[0].capped
    with pytest.raises(ConfigError):
        fedga.train(vector([0.0]), learners, rounds=1, max_share=share - 0.01)


@pytest.mark.parametrize("strategy", ["fedavg", "genetic"])
def test_without_a_cap_the_mean_is_weighted_by_samples(strategy):
    samples = 100_000, 10, 10, 20, 30, 5000
    options = {"strategy": strategy, "max_share": 1, "evolution": fedga.Evolution(audit=False)}
    result = fedga.train(vector([9.0]), sites(*samples), rounds=1, **options)
    expected = sum(target * count for target, count in enumerate(samples)) / sum(samples)
    assert flat(result.model).item() == pytest.approx(expected, abs=0.002)
    assert not result.history[0].capped


def test_there_are_fewer_groups_where_the_cap_would_bite():
    assert len(Scripted(6).play().groups) == 2
    (group,) = Scripted(6, [100] * 5 + [600]).play().groups
    assert max(group.values()) == 600
