"""Bytes and crypto time to FedAvg's round-40 accuracy: a round's cost, times the rounds needed.

FEDGA_WORKERS=1 OMP_NUM_THREADS=1 python benchmarks/cost.py FOLDER_OF_IDX_FILES
"""

import sys
import time
from functools import partial
from unittest.mock import patch

import torch
from common import publish
from convergence import FEDAVG, GENETIC, SETTINGS, goal, reach, tuned
from fashion import mean, network
from torch import nn

import fedga_secure as fedga
from fedga_secure.bench import case, overhead
from fedga_secure.bench.figures import Case
from fedga_secure.bench.pipelines import pipeline

SITES = 10
MODELS = {
    "no padding": overhead.layers(1 << 19),
    "the MLP": [p.numel() for p in network("mlp").parameters()],
}


class Drifting:
    """Costs nothing, and its loss keeps falling."""

    samples, round = 100, 0

    def train(self, model, round):
        self.round = round
        for parameter in model.parameters():
            parameter.data += 0.01 * torch.randn_like(parameter)

    def score(self, model):
        return fedga.Score(1 / (1 + self.round), 0)


def ours(tensors):
    """A whole round with momentum, masks, checks and the audit."""
    model = nn.ParameterList([0.1 * torch.randn(size) for size in tensors])
    record = fedga.train(model, [Drifting() for _ in range(SITES)], rounds=4).history[2]
    seconds = sum(record.seconds[stage] for stage in ("encrypt", "mix", "decrypt"))
    return record.bytes_up + record.bytes_down, seconds


def flares(tensors):
    given = Case(scheme="flare", tensors=tensors, participants=SITES, repeats=3)
    found = case.measure(given, partial(pipeline, "flare", SITES))
    seconds = SITES * (found.encrypt.median + found.decrypt.median) + found.mix.median
    return SITES * (found.bytes_up + found.bytes_down), seconds


def main(folder):
    rows = [["", "Bytes, FLARE's over ours", "Crypto time, likewise", "Ours over unencrypted"]]
    for model, tensors in MODELS.items():
        with patch("time.perf_counter", time.process_time):
            (our_bytes, our_time), (their_bytes, their_time) = ours(tensors), flares(tensors)
        for name, setting in list(SETTINGS.items())[:3]:
            results, accuracy = tuned(folder, setting, [GENETIC]), goal(folder, setting)
            # A sibling counts as a whole round.
            our_rounds = mean(results, "candidates")[: reach(results, accuracy)].sum()
            saving = reach(tuned(folder, setting, FEDAVG), accuracy) / our_rounds
            rows.append(
                [
                    f"{name}, {model}",
                    f"{saving * their_bytes / our_bytes:.0f}x",
                    f"{saving * their_time / our_time:.0f}x",
                    f"{our_bytes / (saving * SITES * 8 * sum(tensors)):.2f}",
                ]
            )
    publish("strategies.md", "cost", rows)


if __name__ == "__main__":
    main(sys.argv[1])
