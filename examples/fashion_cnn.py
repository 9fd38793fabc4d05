"""A CNN with BatchNorm on Fashion-MNIST, over ten participants with skewed labels.

    python examples/fashion_cnn.py FOLDER_OF_IDX_FILES [ROUNDS]

`cnn` also serves as a config's model factory: see fashion_cnn.toml.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import Subset, TensorDataset

import fedga_secure as fedga
from fedga_secure.data.arrays import read_arrays
from fedga_secure.learning.splits import dirichlet


def cnn():
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 3, stride=2, padding=1), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, stride=2, padding=1), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32 * 7 * 7, 10)),
    )


if __name__ == "__main__":
    train, test = (
        TensorDataset(torch.tensor(part.x) / 255, torch.tensor(part.y).long())
        for part in read_arrays(Path(sys.argv[1]), None)
    )
    shares = dirichlet(train.tensors[1].numpy(), 10, alpha=0.5, random=np.random.default_rng(0))
    result = fedga.train(
        cnn(),
        [Subset(train, rows) for rows in shares],
        rounds=int(sys.argv[2]) if len(sys.argv) > 2 else 15,
        training=fedga.Training(optimizer="sgd", lr=0.05),
        test=test,
        device="cuda" if torch.cuda.is_available() else "cpu",
        on_round=lambda record: print(f"round {record.round}: accuracy {record.test_metric:.3f}"),
    )
