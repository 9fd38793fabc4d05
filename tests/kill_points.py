"""Kills a forked run just before its nth flush to disk, for every n, and resumes it."""

import itertools
import json
import os
import signal
from pathlib import Path

import torch
from safetensors.torch import load_file
from support import Seeker, flat, vector

import fedga_secure as fedga

STEADY = fedga.Evolution(jitter=0)  # a round that is made up for draws other numbers


def run(out, resume=False):
    sites = [Seeker(target) for target in range(6)]
    return fedga.train(
        vector(torch.zeros(5)), sites, rounds=3, evolution=STEADY, out=out, resume=resume
    )


def die_at(point):
    flushes = itertools.count(1)
    os.fsync = lambda _: next(flushes) == point and os.kill(os.getpid(), signal.SIGKILL)


expected = flat(run("whole").model).float()
for point in itertools.count(1):
    out = Path(f"out{point}")
    if not os.fork():
        die_at(point)
        run(out)
        os._exit(0)
    if not (status := os.wait()[1]):
        break
    assert status == signal.SIGKILL
    run(out, resume=True)
    lines = (out / "history.jsonl").read_text().splitlines()
    records = [*map(json.loads, lines)]
    assert [record["round"] for record in records] in ([1, 2, 3], [1, 2, 3, 4]), point
    assert sum(bool(record["groups"]) for record in records) == 3, point
    assert torch.allclose(load_file(out / "model.safetensors")["0"], expected, atol=1e-4), point
print(point)
