"""What a published model shows of its exact decryption."""

import numpy as np
import pytest
import torch
from scipy import stats
from support import flat, opened, vector

import fedga_secure as fedga
from fedga_secure.crypto import release, streams


def test_release_noise_is_fresh_small_and_not_seeded():
    key, model = fedga.generate_key(), vector(torch.zeros(20_000))
    upload, released = key.encrypt(model), []
    for _ in range(2):
        torch.manual_seed(0)
        released.append(flat(opened(key, upload, model)))
    assert released[0].std() == pytest.approx(1e-6, rel=0.05)
    assert (released[0] - released[1]).std() > 1e-6
    assert flat(opened(key, upload, model, rounds=100)).std() == pytest.approx(2e-6, rel=0.05)
    assert flat(opened(key, upload, model, exact=True)).std() < 1e-7


@pytest.mark.parametrize("max_weight", [1, 64, 4096])
def test_the_noise_follows_max_weight(max_weight):
    key, model = fedga.generate_key(max_weight=max_weight), vector(torch.zeros(20_000))
    noise = flat(opened(key, key.encrypt(model), model)).std()
    assert noise == pytest.approx(1e-6 * max_weight / 64, rel=0.05)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_no_nearby_decryption_can_be_ruled_out(dtype):
    """Whatever the exact value, the same values can be published: all those of one grid."""
    key, model = fedga.generate_key(), vector(torch.zeros(340_000, dtype=dtype))
    (child,) = key.server_key().mix([key.encrypt(model)], [[1]])
    sigma = key.release_sigma(1)
    step = release.grid(sigma)
    assert step <= sigma / 256
    published = flat(opened(key, child, model)).numpy() / step
    assert (published % 1 == 0).all()

    seen = np.unique(published[abs(published) < sigma / step])
    for candidate in (0, 1e-16, 0.3 * step, -4.3e-8, 1.29e-7):
        possible = release.blurred(np.full((80, 4096), candidate), sigma) / step
        assert np.isin(seen, possible).all()


def test_the_noise_is_normal_and_has_53_bits():
    noise = streams.normal(bytes(32), range(250)).ravel()
    assert stats.kstest(noise, "norm").pvalue > 0.01
    firsts, seconds = np.hsplit(noise.reshape(250, -1) ** 2, 2)
    assert abs(np.corrcoef(firsts.ravel(), seconds.ravel())[0, 1]) < 0.01
    assert len(np.unique(noise)) == len(noise)  # 24 bits would repeat 30,000 of them
    steps = streams.uniform(bytes(32), range(1)) * 2.0**53
    assert (steps % 2 == 1).all()
    assert len(np.unique(steps % 2**8)) == 2**7
