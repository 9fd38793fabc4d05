"""One training run on Fashion-MNIST at 14 x 14, with or without bad participants."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.utils.data import TensorDataset

import fedga_secure as fedga
from fedga_secure.data.arrays import read_arrays
from fedga_secure.learning import splits
from fedga_secure.learning.objective import Objective
from fedga_secure.learning.samples import Samples
from fedga_secure.learning.trainer import Trainer


class Run(NamedTuple):
    folder: str
    model: str = "mlp"
    participants: int = 10
    alpha: float | None = None  # None is IID
    strategy: str = "genetic"
    lr: float = 0.2
    evolution: tuple = ()
    attack: str | None = None
    scheme: str = "plain"
    rounds: int = 60
    seed: int = 0


@cache
def images(folder):
    parts = read_arrays(Path(folder), None)
    x, test = (nn.functional.avg_pool2d(torch.tensor(part.x).float(), 2) for part in parts)
    y, test_y = (torch.tensor(part.y).long() for part in parts)
    return (x - x.mean()) / x.std(), y, (test - x.mean()) / x.std(), test_y


def network(kind):
    if kind == "mlp":
        return nn.Sequential(nn.Flatten(), nn.Linear(196, 64), nn.ReLU(), nn.Linear(64, 10))
    return nn.Sequential(
        *(nn.Conv2d(1, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU()),
        *(nn.Conv2d(8, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(256, 10)),
    )


class Liar:
    """Uploads a harmful model, and claims a perfect score on everything."""

    def __init__(self, honest, attack):
        self.honest, self.attack, self.samples = honest, attack, honest.samples

    def train(self, model, round):
        before = [p.detach().clone() for p in model.parameters()]
        if self.attack == "reversed" or (self.attack == "late noise" and round <= 10):
            self.honest.train(model, round)
        for p, start in zip(model.parameters(), before, strict=True):
            if self.attack == "reversed":
                p.data = 2 * start - p.data
            elif self.attack == "subtle noise":
                p.data += 0.1 * torch.randn_like(p)
            elif self.attack != "late noise" or round > 10:
                p.data.normal_()

    def score(self, model):
        return fedga.Score(0.0, 1.0)


def train(run):
    x, y, test_x, test_y = images(run.folder)
    random = np.random.default_rng(run.seed)
    if run.alpha:
        parts = splits.dirichlet(y.numpy(), run.participants, run.alpha, random)
    else:
        parts = splits.evenly(y.numpy(), run.participants, random)
    training = fedga.Training(optimizer="sgd", lr=run.lr)
    liars = {None: 0, "wrong labels": 0, "two noise": 2}.get(run.attack, 1)
    sites = []
    for index, rows in enumerate(parts):
        wrong = run.attack == "wrong labels" and index < 2
        samples = Samples(TensorDataset(x[rows], (y[rows] + wrong) % 10))
        site = Trainer(*samples.hold_out(training.holdout, random), training, Objective())
        sites.append(Liar(site, run.attack) if index < liars else site)

    @torch.no_grad()
    def accuracy(model):
        return (model(test_x).argmax(1) == test_y).double().mean().item()

    torch.manual_seed(run.seed)
    try:
        result = fedga.train(
            network(run.model),
            sites,
            rounds=run.rounds,
            scheme=run.scheme,
            strategy=run.strategy,
            seed=run.seed,
            evolution=fedga.Evolution(**dict(run.evolution)),
            test=accuracy,
        )
    except fedga.FedGAError:  # diverged: scored as guessing
        return {
            "curve": [0.1] * run.rounds,
            "final": 0.1,
            "candidates": [1] * run.rounds,
            "excluded": [],
        }
    history = result.history
    return {
        "curve": [record.test_metric for record in history],
        "final": result.summary.metrics["metric"],
        "candidates": [record.candidates for record in history],
        "bytes": [record.bytes_up + record.bytes_down for record in history],
        "crypto": [
            sum(r.seconds[stage] for stage in ("encrypt", "mix", "decrypt")) for r in history
        ],
        "excluded": result.summary.excluded,
        "gated": sorted({n for r in history for n, why in r.left_out.items() if "median" in why}),
    }
