import numpy as np
import pytest
import torch
from torch import nn
from trials import X, Y, fitted

from fedga_secure.errors import DataError
from fedga_secure.learning.samples import Samples


@pytest.mark.parametrize("make", [lambda x, y: (x, y), lambda x, y: {"input": x, "label": y}])
def test_samples_of_python_lists_train(make):
    site = list(map(make, X[0].tolist(), Y[0].tolist()))
    assert fitted(nn.Linear(6, 2), [site]).fitness > 0.85


def test_lists_of_numbers_become_tensors_and_tuples_stay_fields():
    sample = ([[1, 2, 3], [4, 5, 6]], ["a", "b"], (2.5, True))
    grid, _, (times, events) = Samples([sample] * 4).take(np.arange(4))
    assert (grid.shape, grid.dtype) == ((4, 2, 3), torch.int64)
    assert (times.tolist(), events.tolist()) == ([2.5] * 4, [True] * 4)


@pytest.mark.parametrize("odd", [[1], [[1], [2, 3]]])
def test_lists_of_differing_length_need_a_collate_function(odd):
    with pytest.raises(DataError, match="pass collate_fn="):
        Samples([([1, 2], 0), (odd, 0)]).take(np.arange(2))
