"""What the guarantee cannot cover is refused before anything is spent."""

import shutil
from pathlib import Path

import pytest
import torch
from support import ROOT, Federation, Seeker, blobs, cli, ok
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import TensorDataset

import fedga_secure as fedga
from fedga_secure.errors import ConfigError, MismatchError
from fedga_secure.parties.agreement import Agreement

PRIVACY = fedga.Privacy(epsilon=3)
WEIGHTS = torch.tensor([1.0, 12.0, 1.0])


def train(model, sites=None, **options):
    quick = {"rounds": 1, "scheme": "plain", "privacy": PRIVACY, "out": "run"}
    return fedga.train(model, sites or blobs(3), **quick | options)


def around(layer):
    return nn.Sequential(nn.Linear(4, 4), layer, nn.Linear(4, 3))


class Averaging(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(4))

    def forward(self, x):
        if self.training:
            self.mean = 0.9 * self.mean + 0.1 * x.detach().mean(0)
        return x - self.mean


class LookingUp(nn.Embedding):
    def forward(self, x):
        return super().forward(x.argmax(1))


@pytest.mark.parametrize(
    ("model", "way_out"),
    [
        (around(nn.BatchNorm1d(4)), r"1 \(BatchNorm1d\).*Use GroupNorm"),
        (around(nn.BatchNorm1d(4, affine=False, track_running_stats=False)), "Use GroupNorm"),
        (around(Averaging()), "changes '1.mean'.*make it a parameter"),
        (LookingUp(4, 3, max_norm=1), "leave out max_norm"),
        (nn.Linear(4, 3).bfloat16(), "keep the trained weights in float32"),
    ],
)
def test_models_that_would_leak(model, way_out):
    with pytest.raises(ConfigError, match=way_out):
        train(model)
    assert not Path("run/privacy.journal").exists()


def cox(risks, times):
    risks = risks[:, 0][times.argsort(descending=True)]
    return (risks.logcumsumexp(0) - risks).mean()


def partly_contrastive(output, target):
    is_alike = target[:, None] == target
    return cross_entropy(output, target) + ((output @ output.T) * ~is_alike).mean()


def weighted_by_hand(output, target):
    weights = 1 + 11 * target
    return (weights * cross_entropy(output, target, reduction="none")).sum() / weights.sum()


def with_positive_weight(output, target):
    loss = nn.BCEWithLogitsLoss(pos_weight=torch.tensor(12.0))
    return loss(output[:, 0], (target > 0).float())


@pytest.mark.parametrize(
    ("loss", "cause"),
    [
        (cox, "no sample has a gradient on its own"),
        (partly_contrastive, "depends on the others"),
        (weighted_by_hand, "depends on the others"),
        (nn.CrossEntropyLoss(WEIGHTS), "undoes class weights"),
        (lambda output, target: cross_entropy(output, target, WEIGHTS), "undoes class weights"),
        (with_positive_weight, "undoes class weights"),
    ],
)
def test_a_loss_that_means_something_else_for_one_sample(loss, cause):
    with pytest.raises(ConfigError, match=cause):
        train(nn.Linear(4, 3), loss=loss)
    assert not Path("run/privacy.journal").exists()


@pytest.mark.parametrize("loss", [nn.MultiMarginLoss(), nn.CrossEntropyLoss(reduction="sum")])
def test_a_loss_of_single_samples_is_taken(loss):
    assert train(nn.Linear(4, 3), loss=loss).summary.final_round == 1


def test_so_is_a_mean_over_tokens_of_which_some_are_padding():
    tokens = torch.randint(5, (40, 6))
    labels = tokens.where(tokens > 0, -100).index_fill(1, torch.tensor(0), 1)

    def loss(output, target):
        return cross_entropy(output.transpose(1, 2), target)

    sites = [TensorDataset(tokens, labels)] * 3
    assert train(nn.Embedding(5, 5), sites, loss=loss).summary.final_round == 1


def test_a_frozen_batch_norm_is_only_a_scaling():
    norm = nn.BatchNorm1d(4).requires_grad_(False)
    assert not train(around(norm)).model[1].running_mean.abs().max() > 1e-3


