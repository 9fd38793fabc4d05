"""Figures against scikit-learn, and the sum of several sites against one party with all rows."""

import runpy
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import expit
from scipy.stats import binomtest
from sklearn import metrics
from support import ROOT
from torchsurv import ConcordanceIndex

from fedga_secure.analyses.metrics.bands import pooled_bands
from fedga_secure.analyses.metrics.concordance import pairs
from fedga_secure.analyses.metrics.headline import NAMES, gain, headline
from fedga_secure.analyses.metrics.importance import shuffle
from fedga_secure.analyses.metrics.judge import Evidence, judge, judge_alone, judge_each
from fedga_secure.analyses.metrics.predictions import People, Predictions
from fedga_secure.analyses.metrics.results import Task
from fedga_secure.analyses.metrics.threshold import choose_threshold
from fedga_secure.analyses.sums import add_up
from fedga_secure.analyses.tallies import Tally, advance
from fedga_secure.protocol.tallies import MAX_EVALUATION_STAGES

simulated = runpy.run_path(str(ROOT / "benchmarks" / "intervals.py"))
CASES, TWO = simulated["CASES"], simulated["TWO"]
UNDECIDED = TWO.model_copy(update={"threshold": None})


def drawn(case, people=None, seed=1):
    task, draw, usual = CASES[case]
    return task, draw(np.random.default_rng(seed), people or usual)


def values(results):
    return {name: estimate.value for name, estimate in results.estimates.items()}


def binary(truth, chances, identifiers=None):
    chances = np.asarray(chances, float)
    return Predictions(np.asarray(truth, int), np.column_stack([1 - chances, chances]), identifiers)


def shared_out(rows, sites=4):
    owner = np.arange(len(rows)) if rows.identifiers is None else rows.identifiers
    return [rows.take(np.flatnonzero(owner % sites == site)) for site in range(sites)]


def by_tallies(task, sites):
    """As over a network. Also gives how many numbers a site sent in each stage."""
    pooled = []
    while True:
        steps = [advance(judge(task, site), pooled) for site in sites]
        if not isinstance(steps[0], Tally):
            assert all(step == steps[0] for step in steps)
            return steps[0], [len(sums) for sums in pooled]
        assert all(abs(n) < 2**step.bits for step in steps for n in step.numbers)
        pooled.append(tuple(map(sum, zip(*(step.numbers for step in steps), strict=True))))


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize("decimals", [1, 9])
def test_two_classes_match_scikit_learn(positive, decimals):
    _, rows = drawn("two classes, 250 people")
    rows = replace(rows, predicted=rows.predicted.round(decimals))
    task = TWO.model_copy(update={"positive": TWO.classes[positive], "threshold": 0.3})
    results = judge_alone(task, Evidence(rows))
    cases, chances = rows.truth == positive, rows.predicted[:, positive]
    flagged = chances >= 0.3
    assert values(results) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(cases, flagged),
            "AUROC": metrics.roc_auc_score(cases, chances),
            "PR-AUC": metrics.average_precision_score(cases, chances),
            "sensitivity": metrics.recall_score(cases, flagged),
            "specificity": metrics.recall_score(~cases, ~flagged),
            "PPV": metrics.precision_score(cases, flagged),
            "NPV": metrics.precision_score(~cases, ~flagged),
            "Brier": metrics.brier_score_loss(cases, chances),
        },
        abs=1e-6,
    )
    decided = np.where(flagged, positive, 1 - positive)
    assert results.confusion == metrics.confusion_matrix(rows.truth, decided).tolist()
    assert results.counts["false negatives"] == sum(cases & ~flagged)
    expected = binomtest(sum(cases & flagged), sum(cases)).proportion_ci(method="wilson")
    sensitivity = results.estimates["sensitivity"]
    assert (sensitivity.low, sensitivity.high) == pytest.approx(expected, abs=1e-6)


def test_many_classes_match_scikit_learn():
    task, rows = drawn("four classes, 200 people")
    truth, chances = rows.truth, rows.predicted
    assert values(judge_alone(task, Evidence(rows))) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(truth, chances.argmax(1)),
            "AUROC": metrics.roc_auc_score(truth, chances, multi_class="ovr"),
            "PR-AUC": metrics.average_precision_score(truth, chances),
            "recall": metrics.balanced_accuracy_score(truth, chances.argmax(1)),
            "Brier": metrics.brier_score_loss(truth, chances),
        },
        abs=1e-6,
    )


