import copy
import os
import threading
from pathlib import Path

import pytest
import torch
from support import flat
from torch import nn
from torch.nn.utils import prune
from trials import X, Y, datasets, fitted, job, rehearse, run

import fedga_secure as fedga
from fedga_secure.learning import models
from fedga_secure.learning.optimizers import optimizer_for


def strided():
    model = nn.Linear(6, 2)
    model.weight = nn.Parameter(torch.randn(2, 12)[:, ::2])
    return model


def transposed():
    model = nn.Linear(6, 2)
    model.weight = nn.Parameter(torch.randn(6, 2).T)
    return model


@pytest.mark.parametrize("make", [strided, transposed, lambda: nn.Linear(6, 2, dtype=torch.cfloat)])
def test_adam_matches_torchs_on_any_layout(make):
    ours = make()
    theirs = copy.deepcopy(ours)
    pairs = [
        (ours, optimizer_for(fedga.Training(lr=0.1), [*ours.parameters()])),
        (theirs, torch.optim.Adam(theirs.parameters(), lr=0.1)),
    ]
    for model, optimizer in pairs * 4:
        model(X[0].to(model.weight.dtype)).abs().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    assert torch.allclose(ours.weight, theirs.weight, atol=1e-5)


@pytest.mark.parametrize("optimizer", ["adam", "adamw", "sgd"])
def test_a_sparse_embedding_trains_like_a_dense_one(optimizer):
    training = fedga.Training(optimizer=optimizer, lr=0.1, momentum=0.5, weight_decay=0.01)
    trained = []
    for sparse in (False, True):
        torch.manual_seed(0)
        trained.append(nn.Embedding(5, 2, sparse=sparse))
        assert fitted(trained[-1], datasets(x=Y), training=training).fitness == 1
    assert torch.allclose(*map(flat, trained), atol=1e-4)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "wrap",
    [nn.utils.weight_norm, lambda layer: prune.l1_unstructured(layer, "bias", 1), torch.jit.script],
)
def test_modules_that_deepcopy_fails_on_train(wrap):
    assert run(wrap(nn.Linear(6, 2))).history[-1].mean_fitness > 0.85


def test_a_model_that_cannot_be_copied_is_named():
    model = nn.Linear(6, 2)
    model.lock = threading.Lock()
    with pytest.raises(fedga.FedGAError, match=r"cannot be copied.*lock"):
        run(model)


class Stateful(nn.Linear):
    def __init__(self, state):
        super().__init__(6, 2)
        self.state = state

    def get_extra_state(self):
        return self.state

    def set_extra_state(self, state):
        self.state = state


def test_all_that_cannot_be_saved_is_listed_with_the_datas_problems():
    model = Stateful({"vocabulary": 3})
    model.register_buffer("phase", torch.ones(2, dtype=torch.complex128))
    model.register_buffer("graph", torch.eye(3).to_sparse())
    with pytest.raises(fedga.FedGAError, match=r"(?s)phase.*graph.*_extra_state.*class labels"):
        rehearse(model, datasets(Y + 1))
    assert fitted(model).fitness > 0.85


def test_what_passes_the_dry_run_is_saved_and_loads():
    model = Stateful(torch.arange(3))
    model.register_buffer("phase", torch.tensor([1j]).conj())
    model.register_buffer("graph", torch.eye(3).to_sparse(), persistent=False)
    rehearse(model)
    models.save(model, Path("model.safetensors"))
    other = Stateful(None)
    other.register_buffer("phase", torch.tensor([0j]))
    other.load_state_dict(models.read_tensors(Path("model.safetensors")))
    assert (other.state.tolist(), other.phase.item()) == ([0, 1, 2], -1j)


@pytest.mark.parametrize(("umask", "mode"), [(0o027, 0o640), (0o077, 0o600)])
def test_a_models_file_has_the_permissions_that_the_umask_gives(umask, mode):
    before = os.umask(umask)
    try:
        models.publish(nn.Linear(6, 2), Path())
    finally:
        os.umask(before)
    assert Path("model.safetensors").stat().st_mode & 0o777 == mode


def test_a_run_is_not_resumed_with_another_frozen_part():
    def build():
        return nn.Sequential(nn.Linear(6, 8).requires_grad_(False), nn.Linear(8, 2))

    def stop(record):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(model := build(), out="run", on_round=stop)
    with pytest.raises(fedga.FedGAError, match="frozen"):
        run(build(), out="run", resume=True)
    assert run(model, out="run", resume=True).summary.final_round


def test_a_dry_run_changes_nothing():
    model = nn.Sequential(nn.BatchNorm1d(6), nn.Dropout().eval(), nn.Linear(6, 2))
    made, before, state = job(model), copy.deepcopy(model.state_dict()), torch.get_rng_state()
    made.check(model)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(state, torch.get_rng_state())
    assert [layer.training for layer in model] == [True, False, True]


def test_a_dry_run_tries_the_optimiser():
    with pytest.raises(fedga.FedGAError, match=r"site-1, site-2, site-3: .*closure"):
        rehearse(nn.Linear(6, 2), training=fedga.Training(optimizer=torch.optim.LBFGS))


def test_a_sparse_buffer_stays_as_it_is_and_a_lazy_one_is_named():
    model = nn.Linear(6, 2)
    model.register_buffer("graph", torch.eye(3).to_sparse())
    assert torch.equal(run(model).model.graph.to_dense(), torch.eye(3))
    with pytest.raises(fedga.FedGAError, match="calling it on a batch"):
        run(nn.Sequential(nn.LazyBatchNorm1d(affine=False), nn.Linear(6, 2)))
