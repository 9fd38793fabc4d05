"""One person moves a sum by no more than its bound, and the noise is the system's."""

import logging

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn
from torch.utils.data import TensorDataset

import fedga_secure as fedga
from fedga_secure.disclosure import mechanism
from fedga_secure.errors import ConfigError
from fedga_secure.learning.objective import Objective
from fedga_secure.learning.private import checks
from fedga_secure.learning.private.gradients import PerSample, Source
from fedga_secure.learning.private.isolation import stand_in
from fedga_secure.learning.samples import Samples

X = torch.randn(12, 4, generator=torch.Generator().manual_seed(0))
Y = (X[:, 0] > 0).long()
CLIP = 0.01


def draws():
    torch.manual_seed(0)
    (noise,) = mechanism.noisy_gradient([], [torch.ones(50)], 1, 1)
    return noise.tolist(), mechanism.poisson_sample(200, 0.5).tolist()


def test_no_seed_repeats_the_noise_or_the_sample():
    first, second = draws(), draws()
    assert first[0] != second[0]
    assert first[1] != second[1]


def test_every_draw_comes_from_the_system(fix_chance):
    untouched = torch.manual_seed(0).get_state()
    fix_chance()
    first = draws()
    assert torch.equal(torch.get_rng_state(), untouched)
    fix_chance()
    assert draws() == first


def from_the_seed(std, reference, **_):
    return std * torch.randn_like(reference)


def after_a_draw_that_is_thrown_away(std, reference, **_):
    torch.normal(mean=0, std=std, size=(1, 1))
    return from_the_seed(std, reference)


def after_a_whole_draw_that_is_thrown_away(std, reference, **_):
    torch.normal(mean=0, std=std, size=reference.shape)
    return torch.from_numpy(np.random.normal(0, std, reference.shape))


def too_little(std, reference, **_):
    return torch.normal(mean=0, std=std / 2, size=reference.shape)


@pytest.mark.parametrize(
    "noise",
    [
        from_the_seed,
        after_a_draw_that_is_thrown_away,
        after_a_whole_draw_that_is_thrown_away,
        too_little,
    ],
)
def test_an_opacus_that_draws_its_noise_in_another_way_is_refused(noise, monkeypatch):
    monkeypatch.setattr("opacus.optimizers.optimizer._generate_noise", noise)
    with pytest.raises(ConfigError, match="unknown way"):
        draws()
    with pytest.raises(ConfigError, match="unknown way"):
        fedga.train(nn.Linear(4, 2), [TensorDataset(X, Y)] * 3, privacy=fedga.Privacy(epsilon=1))


def test_an_opacus_that_draws_its_sample_in_another_way_is_refused(monkeypatch):
    def sampler(num_samples, sample_rate, steps):
        torch.rand(num_samples)
        return [np.flatnonzero(np.random.rand(num_samples) < sample_rate).tolist()]

    monkeypatch.setattr(mechanism, "UniformWithReplacementSampler", sampler)
    with pytest.raises(ConfigError, match="unknown way"):
        draws()


def test_noise_and_samples_are_as_charged(fix_chance):
    fix_chance()
    (noise,) = mechanism.noisy_gradient([], [torch.ones(50_000)], clip=3, noise=2)
    assert stats.kstest(noise, stats.norm(0, 6).cdf).pvalue > 0.01
    nobody = (5000, np.empty(0, int), 1.0)
    assert mechanism.noisy_counts([nobody] * 9, 10).std() == pytest.approx(30, rel=0.02)
    sizes = [len(mechanism.poisson_sample(1000, 0.1)) for _ in range(1000)]
    assert (np.mean(sizes), np.var(sizes)) == pytest.approx((100, 90), rel=0.1)


def test_a_person_adds_at_most_one_to_a_histogram():
    weights = np.array([1e9, np.inf, np.nan, -1e9, 1])
    counts = mechanism.noisy_counts([(4, np.array([0, 1, 2, 3, -1]), weights)], 1e-9)
    assert counts.tolist() == [1, 1, 0, 0]


class Mixing(nn.Linear):
    """Under hooks, one odd row would turn the gradients of all others."""

    def forward(self, x):
        return super().forward(x + 100 * x.mean(0))


class Branching(Mixing):
    def forward(self, x):
        return super().forward(x if x.sum() > 0 else -x)


PLACES = ["buffer", "frozen", "trained", "attribute"]


