"""The epsilon that is printed holds, and nothing gives a site its budget back."""

import json
import logging
import shutil
from collections import Counter
from pathlib import Path

import dp_accounting as dp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import blobs, cli, ok
from torch import nn
from torch.utils.data import TensorDataset

import fedga_secure as fedga
from fedga_secure.disclosure.budget import Budget, default_delta
from fedga_secure.disclosure.spending import FILE, Receipt
from fedga_secure.errors import BudgetError, ConfigError
from fedga_secure.learning.private.learner import PrivateLearner
from fedga_secure.parties.journal import Journal
from fedga_secure.runtime.job import from_datasets
from fedga_secure.settings.run import Settings

PRIVACY = fedga.Privacy(epsilon=3)


def train(sites=None, **options):
    quick = {"rounds": 4, "scheme": "plain", "privacy": PRIVACY}
    training = fedga.Training(batch_size=30, local_steps=2)
    return fedga.train(nn.Linear(4, 3), sites or blobs(3), training=training, **quick | options)


def receipt(folder):
    return Receipt.model_validate_json(Path(folder, FILE).read_bytes()).sites


def independently(charges, delta, kind=dp.rdp.RdpAccountant):
    accountant = kind()
    for each, times in Counter(charges).items():
        sampled = dp.PoissonSampledDpEvent(each.rate, dp.GaussianDpEvent(each.noise))
        accountant.compose(sampled, times * each.steps)
    return accountant.get_epsilon(delta)


@pytest.mark.parametrize("epsilon", [0.3, 3])
def test_an_independent_accountant_agrees(epsilon, patients):
    options = ("--participants", 3, "--rounds", 2, "--scheme", "plain", "--out", "run")
    table = ("--data", patients(people=1500), "--target", "ill", "--ignore", "stay")
    shown = ok("run", *table, "--epsilon", epsilon, *options)
    spent = receipt("run")["site-1"]
    assert f"epsilon {spent.epsilon:g} spent of {epsilon:g}, delta 1e-05, for each row" in shown
    assert {each.use for each in spent.charges} == {"statistics", "training", "evaluation"}
    for uses in (["statistics", "training"], ["evaluation"]):  # nobody is on both sides
        charges = [each for each in spent.charges if each.use in uses]
        assert independently(charges, spent.delta) == pytest.approx(spent.epsilon, rel=0.01)
        tightest = independently(charges, spent.delta, dp.pld.PLDAccountant)
        assert 0.85 * epsilon < tightest <= spent.epsilon <= epsilon

    summary, record = (json.loads(Path(f"run/{n}.json").read_text()) for n in ("summary", "record"))
    assert summary["guarantee"]["epsilon"] == record["epsilon_spent"]["site-1"] == spent.epsilon
    assert f"epsilon {spent.epsilon:g} spent" in summary["privacy"]["Differential privacy"]
    page = Path("run/report.html").read_text()
    assert f"differentially private: epsilon {spent.epsilon:g} spent" in page
    assert "no differential privacy" not in page


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from("tter"), st.floats(0, 2), st.sampled_from([0.05, 1]))))
def test_no_order_of_requests_overdraws(requests):
    journal = Journal()
    budget = Budget(PRIVACY, 1000, journal, "")
    for what, share, rate in requests[:8]:
        if what == "r":
            budget = Budget(PRIVACY, 1000, journal, "")
            continue
        try:
            budget.spend({"t": "training", "e": "evaluation"}[what], share * budget.limit, rate)
        except BudgetError:
            assert share < 1e-6 or budget.left < share * budget.limit * 1.001
    dearest = []
    for split in {each.split for each in budget.charges}:
        own = [each for each in budget.charges if each.split == split]
        sides = [[each for each in own if each.use == use] for use in ("training", "evaluation")]
        dearest += max(sides, key=budget.price)
    assert independently(dearest, budget.delta) <= 3 + 1e-9


def test_after_a_restart_test_rows_may_be_people_who_trained():
    journal = Journal()
    before, after = (Budget(PRIVACY, 1000, journal, "") for _ in range(2))
    before.spend("training", before.left)
    with pytest.raises(BudgetError):
        after.spend("evaluation", after.limit / 2)
    before.spend("evaluation", before.left_for_evaluation)
    assert before.spent == 3