@pytest.mark.parametrize(("centre", "scale"), [(0, 1), (1e12, 1e3), (0, 1e-9)])
def test_regression_matches_scikit_learn_in_any_unit(centre, scale):
    task, rows = drawn("regression, 500 people")
    task = task.model_copy(update={"centre": centre, "scale": scale})
    rows = Predictions(centre + scale * rows.truth, centre + scale * rows.predicted)
    results, _ = by_tallies(task, [Evidence(part) for part in shared_out(rows)])
    assert values(results) == pytest.approx(
        {
            "R2": metrics.r2_score(rows.truth, rows.predicted),
            "RMSE": metrics.root_mean_squared_error(rows.truth, rows.predicted),
            "MAE": metrics.mean_absolute_error(rows.truth, rows.predicted),
        },
        rel=5e-5,
        abs=0,
    )


def test_pairs_follow_the_definition_with_ties_in_time_and_risk():
    random = np.random.default_rng(0)
    times, risks = random.integers(12, size=(2, 150)).astype(float)
    events = random.random(150) < 0.5
    first = events[:, None] & ((times[:, None] < times) | (times[:, None] == times) & ~events)
    right = first * (np.sign(risks[:, None] - risks) + 1) / 2
    found = pairs(times, events, risks)
    assert found[0].tolist() == (right + right.T).sum(1).tolist()
    assert found[1].tolist() == (first | first.T).sum(1).tolist()


def test_the_federations_c_index_pairs_rows_within_each_site():
    task, rows = drawn("survival, 200 people")
    sites = [Evidence(part) for part in shared_out(rows)]
    own = [judge_alone(task, site).flat() for site in sites]
    together = by_tallies(task, sites)[0].flat()
    weights = [site["pairs"] for site in own]
    assert (together["pairs"], together["events"]) == (sum(weights), rows.events.sum())
    assert together["C-index"] == pytest.approx(
        np.average([site["C-index"] for site in own], weights=weights), abs=2e-5
    )


@pytest.mark.parametrize("case", [case for case in CASES if "survival" not in case])
def test_sums_over_sites_give_the_figures_of_all_rows(case):
    task, rows = drawn(case)
    empty = rows.take(np.arange(0))
    sites = [Evidence(part) for part in [*shared_out(rows), empty]]
    results, sizes = by_tallies(task, sites)
    assert results.flat() == pytest.approx(add_up(judge(task, s) for s in sites).flat(), abs=1e-4)
    exact = judge_alone(task, Evidence(rows))
    assert (results.counts, results.confusion) == (exact.counts, exact.confusion)
    for name, each in exact.estimates.items():
        slack = {"AUROC": 0.004, "PR-AUC": (each.high - each.low) / 3}.get(name, 1e-4)
        assert values(results)[name] == pytest.approx(each.value, abs=slack)
    assert len(sizes) <= MAX_EVALUATION_STAGES


def test_a_rare_class_that_fits_in_one_band_and_is_ranked_first_has_a_perfect_pr_auc():
    rows = binary(np.arange(200) >= 194, expit(np.linspace(-6, 3, 200)))
    found = values(by_tallies(TWO, [Evidence(part) for part in shared_out(rows)])[0])
    assert (found["AUROC"], found["PR-AUC"]) == pytest.approx((1, 1), abs=1e-3)


def test_a_sites_real_sums_are_blurred_and_its_counts_are_not():
    def sums():
        return (yield [np.array([1 / 3, 7.0])])

    first, second = (advance(sums(), [advance(sums(), []).numbers])[0] for _ in range(2))
    assert first[0] != second[0] == pytest.approx(1 / 3, rel=2e-5)
    assert first[1] == second[1] == 7


def test_the_c_index_matches_torchsurv():
    task, rows = drawn("survival, 200 people")
    rows = replace(rows, truth=rows.truth.round(2), predicted=rows.predicted.round(1))
    expected = ConcordanceIndex()(
        *map(torch.tensor, (rows.predicted, rows.events, rows.truth))
    ).item()
    assert values(judge_alone(task, Evidence(rows))) == {"C-index": pytest.approx(expected, 1e-5)}


def test_tallies_stay_small_however_many_rows():
    _, rows = drawn("two classes, 250 people", 100_000)
    _, sizes = by_tallies(UNDECIDED, [Evidence(part, part) for part in shared_out(rows)])
    assert len(sizes) == MAX_EVALUATION_STAGES
    assert 9 * sum(sizes) < 25_000


def test_a_model_that_barely_moves_from_one_half_is_still_ranked():
    _, rows = drawn("two classes, 250 people")
    rows = replace(rows, predicted=0.5 + (rows.predicted - 0.5) / 1000)
    results, _ = by_tallies(TWO, [Evidence(part) for part in shared_out(rows)])
    expected = metrics.roc_auc_score(rows.truth, rows.predicted[:, 1])
    assert values(results)["AUROC"] == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize(
    "case", ["100 people, 10 rows each", "regression, 500 people", "survival, 200 people"]
)
def test_intervals_cover_the_truth(case):
    assert min(simulated["coverage"](*CASES[case], 200, population=50_000).values()) >= 0.89


