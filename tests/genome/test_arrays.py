"""A list of arrays as Flower passes them, which does not say what is a running statistic."""

import pytest
import torch
from torch import nn

import fedga_secure as fedga
from fedga_secure.errors import RangeError


def with_variance(variance):
    model = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3))
    model[1].running_var.copy_(torch.tensor([variance, 1e-9, 1]))
    return model, [tensor.numpy() for tensor in model.state_dict().values()]


def test_a_large_variance_in_a_list_gets_advice_that_works():
    key = fedga.generate_key("ckks")
    (model, arrays), (_, others) = with_variance(4e6), with_variance(2e6)
    with pytest.raises(RangeError, match=r"BatchNorm.*dict\(zip\(model.state_dict\(\), arrays\)\)"):
        key.encrypt(arrays)

    named, other = (dict(zip(model.state_dict(), each, strict=True)) for each in (arrays, others))
    mean_weight = (arrays[0] + others[0]) / 2
    (mean,) = key.server_key().mix([key.encrypt(named), key.encrypt(other)], [[0.5, 0.5]])
    key.decrypt(mean, into=named)
    assert arrays[0] == pytest.approx(mean_weight, abs=1e-4)
    assert arrays[5] == pytest.approx([3e6, 0, 1], rel=1e-6, abs=1e-5)
    assert arrays[5].min() >= 0


def test_what_cannot_be_a_statistic_gets_no_such_advice():
    key, (model, arrays) = fedga.generate_key("plain"), with_variance(1)
    model[1].bias.data[0] = 100
    with pytest.raises(RangeError, match="range of 64; raise max_weight"):
        key.encrypt(model)
    arrays[0][0, 0] = 100
    with pytest.raises(RangeError, match="range of 64; raise max_weight"):
        key.encrypt(arrays)
