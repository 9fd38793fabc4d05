"""Finding the sites' names by sums alone."""

import numpy as np
import pytest

from fedga_secure.analyses.sums import add_up
from fedga_secure.analyses.union import union
from fedga_secure.analyses.vocabulary import Vocabulary, vocabularies
from fedga_secure.errors import DataError


@pytest.mark.parametrize("idle", [1, 40], ids=["first table", "a table that must grow"])
def test_every_name_is_found(idle):
    random = np.random.default_rng(0)
    sites = [{f"K{code}" for code in random.integers(1500, size=600)} for _ in range(4)]
    sites += [set()] * idle + [{"", "ends in\0", "x" * 15, "x" * 16, "\U0001f600" * 1000}]
    assert add_up(union(names) for names in sites) == set().union(*sites)


def test_the_sums_are_the_same_whichever_site_has_a_name():
    def sums(*sites):
        running = [union(names) for names in sites]
        counts = sum(next(each)[0] for each in running)
        return counts.tolist(), sum(each.send([counts])[0] for each in running).tolist()

    assert sums({"a", "b"}, {"b"}, {"c"}) == sums({"b", "c"}, set(), {"a", "b"})


def test_a_faulty_table_is_refused():
    def faulty():
        honest, sums = union({"a"}), None
        while True:
            sums = yield [term + (term.ndim == 2) for term in honest.send(sums)]

    with pytest.raises(DataError, match="do not add up"):
        add_up([union({"b"}), faulty()])


def test_the_commonest_names_get_the_slots_of_a_full_column():
    north = [{"a": 5, "b": 6, "z": 900}, {"a": 5}, {"no room": 9}]
    south = [{"a": 5, "c": 7}, {"two words": 5}, {}]
    assert add_up(vocabularies(offered, [2, 8, 0]) for offered in (north, south)) == [
        Vocabulary(("a", "z"), left_out=2),
        Vocabulary(("a", "two words"), left_out=0),
        Vocabulary((), left_out=0),
    ]