def test_repeating_a_persons_row_does_not_narrow_an_interval():
    task, rows = drawn("two classes, 250 people")
    once = judge_alone(task, Evidence(rows))
    repeated = judge_alone(task, Evidence(rows.take(np.tile(np.arange(250), 30))))
    assert repeated.counts["people"] == 250
    for name, estimate in once.estimates.items():
        assert repeated.estimates[name].low == pytest.approx(estimate.low, abs=1e-4)


def test_undefined_figures_are_absent_and_perfect_ones_have_an_interval():
    chances = np.linspace(0.6, 0.9, 12)
    assert values(judge_alone(TWO, Evidence(binary([1] * 12, chances)))).keys() == {
        *("accuracy", "sensitivity", "PPV", "Brier")
    }
    perfect = judge_alone(TWO, Evidence(binary([0] * 6 + [1] * 6, chances))).estimates["AUROC"]
    assert perfect.low < 0.9 < perfect.value == perfect.high == 1


def test_no_figure_rests_on_a_few_people_however_many_rows_they_have():
    task, rows = drawn("regression, 500 people")
    results = judge_alone(task, Evidence(replace(rows, identifiers=np.arange(500) % 4)))
    assert results.flat() == {"rows": 500, "people": 4}
    assert not results.points


def test_one_extreme_person_with_many_rows_gets_no_point_or_band_of_their_own():
    task, rows = drawn("regression, 500 people")
    theirs = np.arange(500) < 100
    predicted, owners = np.where(theirs, 50, rows.predicted), np.where(theirs, 0, np.arange(500))
    results = judge_alone(task, Evidence(Predictions(rows.truth, predicted, owners)))
    assert results.points[-1].rows >= 100 + 9
    bands = add_up([pooled_bands(predicted, People(500, owners), 5, alone=True)])
    assert min(len(set(owners[bands.of == band])) for band in range(len(bands.starts))) >= 5


@pytest.mark.parametrize("sizes", [(100, 100, 100), (270, 20, 10), (294, 3, 3)])
def test_a_site_that_subtracts_its_own_counts_still_sees_several_people_in_each_band(sizes):
    scores = np.random.default_rng(0).normal(size=300)
    sites = np.split(scores, np.cumsum(sizes)[:-1])
    bands = add_up(pooled_bands(own, People(len(own)), 5, alone=False) for own in sites)
    counts = np.array([np.histogram(own, [*bands.starts, np.inf])[0] for own in sites])
    assert (counts.sum(0) - counts).min() >= 5
    assert len(bands.starts) >= (300 - max(sizes)) // 12


@pytest.mark.parametrize("threshold", [0.3, 0.5, 0.62])
def test_the_confusion_matrix_less_the_curve_leaves_nobody(threshold):
    _, rows = drawn("two classes, 250 people")
    results, _ = by_tallies(TWO.at(threshold), [Evidence(part) for part in shared_out(rows)])
    flagged = (np.array(results.roc["yes"]) @ np.bincount(rows.truth)).round()
    assert np.sum(rows.predicted[:, 1] >= threshold) in flagged
    assert np.diff(flagged).min() >= 10


@pytest.mark.parametrize("sizes", [(46, 2, 2), (25, 25, 0), (50, 0, 0)])
def test_sums_that_would_tell_of_a_few_people_or_one_site_are_never_made(sizes):
    _, rows = drawn("two classes, 50 people")
    parts = [rows.take(at) for at in np.split(np.arange(50), np.cumsum(sizes)[:-1])]
    results, sent = by_tallies(UNDECIDED, [Evidence(part, part) for part in parts])
    assert (results.flat(), results.threshold) == ({"rows": 50, "people": 50}, 0.5)
    assert sent == [5, 5]


def test_a_tiny_sites_results_cannot_be_had_by_subtraction():
    task, rows = drawn("two classes, 50 people")
    parts = np.split(np.arange(50), [1, 11, 30])
    sites = {name: Evidence(rows.take(at)) for name, at in zip("abcd", parts, strict=True)}
    found = judge_each(task, sites)
    assert [name for name in sites if "positives" in found[name].counts] == ["c", "d"]


def test_the_headline_alone_is_the_first_figure():
    for case in CASES:
        task, rows = drawn(case)
        parts = shared_out(rows)
        first = next(iter(values(add_up(judge(task, Evidence(p)) for p in parts)).items()))
        alone = add_up(headline(task, part) for part in parts)
        assert first == (NAMES[task.kind], pytest.approx(alone, abs=1e-6))


def test_a_gain_is_judged_row_by_row():
    task, rows = drawn("two classes, 250 people")
    wrong = rows.predicted.argmax(1) != rows.truth
    mended = rows.predicted.copy()
    mended[np.flatnonzero(wrong)[:10]] = 1 - mended[wrong][:10]
    better = gain(task, rows, replace(rows, predicted=mended))
    assert 0 < better.low < better.value == 0.04
    same = gain(task, rows, rows)
    assert same.low < 0 == same.value < same.high


