"""Samples without a label or with other keys, and models that return their own loss."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset
from trials import QUICK, X, Y, datasets, fitted, rehearse, run

import fedga_secure as fedga
from fedga_secure.errors import ConfigError, DataError

pytestmark = pytest.mark.filterwarnings("ignore:Using a non-tuple sequence")

UNLABELLED = {
    "bare": lambda x: list(x),
    "tuple": TensorDataset,
    "dict": lambda x: [{"image": row, "file": "a.png"} for row in x],
    "loader": lambda x: DataLoader(x, 32, shuffle=True),
}
PRIVATELY = {
    "privacy": fedga.Privacy(epsilon=50),
    "rounds": 2,
    "training": QUICK.changed(local_steps=10, batch_size=24),
}


def model_with(forward, outputs=2):
    """A linear layer, whose own output is `self.linear(x)`."""
    return type("Model", (nn.Linear,), {"forward": forward, "linear": nn.Linear.forward})(
        6, outputs
    )


def keyed(key):
    return [[{"image": x, key: y} for x, y in site] for site in datasets()]


@pytest.mark.parametrize("kind", UNLABELLED)
def test_a_sample_without_a_label_is_the_target_of_the_users_loss(kind):
    sites = list(map(UNLABELLED[kind], X))
    assert fitted(nn.Linear(6, 6), sites, loss=nn.MSELoss()).fitness > 0.95


@pytest.mark.parametrize("kind", UNLABELLED)
def test_without_a_label_or_a_loss_the_error_names_the_ways_out(kind):
    with pytest.raises(DataError, match=r"no target.*Pass loss=.*key 'label'"):
        rehearse(nn.Linear(6, 6), list(map(UNLABELLED[kind], X)))


def test_a_loss_gets_the_whole_dict_where_no_key_is_a_known_target():
    model = model_with(lambda self, batch: self.linear(batch["image"]))
    score = fitted(model, keyed("grade"), loss=lambda y, batch: F.cross_entropy(y, batch["grade"]))
    assert score.loss < 0.3


def test_unknown_keys_that_the_model_does_not_take_name_the_way_out():
    with pytest.raises(DataError, match=r"'image', 'grade'.*collate_fn"):
        rehearse(nn.Linear(6, 2), keyed("grade"))


@pytest.mark.parametrize("key", ["mask", "seg"])
def test_a_mask_is_the_target(key):
    images = X.view(3, 50, 1, 4, 6)
    sites = [[{"image": x, key: (x > 0).long()} for x in site] for site in images]
    assert fitted(nn.Conv2d(1, 1, 1), sites).fitness > 0.9


def test_a_mask_that_the_model_takes_is_an_input():
    model = model_with(lambda self, image, mask: F.mse_loss(self.linear(image * mask), image), 6)
    sites = [[{"image": x, "mask": torch.ones(6)} for x in site] for site in X]
    assert fitted(model, sites).loss < 0.05


def like_a_gpt(self, x, targets=None):
    logits = self.linear(x)
    return logits, None if targets is None else F.cross_entropy(logits, targets)


def by_name(self, image, label=None):
    logits = self.linear(image)
    return {"logits": logits, "loss": None if label is None else F.cross_entropy(logits, label)}


def of_a_dict(self, batch):
    return F.cross_entropy(self.linear(batch["image"]), batch["label"])


@pytest.mark.parametrize(
    ("forward", "sites", "has_logits"),
    [
        (lambda self, a, b: F.cross_entropy(self.linear(a), b), datasets(), False),
        (like_a_gpt, datasets(), True),
        (by_name, keyed("label"), True),
        (of_a_dict, keyed("label"), False),
    ],
)
def test_a_model_is_given_the_target_for_its_own_loss(forward, sites, has_logits):
    loss, fitness, _ = fitted(model_with(forward), sites)
    assert loss < 0.3
    assert fitness > 0.85 if has_logits else fitness == -loss


def reconstruction(self, x):
    return F.mse_loss(self.linear(x), x)


@pytest.mark.parametrize("forward", [reconstruction, lambda s, x: {"loss": reconstruction(s, x)}])
@pytest.mark.parametrize("sites", [list(map(list, X)), datasets()], ids=["bare", "unused labels"])
def test_a_model_needs_no_target_for_its_own_loss(forward, sites):
    assert fitted(model_with(forward, 6), sites).loss < 0.05


@pytest.mark.parametrize(
    ("forward", "sites"),
    [
        (lambda self, x: (self.linear(x), self.weight.norm()), datasets()),
        (lambda self, x, y=None: (self.linear(x), self.weight.norm()), datasets()),
        (lambda self, batch: (self.linear(batch["image"]), self.weight.norm()), keyed("label")),
        (lambda self, x: (self.linear(x), self.weight.norm()), list(map(list, X))),
    ],
)
def test_a_penalty_beside_the_output_is_not_taken_for_the_loss(forward, sites):
    with pytest.raises(DataError, match=r"[Pp]ass loss="):
        rehearse(model_with(forward), sites)


def test_a_model_that_returns_no_loss_is_never_scored_with_the_labels_in_hand():
    def forward(self, x, labels=None):
        return self.linear(x) * 0 if labels is None else 9.0 * F.one_hot(labels, 2)

    assert fitted(model_with(forward)).fitness < 0.7
    with pytest.raises(DataError, match="leaves no target"):
        rehearse(model_with(lambda self, x, labels: forward(self, x, labels)))


def test_a_lone_prediction_is_not_taken_for_a_loss():
    model = model_with(lambda self, x: self.linear(x).squeeze(), 1)
    singly = QUICK.changed(batch_size=1, local_steps=100)
    assert fitted(model, datasets(X[..., 0]), training=singly).fitness > 0.9


def test_a_mistake_in_the_models_own_loss_is_shown():
    with pytest.raises(DataError, match="argmux"):
        rehearse(model_with(lambda self, x, y: y.argmux()))


@pytest.mark.parametrize(
    ("forward", "outputs", "sites", "options"),
    [
        (like_a_gpt, 2, datasets(), {}),
        (of_a_dict, 2, keyed("label"), {}),
        (reconstruction, 6, datasets(), {}),
        (nn.Linear.forward, 6, list(map(list, X)), {"loss": nn.MSELoss()}),
    ],
)
def test_these_train_under_privacy(forward, outputs, sites, options):
    model = model_with(forward, outputs)
    trained = run(model, sites, **PRIVATELY, **options).model
    before, after = (fitted(each, sites, rounds=0, **options).loss for each in (model, trained))
    assert after < 0.7 * before


def test_privacy_refuses_a_models_own_loss_that_compares_samples():
    def contrastive(self, one, other):
        return F.cross_entropy(self.linear(one) @ self.linear(other).T, torch.arange(len(one)))

    with pytest.raises(ConfigError, match="no sample has a gradient on its own"):
        run(model_with(contrastive), datasets(X + 0.1), **PRIVATELY)


def test_privacy_refuses_class_weights_in_a_models_own_loss():
    model = model_with(lambda self, x, y: F.cross_entropy(self.linear(x), y, torch.ones(2)))
    with pytest.raises(ConfigError, match="class weights"):
        run(model, datasets(Y), **PRIVATELY)
