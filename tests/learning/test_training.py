import copy
import math

import pytest
import torch
from support import flat
from torch import nn
from torch.nn import functional as F
from trials import QUICK, X, Y, datasets, fitted, job

import fedga_secure as fedga
from fedga_secure.settings.run import Settings, differences

WHOLE = fedga.Training(optimizer="sgd", lr=0.5, batch_size=200, local_steps=4)


def learner(model, training, sites=None):
    """It trains on all of the first site's rows, in a run of 20 rounds."""
    sites = sites or datasets()
    return job(model, sites, training, validation=sites).learners["site-1"]


def by_hand(model, x, lr=0.5, proximal=0.0, clip=math.inf):
    model = copy.deepcopy(model)
    optimizer, start, losses = torch.optim.SGD(model.parameters(), lr), flat(model).float(), []
    for _ in range(4):
        losses.append(F.cross_entropy(model(x), Y[0]))
        distance = (nn.utils.parameters_to_vector(model.parameters()) - start).square().sum()
        (losses[-1] + proximal / 2 * distance).backward()
        nn.utils.clip_grad_norm_(model.parameters(), clip)
        optimizer.step()
        optimizer.zero_grad()
    return flat(model), torch.stack(losses).mean().item()


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("optimizer", ["sgd", lambda p: torch.optim.SGD(p, 0.5)])
@pytest.mark.parametrize(
    ("settings", "round", "same"),
    [
        ({}, 7, {}),
        ({"schedule": "cosine"}, 1, {}),
        ({"schedule": "cosine"}, 11, {"lr": 0.25}),
        ({"schedule": "linear"}, 16, {"lr": 0.125}),
        ({"schedule": "linear"}, 25, {"lr": 0.025}),
        ({"schedule": lambda round: 1 / round}, 5, {"lr": 0.1}),
        ({"proximal": 0.7}, 1, {"proximal": 0.7}),
        ({"max_grad_norm": 0.05}, 1, {"clip": 0.05}),
        ({"max_grad_norm": 0.05, "proximal": 0.7}, 1, {"clip": 0.05, "proximal": 0.7}),
    ],
)
def test_a_round_matches_the_textbook_loop(settings, round, same, optimizer, sparse):
    x = (X[..., 0] + 4).long()
    model = nn.Embedding(9, 2)
    weights, loss = by_hand(model, x[0], **same)
    model.sparse = sparse
    training = WHOLE.changed(optimizer=optimizer, **settings)
    assert learner(model, training, datasets(x=x)).train(model, round) == pytest.approx(loss, 1e-5)
    assert torch.allclose(flat(model), weights, atol=1e-5)


@pytest.mark.parametrize(("name", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
def test_mixed_precision_computes_in_half_and_clips_true_gradients(name, dtype):
    model, seen = nn.Linear(6, 2), set()
    weights, _ = by_hand(model, X[0], proximal=0.7, clip=0.4)
    model.register_forward_hook(lambda *call: seen.add(call[2].dtype))
    training = WHOLE.changed(mixed_precision=name, max_grad_norm=0.4, proximal=0.7)
    learner(model, training).train(model, 1)
    assert (seen, model.weight.dtype) == ({dtype}, torch.float32)
    assert torch.allclose(flat(model), weights, atol=5e-3)


def test_fp16_skips_a_step_that_overflows():
    model = nn.Linear(6, 2)
    training = QUICK.changed(mixed_precision="fp16")
    assert fitted(model, datasets(x=1e3 * X), training=training).fitness > 0.85


def test_bad_settings_are_named():
    with pytest.raises(fedga.FedGAError, match=r"(?s)'cosine'.*proximal.*max_grad_norm.*'bf16'"):
        fedga.Training(schedule="cos", proximal=-1, max_grad_norm=0, mixed_precision=True)
    with pytest.raises(fedga.FedGAError, match="schedule gave -1"):
        fitted(nn.Linear(6, 2), training=QUICK.changed(schedule=lambda round: -1))


def test_parties_compare_a_function_by_its_name():
    def halving(round):
        return 0.5**round

    ours, theirs = (Settings(training=QUICK.changed(schedule=s)).terms() for s in (halving, None))
    (found,) = differences(ours, theirs, "there")
    assert "halving" in found