def test_each_step_of_a_curve_holds_several_people():
    task, rows = drawn("two classes, 50 people")
    results = judge_alone(task, Evidence(rows))
    steps = np.diff(results.roc["yes"], axis=0) @ np.bincount(rows.truth)
    assert steps.round().tolist() == [5] * 10
    assert min(point.rows for point in results.points) == 10


def test_a_rare_outcomes_calibration_has_points_away_from_zero():
    task, rows = drawn("2% positive, 2,000 people", 5000)
    together = by_tallies(task, [Evidence(part) for part in shared_out(rows)])[0]
    for results in (together, judge_alone(task, Evidence(rows))):
        assert sum(point.predicted > 0.05 for point in results.points) >= 3
        assert sum(point.rows for point in results.points) == 5000


def chosen(offset, slope, positive="yes"):
    """The results at the threshold that held-out rows give, and the accuracy at one half."""
    random = np.random.default_rng(0)
    chances = expit(offset + slope * random.normal(size=(2, 8000)))
    test, held_out = (binary(random.random(8000) < each, each) for each in chances)
    task = UNDECIDED.model_copy(update={"positive": positive})
    sites = map(Evidence, shared_out(test), shared_out(held_out))
    return by_tallies(task, list(sites))[0], np.mean(test.predicted.argmax(1) == test.truth)


@pytest.mark.parametrize("offset", [0, -2, 2, -3.5])
def test_on_an_ordinary_table_the_threshold_is_one_half(offset):
    assert chosen(offset, 2.5)[0].threshold == 0.5


def test_rare_cases_are_found_at_little_cost_whichever_class_is_positive():
    (results, accuracy), (mirrored, _) = chosen(-8, 3.5), chosen(-8, 3.5, "no")
    assert results.threshold < 0.4
    assert values(results)["sensitivity"] > 0.6
    assert values(results)["accuracy"] > accuracy - 0.01
    assert mirrored.threshold == pytest.approx(1 - results.threshold, abs=0.05)


def test_a_weak_model_does_not_always_say_no():
    assert values(chosen(-3, 0.7)[0])["sensitivity"] > 0.2
    common, accuracy = chosen(-1.3, 0.6)
    assert values(common)["sensitivity"] > 0.15
    assert values(common)["accuracy"] > accuracy - 0.03
    held_out = binary([0] * 20, np.linspace(0.01, 0.03, 20))
    assert judge_alone(UNDECIDED, Evidence(held_out, held_out)).threshold == 0.02


def test_the_one_held_out_patient_above_one_half_has_no_band_of_their_own():
    chances = np.append(np.linspace(0.01, 0.2, 299), 0.9)
    parts = [(chances[n::3], chances[n::3] > 0.19, People(100), False) for n in range(3)]
    sites, sums = [choose_threshold(*each) for each in parts], None
    for _ in range(4):
        sums = [np.sum(each, 0) for each in zip(*(site.send(sums) for site in sites), strict=True)]
    no, yes, _ = sums
    assert (no + yes).min() >= 5


@pytest.mark.parametrize("people", [12, 24, 36])
@pytest.mark.parametrize("start", [0.2, 0.5, 0.75])
def test_a_few_held_out_rows_leave_a_good_models_threshold_at_one_half(people, start):
    cases = np.linspace(0, 1, people) > start
    chances = np.where(cases, 0.8, 0.1) + np.linspace(0, 0.1, people)
    parts = [(chances[n::3], cases[n::3], People(people // 3), False) for n in range(3)]
    assert add_up(choose_threshold(*each) for each in parts) == 0.5


def test_test_rows_have_no_say_in_the_threshold():
    _, held_out = drawn("2% positive, 2,000 people")
    tests = [drawn(case, seed=2)[1] for case in list(CASES)[:3]]
    assert len({judge_alone(UNDECIDED, Evidence(test, held_out)).threshold for test in tests}) == 1


def test_importance_is_the_rise_in_loss_when_a_column_is_shuffled():
    random, task = np.random.default_rng(0), Task(kind="regression", target="y")

    def predict(x):
        return x @ [0.5, 0, 1]

    def site(count):
        x = random.normal(size=(count, 3))
        rows = Predictions(predict(x) + random.normal(size=count), predict(x))
        return Evidence(rows, None, shuffle(task, rows, x, "abc", predict, random))

    found = by_tallies(task, [site(0), site(30), site(300), site(3000)])[0].importance
    assert list(found) == ["c", "a", "b"]
    for name, slope in {"a": 0.5, "b": 0, "c": 1}.items():
        assert found[name].low - 1e-9 <= 2 * slope**2 <= found[name].high + 1e-9