def test_after_a_restart_on_the_same_rows_they_are_not():
    journal = Journal()
    before = Budget(PRIVACY, 1000, journal, "", division="these rows")
    before.spend("training", before.left)
    assert Budget(PRIVACY, 1000, journal, "", division="other rows").left_for_evaluation == 0
    after = Budget(PRIVACY, 1000, journal, "", division="these rows")
    allowance = after.left_for_evaluation

    def spend(share):
        return after.spend("evaluation", share * allowance)

    assert spend(0.2) > spend(0.79)
    with pytest.raises(BudgetError):
        spend(0.1)
    published = [each.public() for each in after.charges]
    assert "these rows" not in repr(published)
    after.inherit([published])
    assert len(after.charges) == 3


def test_having_a_cheaper_accounts_charges_does_not_excuse_the_costliest():
    earlier, heir = (Budget(PRIVACY, 1000, Journal(), "") for _ in range(2))
    earlier.spend("training", 0.2 * earlier.limit)
    at_first = earlier.charges
    heir.inherit([at_first])
    earlier.spend("training", 0.5 * earlier.limit)
    heir.inherit([at_first, earlier.charges])
    assert heir.charges == earlier.charges


def test_two_processes_cannot_both_spend_what_is_left():
    class Shared(Journal):
        def note_charge(self, account, charge):
            super().note_charge(account, charge.model_copy(update={"split": "the other's"}))
            super().note_charge(account, charge)

    budget = Budget(PRIVACY, 1000, Shared(), "")
    with pytest.raises(BudgetError):
        budget.spend("training", 0.6 * budget.limit)


def test_delta_is_well_under_one_in_the_people():
    assert [default_delta(n) for n in (50, 10_000, 10_001, 5_000_000)] == [1e-5, 1e-5, 1e-6, 1e-8]
    with pytest.raises(ConfigError, match="giving away one of 100 people"):
        train(privacy=fedga.Privacy(epsilon=3, delta=0.01))


def test_the_charge_is_on_disk_before_the_data_is_read(monkeypatch):
    rounds, seen, original = [], set(), PrivateLearner.train

    class Watched(TensorDataset):
        def __getitem__(self, at):
            if rounds:
                seen.add((rounds[-1], len(Journal(Path("run/privacy.journal")).charges["site-1"])))
            return super().__getitem__(at)

    def noting(self, model, round):
        rounds.append(round)
        original(self, model, round)

    monkeypatch.setattr(PrivateLearner, "train", noting)
    first, *others = blobs(3)
    train([Watched(*first.tensors), *others], rounds=2, out="run")
    assert seen == {(1, 1), (2, 2)}


def crash_in(monkeypatch, round):
    """Once the first site has trained."""
    original = PrivateLearner.train

    def crashing(self, model, number):
        original(self, model, number)
        if number == round:
            monkeypatch.setattr(PrivateLearner, "train", original)
            raise KeyboardInterrupt

    monkeypatch.setattr(PrivateLearner, "train", crashing)
    with pytest.raises(KeyboardInterrupt):
        train(out="run")


@pytest.mark.parametrize("checkpoint", ["kept", "lost"])
def test_a_round_that_is_trained_again_is_paid_again(checkpoint, monkeypatch):
    crash_in(monkeypatch, round=2)
    if checkpoint == "lost":
        shutil.rmtree("run/checkpoint")
        Path("run/history.jsonl").unlink()
    train(out="run", resume=checkpoint == "kept")
    spent = receipt("run")["site-1"]
    assert len(spent.charges) == {"kept": 5, "lost": 6}[checkpoint]
    assert spent.charges[-1].noise > 1.1 * spent.charges[0].noise
    assert independently(spent.charges, spent.delta) <= 3


def test_other_names_in_the_same_folder_start_no_new_budget(monkeypatch):
    crash_in(monkeypatch, round=2)
    shutil.rmtree("run/checkpoint")
    Path("run/history.jsonl").unlink()
    train(dict(zip("abc", blobs(3), strict=True)), out="run")
    assert len(receipt("run")["c"].charges) == 6


