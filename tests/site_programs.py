"""A user's own statistics, and the programs with which sites bring them to a federation."""

import json
from pathlib import Path

import numpy as np
import torch
from support import blobs

import fedga_secure as fedga

AGES = {name: np.arange(20.0 + 5 * at, 50 + 9 * at) for at, name in enumerate("abc")}
EVERYONE = np.concatenate([*AGES.values()])


def spread(values):
    total, count = yield [values.sum(), len(values)]
    (squares,) = yield [np.square(values - total / count).sum()]
    return [float(total / count), float(squares / count)]


def accuracy(dataset, model):
    inputs, labels = dataset.tensors
    right, count = yield [int((model(inputs).argmax(1) == labels).sum()), len(labels)]
    return float(right / count)


def true_accuracy(model):
    return np.mean([(model(x).argmax(1) == y).float().mean() for x, y in (s[:] for s in blobs(3))])


def analyse_at(name):
    result = fedga.join_analysis("federation.toml", spread, AGES[name], name=name)
    Path(f"{name}.json").write_text(json.dumps(result))


def train_unseeded_at(name):
    torch.seed()
    data, model = blobs(3)["abc".index(name)], torch.nn.Linear(4, 3)
    result = fedga.join("federation.toml", model, data, name=name, out=name, analysis=accuracy)
    Path(f"{name}.json").write_text(
        json.dumps([result.analysis, float(true_accuracy(result.model))])
    )
