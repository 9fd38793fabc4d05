"""What sampling saves, and what each training feature costs, under CKKS on one core.

    python benchmarks/features.py [sampling] [features]

Times are CPU time, as ratios to a run without the feature. The data is random.
"""

import os
import sys
import tempfile
import time
from contextlib import chdir
from itertools import pairwise
from statistics import median

import torch
from common import publish
from torch import nn
from torch.utils.data import TensorDataset

import fedga_secure as fedga

TRAINING = fedga.Training(local_steps=10)


def network(*widths):
    torch.manual_seed(0)
    layers = [(nn.Linear(*pair), nn.BatchNorm1d(pair[1]), nn.ReLU()) for pair in pairwise(widths)]
    return nn.Sequential(*(each for block in layers for each in block), nn.Linear(widths[-1], 10))


def datasets(count, inputs):
    x = torch.randn(count, 400, inputs, generator=torch.Generator().manual_seed(0))
    return [TensorDataset(rows, rows[:, :10].argmax(1)) for rows in x]


def timed(model, sites, **options):
    """The result, the seconds of a typical round, and those of the whole run."""
    marks = [time.process_time()]
    options = {
        "training": TRAINING,
        "on_round": lambda _: marks.append(time.process_time()),
    } | options
    result = fedga.train(model, sites, **options)
    rounds = [after - before for before, after in pairwise(marks[1:])]
    return result, median(rounds), time.process_time() - marks[0]


def size(model):
    return f"{sum(p.numel() for p in model.parameters()):,}"


def sampling():
    rows = [("Parameters", "Bytes up", "Bytes down", "Time")]
    for widths in ((64, 64), (256, 768)):
        model, sites, costs = network(*widths), datasets(100, widths[0]), []
        for options in ({"per_round": 12, "rounds": 9}, {"rounds": 4}):
            result, seconds, _ = timed(model, sites, **options)
            later = result.history[1:]
            up, down = (
                median(getattr(r, way) for r in later) for way in ("bytes_up", "bytes_down")
            )
            costs.append((up, down, seconds))
        rows.append((size(model), *(f"{few / many:.1%}" for few, many in zip(*costs, strict=True))))
    publish("library.md", "sampling", rows)


def features():
    def many(outputs, targets):
        return {f"recall {n}": (outputs.argmax(1)[targets == n] == n).sum() for n in range(10)}

    variants = {
        "`schedule`, `proximal` and `max_grad_norm`": {
            "training": TRAINING.changed(schedule="cosine", proximal=0.01, max_grad_norm=1)
        },
        '`local="BatchNorm*"`': {"training": TRAINING.changed(local="BatchNorm*")},
        "`local`, for the first layer": {"training": TRAINING.changed(local="0")},
        "Ten metrics and `tensorboard`": {"metric": many, "tensorboard": "board"},
        "Extending by as many rounds": {"rounds": 8, "resume": True},
    }
    models, columns = [network(64, 64), network(1024, 1024, 1024)], []
    for model in models:
        sites = datasets(4, model[0].in_features)

        def seconds(model=model, sites=sites, **options):
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                if options.get("resume"):
                    timed(model, sites, rounds=4, out="run")
                return timed(model, sites, **{"rounds": 4, "out": "run"} | options)[2]

        repeats = range(5 if model is models[0] else 2)
        plain = min(seconds() for _ in repeats)
        columns.append(
            [min(seconds(**each) for _ in repeats) / plain for each in variants.values()]
        )
    rows = [(name, *(f"{c[at]:.2f}" for c in columns)) for at, name in enumerate(variants)]
    publish(
        "library.md",
        "features",
        [("Time of a run", *(f"{size(m)} parameters" for m in models)), *rows],
    )


if __name__ == "__main__":
    os.environ["FEDGA_WORKERS"] = "1"
    torch.set_num_threads(1)
    for name in sys.argv[1:] or ["sampling", "features"]:
        {"sampling": sampling, "features": features}[name]()