def test_after_a_restart_every_local_site_bears_what_the_costliest_bore(monkeypatch):
    """The first site's people have paid for one round more, and are now at the last."""
    crash_in(monkeypatch, round=2)
    paid = Journal(Path("run/privacy.journal")).charges["site-1"]
    shutil.rmtree("run/checkpoint")
    Path("run/history.jsonl").unlink()
    train(blobs(3)[::-1], out="run", seed=1)
    spent = receipt("run")["site-3"]
    since = [each for each in spent.charges if each.split == spent.charges[-1].split]
    assert (len(paid), len(since)) == (2, 4)
    assert 2.7 < independently([*paid, *since], spent.delta) <= 3


def test_a_site_that_is_asked_now_and_then_uses_its_budget():
    summary = train(blobs(9), rounds=6, per_round=3).summary
    assert summary.final_round == 6
    assert all(2.4 < spent <= 3 for spent in summary.guarantee.sites.values())


def test_a_site_stops_by_itself_and_the_run_ends_with_its_model(monkeypatch):
    crash_in(monkeypatch, round=4)
    summary = train(out="run", resume=True).summary
    assert (summary.final_round, summary.stop) == (3, "in round 4 the privacy budget was spent")
    assert len(receipt("run")["site-1"].charges) == 4


def test_a_resumed_run_cannot_drop_or_loosen_its_privacy(monkeypatch):
    crash_in(monkeypatch, round=2)
    for privacy in (None, fedga.Privacy(epsilon=30)):
        with pytest.raises(ConfigError, match=r"privacy\.epsilon"):
            train(out="run", resume=True, privacy=privacy)


def test_starting_from_a_run_goes_on_counting():
    train(out="first")
    renamed = dict(zip("abc", blobs(3), strict=True))
    for sites in (None, renamed):
        with pytest.raises(BudgetError, match=r"already spent epsilon 2.8\d of its 3"):
            train(sites, start_from="first")
    train(renamed, start_from="first", out="second", privacy=fedga.Privacy(epsilon=5))
    spent = receipt("second")["a"]
    assert (len(spent.charges), spent.epsilon) == (8, pytest.approx(5, rel=0.1))
    assert independently(spent.charges, spent.delta) <= 5


def test_starting_from_a_run_on_a_table_goes_on_counting(patients):
    run = ("run", "--data", patients(), "--target", "ill", "--rounds", 1, "--scheme", "plain")
    ok(*run, "--participants", 3, "--epsilon", 2, "--out", "first")
    again = (*run, "--participants", 4, "--start-from", "first", "--epsilon")
    assert "already spent epsilon 2 of its 2" in cli(*again, 2).err
    ok(*again, 3, "--out", "second")
    charges = receipt("second")["site-4"].charges
    assert [each.use for each in charges].count("training") == 2


def test_extending_a_finished_run_goes_on_counting():
    train(out="run")
    with pytest.raises(BudgetError, match="already spent"):
        train(out="run", resume=True, rounds=6)
    with pytest.raises(ConfigError, match="extended only with"):
        train(out="run", resume=True, rounds=6, privacy=None)
    result = train(out="run", resume=True, rounds=6, privacy=fedga.Privacy(epsilon=4))
    spent = receipt("run")["site-1"]
    assert (result.summary.final_round, len(spent.charges)) == (6, 6)
    assert 3.5 < independently(spent.charges, spent.delta) <= 4


def test_a_site_is_told_of_its_other_budgets(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("fedga_secure"), "propagate", True)
    model, journal, terms = nn.Linear(4, 3), Journal(), []
    for cohort in ("adults", "children"):
        agreed = Settings(rounds=1, privacy=PRIVACY.changed(cohort=cohort))
        job = from_datasets(None, agreed, blobs(1)).protected(agreed, model, journal, local=False)
        job.learner("site-1").train(model, 1)
        terms.append(agreed.terms())
    assert "also spent budget on the cohorts 'adults'" in caplog.text
    assert terms[0] == terms[1]


def test_a_model_that_was_trained_in_the_open_is_no_start():
    train(out="open", privacy=None)
    with pytest.raises(ConfigError, match="trained without differential privacy"):
        train(start_from="open")