def test_a_learner_of_ones_own():
    with pytest.raises(ConfigError, match=r"site-3 has a learner of its own.*Give its dataset"):
        train(nn.Linear(4, 3), [*blobs(2), Seeker()])


def test_the_protocol_takes_no_other_learner():
    with pytest.raises(ConfigError, match="this learner gives none"):
        Federation(privacy=PRIVACY)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"strategy": "patent"}, "patent"),
        ({"evolution": fedga.Evolution(pick="after_training")}, "evolution.pick"),
        ({"evolution": fedga.Evolution(siblings_every=2)}, "siblings_every"),
        ({"patience": 3, "target_fitness": 0.9}, "target_fitness and patience"),
        ({"training": fedga.Training(mixed_precision="bf16")}, "mixed_precision"),
    ],
)
def test_settings_that_need_scores_or_coarse_gradients(options, named):
    with pytest.raises(ConfigError, match=named):
        train(nn.Linear(4, 3), **options)


@pytest.mark.parametrize(
    ("config", "way_out"),
    [
        ('[data]\ntarget = "age"\nevent = "ill"', "within a fixed time"),
        ('[data]\ntarget = "ill"\nsplit = "dirichlet"', "give each site its file"),
        ('[data]\ntarget = "ill"\nclass_weights = "balanced"', "leave out data.class_weights"),
        ('[data]\ntarget = "ill"\n[privacy.ranges]\nward = [0, 1]', "'ward', which is no number"),
        ('[data]\ntarget = "ill"\n[privacy.ranges]\nage = [9, 1]', "must be [low, high]"),
    ],
)
def test_tables(config, way_out, patients):
    Path("run.toml").write_text(config)
    assert way_out in cli("run", "run.toml", "--data", patients(), "--epsilon", 3).err


@pytest.mark.parametrize("theirs", [None, {"epsilon": 30}, {"epsilon": 3, "delta": 0.001}])
def test_the_server_cannot_weaken_a_sites_setting(theirs):
    class Private(Seeker):
        is_private = True

    federation = Federation(3, dict.fromkeys("abc", Private()), privacy=theirs)
    agreed = federation.agreement
    own = Agreement(agreed.settings.changed(privacy=PRIVACY), agreed.roster)
    answer = federation.participant("a", own).answer(federation.until("invite").asked["a"].packet)
    assert isinstance(answer.error, MismatchError)
    assert "privacy." in str(answer.error)


def refusal(text, *options):
    Path("rows.csv").write_text(text)
    quick = ("--epsilon", 3, "--rounds", 1, "--scheme", "plain")
    result = cli("run", "--data", "rows.csv", "--target", "ill", *quick, *options)
    return result.err if result.code else ""


def test_whose_each_row_is_must_be_stated_and_certain(patients):
    text, by_patient = patients(people=100, visits=3).read_text(), ("--group-column", "patient_id")
    assert "'patient_id' repeats" in refusal(text)
    assert not refusal(text, "--group-column", "")
    assert "must know whose" in refusal(text.replace("P00007", ""), *by_patient)
    assert "rows at several sites" in refusal(text, *by_patient, "--site-column", "ward")


def test_one_cell_cannot_settle_the_decimal_mark():
    rows = "dose;ill\n" + "".join(f"4.{at + 100};{at % 2}\n" for at in range(200))
    assert "--decimal" in refusal(rows)
    assert not refusal(rows, "--decimal", ".")
    rows = "dose,ill\n" + "".join(f"4.{at + 100},{at % 2}\n" for at in range(200))
    assert "is not a number" in refusal(rows + '"2,5",1\n')


def test_a_few_people_cannot_add_a_class(patients):
    text = patients(people=200).read_text().replace(",1\n", ",2\n", 6)
    assert "List the classes" in refusal(text)
    assert "is not listed" in ok("init", "--data", "rows.csv", "--target", "ill", "--epsilon", 3)
    assert 'classes = ["0", "1"]' in Path("federation.toml").read_text()


def test_a_run_of_the_first_release_cannot_become_private():
    shutil.copytree(ROOT / "tests/samples/stopped", ".", dirs_exist_ok=True)
    with pytest.raises(ConfigError, match="begun without differential privacy"):
        train(nn.Linear(4, 3), scheme="ckks", rounds=3, resume=True, keys="vault")