class Hoarding(nn.Linear):
    """Scales by a running maximum, which the trial before round 1 does not exceed."""

    def __init__(self, place):
        super().__init__(4, 2)
        top = torch.full((4,), 5.0)
        if place == "buffer":
            self.register_buffer("top", top)
        else:
            self.top = top if place == "attribute" else nn.Parameter(top, place == "trained")

    def forward(self, x):
        if x.max() > 5:
            self.top.data.copy_(torch.maximum(self.top, x.amax(0)))
        return super().forward(x / self.top)


class Augmented(TensorDataset):
    def __getitem__(self, at):
        x, y = super().__getitem__(at)
        return x + torch.randn(4), y


def total(model, dataset, rows, fix_chance):
    data, objective = Samples(dataset), Objective()
    source = Source(data.take, data.is_tensors)
    vectorised = checks.try_out(model, objective, source)
    fix_chance()
    chunks = PerSample(model, stand_in(model), objective, source).of(np.array(rows), 5, vectorised)
    trained = [each for each in model.parameters() if each.requires_grad]
    found = mechanism.noisy_gradient(chunks, trained, CLIP, noise=1e-9)
    return torch.cat([each.flatten() for each in found])


@pytest.mark.parametrize("odd", [1e3, 1e38, torch.inf, torch.nan])
@pytest.mark.parametrize(
    "model", [Mixing(4, 2), Branching(4, 2), nn.Sequential(nn.Dropout(), nn.Linear(4, 2))]
)
def test_one_person_moves_the_gradient_by_the_clip_at_most(model, odd, fix_chance):
    x = X.clone()
    x[6] = odd
    dataset, others = TensorDataset(x, Y), [at for at in range(12) if at != 6]
    without = total(model, dataset, others, fix_chance)
    assert without.norm() > CLIP
    assert (total(model, dataset, range(12), fix_chance) - without).norm() <= CLIP * 1.0001


@pytest.mark.parametrize("kind", [nn.Linear, Branching])
def test_a_row_that_raises_is_passed_over(kind, fix_chance, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("fedga_secure"), "propagate", True)
    model, y = kind(4, 2), Y.clone()
    y[6] = 7
    others = total(model, TensorDataset(X, Y), [*range(6), *range(7, 12)], fix_chance)
    assert torch.allclose(total(model, TensorDataset(X, y), range(12), fix_chance), others)
    assert "passed over" in caplog.text


def test_augmentation_does_not_follow_the_runs_seed():
    source = Source(Samples(Augmented(X, Y)).take, is_rowwise=False)
    batches = [torch.manual_seed(0) and source.stacked(np.arange(3))[0] for _ in range(2)]
    assert batches[0].shape == (3, 1, 4)
    assert not torch.equal(*batches)


def test_both_ways_give_each_samples_own_gradient():
    model = nn.Sequential(nn.Linear(4, 6), nn.GroupNorm(2, 6), nn.Linear(6, 2))
    source = Source(Samples(TensorDataset(X, Y)).take, is_rowwise=True)
    objective = Objective()
    assert checks.try_out(model, objective, source)
    gradients = PerSample(model, model, objective, source)
    together, alone = gradients.together(np.arange(12)), gradients.alone(np.array([3]))
    nn.functional.cross_entropy(model(X[3:4]), Y[3:4]).backward()
    for parameter, many, one in zip(model.parameters(), together, alone, strict=True):
        torch.testing.assert_close(many[3], parameter.grad)
        torch.testing.assert_close(one[0], parameter.grad)


@pytest.mark.parametrize("place", PLACES)
def test_a_sample_leaves_nothing_in_the_model_or_for_the_next(place, fix_chance):
    model, x = Hoarding(place), X.clone()
    x[6] = 1000
    dataset, others = TensorDataset(x, Y), [at for at in range(12) if at != 6]
    without = total(model, dataset, others, fix_chance)
    apart = without + total(model, dataset, [6], fix_chance)
    assert torch.allclose(total(model, dataset, range(12), fix_chance), apart, atol=1e-6)
    assert model.top.max() == 5


@pytest.mark.parametrize("place", PLACES)
def test_nor_does_a_run_or_its_test(place):
    x = X.clone()
    x[[1, 6]] = 42.125
    data, privacy = TensorDataset(x, Y), fedga.Privacy(epsilon=1)
    result = fedga.train(Hoarding(place), [data] * 3, rounds=2, test=data, privacy=privacy)
    assert result.model.top.max().item() == pytest.approx(5, abs=0.5)
