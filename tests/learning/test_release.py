"""Nothing that was computed from an exact decryption is in a model that leaves a run."""

import copy
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn.utils import parametrizations, prune

import fedga_secure as fedga
from fedga_secure.learning import release

SIGMA = 1e-6
WRAPPERS = {
    "pruned": lambda layer: prune.l1_unstructured(layer, "weight", 0.1),
    "weight norm": nn.utils.weight_norm,
    "spectral norm": nn.utils.spectral_norm,
    "parametrized": parametrizations.weight_norm,
}


class Copying(nn.Linear):
    """Keeps its weight wherever a module can keep something."""

    def __init__(self):
        super().__init__(40, 40)
        self.register_buffer("shared", torch.zeros(40, 40))
        self.register_buffer("unsaved", torch.zeros(40, 40), persistent=False)
        self.register_buffer("signs", torch.zeros(40, 40, dtype=torch.bool))
        self.register_buffer("mask", torch.ones(40, 40).tril())
        self.register_buffer("is_initialised", torch.tensor(False))
        self.plain = None

    def forward(self, x):
        weight = self.weight.detach()
        self.shared, self.unsaved, self.plain = weight.clone(), weight.clone(), weight.clone()
        self.signs, self.is_initialised = weight > 0, torch.tensor(True)
        return super().forward(x)


def released(build, worked):
    key = fedga.generate_key()
    encrypted, fresh = key.encrypt(worked), build()
    return release.into(fresh, lambda _: key.decrypt(encrypted, fresh), SIGMA, {}, worked=worked)


def test_copies_of_the_weights_get_noise_or_stay_behind():
    worked = Copying()
    worked(torch.ones(40)).sum().backward()
    model = released(Copying, worked)
    assert (model.shared - worked.weight).std().item() == pytest.approx(SIGMA, rel=0.1)
    assert (model.plain, model.weight.grad) == (None, None)
    assert not model.unsaved.any()
    assert not model.signs.any()
    assert torch.equal(model.mask, worked.mask)
    assert model.is_initialised


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("kind", WRAPPERS)
def test_a_cached_weight_is_made_from_the_released_ones(kind):
    def build():
        torch.manual_seed(0)
        return WRAPPERS[kind](nn.Linear(40, 40))

    worked = build().eval()
    for parameter in worked.parameters():
        parameter.data += 0.05
    worked(torch.ones(40))
    model = released(build, worked)
    cached = model.weight.detach().clone()
    assert 0.1 * SIGMA < (cached - worked.weight).std() < 1e-3
    model(torch.ones(40))
    assert torch.equal(model.weight, cached)


def test_local_tensors_that_training_changed_get_noise_of_their_own():
    initial = {
        "copy": torch.zeros(5000),
        "variance": torch.ones(5000),
        "phase": torch.zeros(5000, dtype=torch.cfloat),
        "mask": torch.tensor([0, -torch.inf]),
        "count": torch.tensor(0),
    }
    trained = copy.deepcopy(initial)
    trained["copy"].uniform_(-0.1, 0.1)
    trained["variance"].zero_()
    trained["phase"] -= 0.1 + 0.1j
    trained["count"] += 3
    values = release.blurred(trained, initial, SIGMA)
    assert (values["copy"] - trained["copy"]).std().item() == pytest.approx(SIGMA, rel=0.1)
    assert values["phase"].imag.std().item() == pytest.approx(SIGMA, rel=0.1)
    assert values["variance"].min() >= 0 < values["variance"].max()
    assert (values["mask"].tolist(), values["count"].item()) == ([0, -torch.inf], 3)
    assert release.blurred(trained, initial, 0)["copy"] is trained["copy"]


class Looking:
    """Trains nothing, so what it copies is an exact decryption. It notes each one."""

    samples = 10

    def __init__(self):
        self.seen = []

    def train(self, model, round):
        self.score(model)

    def score(self, model):
        model(torch.ones(40))
        self.seen += [layer.weight.detach().clone() for layer in model]
        return fedga.Score(1 / len(self.seen), 0)


@pytest.mark.parametrize("local", [None, "0.shared"])
def test_no_tensor_that_a_run_returns_or_stores_is_an_exact_decryption(local):
    model, site = nn.Sequential(Copying(), WRAPPERS["pruned"](nn.Linear(40, 40))), Looking()
    training = fedga.Training(local=local)
    result = fedga.train(model, [site] * 3, rounds=2, training=training, out="run")
    tensors = [t for path in Path("run").glob("*.safetensors") for t in load_file(path).values()]
    for each in (result.model, *result.picks.values()):
        tensors += [*each.parameters(), *each.buffers(), each[0].plain, each[1].weight]
    for tensor in (t for t in tensors if t is not None and t.shape == (40, 40)):
        assert all(((tensor == exact) & (exact != 0)).sum() < 100 for exact in site.seen)
