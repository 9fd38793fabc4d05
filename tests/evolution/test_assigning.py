import numpy as np
import pytest
from scripted import Scripted, groups
from support import NAMES, Seeker

from fedga_secure.aggregation.group_rule import WHOLE
from fedga_secure.evolution import grouping, steps
from fedga_secure.evolution.parents import Plan
from fedga_secure.settings.run import MAX_GROUP_SIZE, Settings

PINNED = [[*"abc"], [*"def"]]


def test_groups_stand_from_round_to_round():
    run = Scripted(10)
    for _ in range(3):
        record = run.play()
        assert (groups(record), record.regrouped) == (["abcd", "efg", "hij"], False)


@pytest.mark.parametrize("how", ["absent", "dropping"])
def test_only_the_group_that_misses_a_member_changes_and_then_changes_back(how):
    run = Scripted(7)
    records = [run.play(), run.play(**{how: "a"}), run.play(**{how: "a"})]
    assert [groups(each) for each in records[1:]] == [["bcd", "efg"]] * 2
    assert [each.regrouped for each in records] == [False, True, False]
    back = [run.play() for _ in range(3)]
    assert groups(back[-1]) == ["abcd", "efg"]
    assert sum(each.regrouped for each in back) == 1


def test_the_partners_of_an_absent_site_join_others_if_they_are_too_few():
    run = Scripted(6)
    records = run.play(), run.play(absent="a"), run.play()
    assert [groups(each) for each in records] == [["abc", "def"], ["bcdef"], ["abc", "def"]]
    assert [each.regrouped for each in records] == [False, True, True]


def test_a_group_that_sits_a_round_out_is_not_regrouped():
    run = Scripted(6)
    records = run.play(), run.play(dropping="a"), run.play()
    assert groups(records[1]) == ["def"]
    assert records[1].left_out["b"] == steps.INCOMPLETE
    assert not any(each.regrouped for each in records)


@pytest.mark.parametrize("options", [{}, {"strategy": "patent"}, {"per_round": 6}])
def test_regrouped_is_true_exactly_when_some_site_has_other_partners(options):
    random, run, partners = np.random.default_rng(1), Scripted(11, **options), {}
    for _ in range(12):
        absent, dropping = ([n for n in NAMES[3:11] if random.random() < 0.08] for _ in range(2))
        record = run.play(absent=absent, dropping=dropping)
        now = {name: group for group in groups(record) for name in group}
        assert record.regrouped == any(partners.get(name, now[name]) != now[name] for name in now)
        partners |= now
    assert any(record.regrouped for record in run.records)


def test_a_site_that_keeps_missing_its_upload_rests_ever_longer_and_is_taken_back():
    run = Scripted(4)
    records = [run.play(dropping="a") for _ in range(8)]
    assert all(groups(each) == ["bcd"] for each in records)
    tried = [each.round for each in records if each.left_out["a"] != steps.RESTING]
    assert tried == [1, 2, 4, 8]
    assert [groups(run.play()) for _ in range(8)] == [["bcd"]] * 7 + [["abcd"]]
    run.play(dropping="a")  # its count has begun anew
    assert groups(run.play()) == ["abcd"]


def test_a_resting_site_is_asked_if_the_round_would_otherwise_sum_nothing():
    run = Scripted(4)
    for _ in range(4):
        run.play(dropping="a")
    record = run.play(dropping="b")
    assert groups(record) == ["acd"] and record.left_out.keys() == {"b"}
    assert groups(run.play()) == ["abcd"]


@pytest.mark.parametrize(("count", "options"), [(3, {}), (6, {"groups": PINNED})])
def test_a_site_that_its_partners_cannot_do_without_never_rests(count, options):
    run = Scripted(count, **options)
    for _ in range(2):
        assert "abc" not in groups(run.play(dropping="a"))
    assert "abc" in groups(run.play())
    assert not any(record.regrouped for record in run.records)


@pytest.mark.parametrize(
    ("standing", "present", "expected"),
    [
        ("abcd efg", "bcdefg", "bcd efg"),
        ("abc defg hij", "bcdefghij", "cdefg bhij"),
        ("abc def ghi", "bcefghi", "ghi bcef"),
        ("abc def", "af", ""),
    ],
)
def test_mending_changes_few_groups_and_leaves_none_too_small(standing, present, expected):
    mended = grouping.mended(tuple(map(tuple, standing.split())), present, Settings())
    assert ["".join(group) for group in mended] == expected.split()


def test_a_pinned_group_is_never_mended():
    pinned = tuple("abcd"), tuple("efg")
    assert grouping.mended(pinned, "bcdefg", Settings(groups=pinned)) == pinned[1:]


def test_a_large_group_is_cut_into_small_ones_that_share_its_parent_by_their_samples():
    samples = {f"site-{index:03}": 100 + index for index in range(100)}
    plan = Plan.of(grouping.split([*samples], 3, 3), samples, samples, Settings())
    assert sorted(name for group in plan.groups for name in group.names) == [*samples]
    assert all(3 <= len(group.names) <= MAX_GROUP_SIZE for group in plan.groups)
    for parent in range(3):
        own = [group for group in plan.groups if group.parent == parent]
        sizes = np.array([sum(samples[name] for name in group.names) for group in own])
        assert sum(group.share for group in own) == WHOLE
        assert [group.share for group in own] == pytest.approx(WHOLE * sizes / sizes.sum(), abs=1)


@pytest.mark.parametrize("scheme", ["plain", "ckks"])
@pytest.mark.parametrize("dropping", ["", "a", "abc", "af", "abcfgh"])
def test_the_model_is_the_mean_of_those_who_were_summed_whoever_drops_out(scheme, dropping):
    learners = {name: Seeker(target, 100 + target, 1) for target, name in enumerate(NAMES[:10])}
    run = Scripted(10, None, learners, strategy="fedavg", scheme=scheme)
    record = run.play(dropping=dropping)
    summed = [learners[name] for name in "".join(groups(record))]
    assert len(summed) >= {"abc": 5}.get(dropping, 10 - len(dropping))
    mean = np.average([each.target for each in summed], weights=[each.samples for each in summed])
    assert run.candidates()[0].tolist() == pytest.approx([mean] * 5, abs=0.01)
