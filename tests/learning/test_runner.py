import logging
import random
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import flat
from torch import nn
from torch.nn.utils import prune
from trials import X, datasets, job, run

import fedga_secure as fedga
from fedga_secure.learning.generators import seeded
from fedga_secure.learning.runner import LearnerRunner


class Doing:
    samples = 10

    def __init__(self, action):
        self.action = action

    def train(self, model, round):
        return self.action(model)

    def score(self, model):
        return float(torch.rand(())), 1


def runner_for(action, model=None):
    return LearnerRunner("a", 0, Doing(action), nn.Linear(6, 2) if model is None else model)


def backbone(**norm):
    return nn.Sequential(nn.Linear(6, 6), nn.BatchNorm1d(6, **norm), nn.Dropout())


def norm_singled_out():
    layers = backbone()
    layers[1].eval()
    return layers


@pytest.mark.parametrize(
    ("layers", "norm_moves", "drops_out"),
    [
        (backbone(), True, True),
        (backbone().eval(), True, True),
        (backbone(affine=False), True, True),
        (backbone().requires_grad_(False), False, True),
        (backbone(affine=False).requires_grad_(False), False, True),
        (backbone().requires_grad_(False).eval(), False, False),
        (norm_singled_out(), False, True),
    ],
)
def test_what_is_frozen_stays_frozen(layers, norm_moves, drops_out):
    model, seen = nn.Sequential(layers, nn.Linear(6, 2)), []
    runner = LearnerRunner("a", 0, job(model, datasets(x=X + 3)).learners["site-1"], model)
    given = [layer.training for layer in model.modules()]
    runner.score()
    layers[2].register_forward_hook(lambda layer, *_: seen.append(layer.training))
    runner.train(1)
    assert bool(layers[1].running_mean.any()) == norm_moves
    assert set(seen) == {drops_out}
    assert [layer.training for layer in model.modules()] == given


def test_a_frozen_batchnorm_comes_through_a_run():
    model = nn.Sequential(nn.BatchNorm1d(6).requires_grad_(False).eval(), nn.Linear(6, 2))
    result = run(model, datasets(x=X + 3), test=datasets()[0])
    assert not result.model[0].running_mean.any()


def test_hooks_and_freezing_do_not_reach_the_next_site():
    def meddle(model):
        assert not hasattr(model, "hooked")
        model.hooked = model.register_forward_hook(lambda *_: torch.zeros(1, 2))
        model.weight.register_hook(torch.zeros_like)
        model.weight.register_post_accumulate_grad_hook(lambda p: setattr(p, "grad", None))
        model.bias.requires_grad_(False)

    model, own = nn.Linear(6, 2), []
    model.register_forward_hook(lambda *_: own.append(1))
    for round in (1, 2):
        runner_for(meddle, model).train(round)
    model(torch.ones(1, 6)).sum().backward()
    assert model.weight.grad.all()
    assert model.bias.grad.all()
    assert own == [1]


def test_replaced_tensors_land_in_the_originals():
    def replace(model):
        model.weight, model.running_mean = nn.Parameter(torch.full((2,), 3.0)), torch.ones(2)

    model = nn.BatchNorm1d(2)
    weight, mean = model.weight, model.running_mean
    runner_for(replace, model).train(1)
    assert model.weight is weight
    assert (weight.tolist(), mean.tolist()) == ([3, 3], [1, 1])


def test_a_changed_structure_is_named_and_undone():
    model = nn.Linear(6, 2)
    before = model(X[0])
    with pytest.raises(fedga.FedGAError, match="'weight'"):
        runner_for(lambda model: prune.l1_unstructured(model, "weight", 0.5), model).train(1)
    assert torch.equal(model(X[0]), before)


@pytest.mark.parametrize(
    ("given", "passed"), [(None, None), (2, 2), (torch.ones(1), 1), ("a", None)]
)
def test_the_training_loss_is_passed_on(given, passed):
    assert runner_for(lambda model: given).train(1) == passed


def test_threads_draw_the_same_numbers_as_alone_and_leave_the_generator():
    def draw(model):
        first = torch.rand(())
        time.sleep(0.01)
        return first + torch.rand(())

    runners = [runner_for(draw) for _ in range(4)]
    state = torch.get_rng_state()
    alone = [(each.train(round), each.score()) for round, each in enumerate(runners)]
    with ThreadPoolExecutor(4) as pool:
        together = pool.map(lambda r: (runners[r].train(r), runners[r].score()), range(4))
        assert list(together) == alone
    assert len({loss for loss, _ in alone}) == 4
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("draw", [random.random, np.random.random])
def test_pythons_and_numpys_generators_are_seeded_and_put_back(draw):
    def begin(seed):
        random.seed(seed)
        np.random.seed(seed)

    begin(1)
    undisturbed = draw()
    runner = runner_for(lambda model: draw())
    begin(1)
    first = runner.train(1)
    assert draw() == undisturbed
    begin(2)
    assert runner.train(1) == first != runner.train(2)


def test_a_learner_is_told_of_the_settings_that_pass_it_by(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("fedga_secure"), "propagate", True)
    model, sites = nn.Linear(6, 2), [datasets()[0], Doing(None)]
    job(model, sites, training=fedga.Training(local="bias"))
    job(model, training=fedga.Training(lr=0.5))
    assert not caplog.text
    job(model, sites, training=fedga.Training(lr=0.5, proximal=1), loss=nn.MSELoss())
    assert "no effect at site-2: training.lr, training.proximal, loss." in caplog.text


def test_concurrent_runs_are_reproducible():
    model = nn.Sequential(nn.Dropout(), nn.Linear(6, 2))
    alone = [flat(run(model, seed=seed).model) for seed in range(3)]
    with ThreadPoolExecutor(3) as pool:
        together = pool.map(lambda seed: flat(run(model, seed=seed).model), range(3))
        assert all(map(torch.equal, together, alone))


def test_an_accelerators_generator_is_seeded_and_put_back(monkeypatch):
    """A second CPU generator stands in for the device's."""
    own, new_generator = torch.Generator().manual_seed(1), torch.Generator
    backend = SimpleNamespace(
        get_rng_state=lambda device: own.get_state(),
        set_rng_state=lambda state, device: own.set_state(state),
    )
    monkeypatch.setattr(torch, "get_device_module", lambda device: backend)
    monkeypatch.setattr(torch, "Generator", lambda device: new_generator())
    before = own.get_state()
    with seeded(7, [torch.device("cuda")]):
        drawn = torch.rand(3, generator=own)
    assert torch.equal(drawn, torch.rand(3, generator=new_generator().manual_seed(7)))
    assert torch.equal(own.get_state(), before)
