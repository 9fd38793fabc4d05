"""A statistic of the user's own, and an unseeded model, in one process and across a network."""

from pathlib import Path

import pytest
import torch
from federation import Gate, assert_same_model, log, read
from site_programs import (
    AGES,
    EVERYONE,
    accuracy,
    analyse_at,
    spread,
    train_unseeded_at,
    true_accuracy,
)
from support import SGD, blobs

import fedga_secure as fedga

SPREAD = pytest.approx([EVERYONE.mean(), EVERYONE.var()], rel=1e-4)  # real sums are blurred


def test_an_analysis_in_one_process():
    assert fedga.analyse(spread, AGES) == SPREAD
    result = fedga.train(torch.nn.Linear(4, 3), blobs(3), rounds=2, training=SGD, analysis=accuracy)
    assert result.analysis == pytest.approx(true_accuracy(result.model), abs=1e-6)


@pytest.mark.parametrize("odd", [[1, 2.5], [[1.5], 2]], ids=["kinds", "shapes"])
def test_terms_that_only_have_as_many_digits_are_not_summed(odd):
    def first_row(rows):
        return (yield rows[0])

    with pytest.raises(fedga.FedGAError, match="different shapes, or whole numbers at one site"):
        fedga.analyse(first_row, [[[1.5, 2]] * 5, [[1.5, 2]] * 5, [odd] * 5])


def test_columns_are_not_counted_as_people():
    one_person = {column: [1.0] for column in "abcdef"}
    with pytest.raises(fedga.FedGAError, match="a row for each person"):
        fedga.analyse(spread, [one_person] * 3)


def test_an_analysis_without_a_model_outlasts_a_restart_and_the_server_learns_no_result(parties):
    parties.agree("abc", settings="", parts="").start("hub")
    uploading = Gate("a.collect.pool").close()
    for name in parties.sites:
        parties.call(name, analyse_at, name)
    uploading.wait(), parties.kill("a"), parties.call("a", analyse_at, "a"), parties.finish()

    for name in parties.sites:
        assert read(".", name) == SPREAD
    assert not [*Path("keys").glob("*.runkey"), *Path("hub").glob("checkpoint")]
    assert read("hub")["stop"] == "the analysis ended" and "no model was trained" in log("hub")
    page = Path("hub/report.html").read_text()
    assert "only the sites have the result" in page and "round" not in page.split("<body")[1]


def test_sites_with_unseeded_models_train_one_and_analyse_it(parties):
    parties.agree("abc", "rounds = 3\ntraining.lr = 0.1", parts="").start("hub")
    for name in parties.sites:
        parties.call(name, train_unseeded_at, name)
    parties.finish()
    assert_same_model(*"abc")
    for name in parties.sites:
        found, true = read(".", name)
        assert found == pytest.approx(true, abs=1e-6) and found > 0.85
