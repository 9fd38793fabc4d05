"""A made-up table of three sites, with a target of each kind, for whole runs."""

import json
from pathlib import Path

import numpy as np
from scipy.special import expit
from support import write_csv

RUN = ["--data", "all.csv", "--site-column", "site", "--rounds", 3, "--scheme", "plain"]


def table(path="all.csv", offsets=(-2, 0, 2), slopes=(2, 2, 2), rows=150, seed=0):
    """Site a has few cases, and site c has few others."""
    random, lines = np.random.default_rng(seed), [["site", "x", "noise", "ill", "days", "died"]]
    for site, offset, slope in zip("abcdef", offsets, slopes, strict=False):
        for x, noise in random.normal(size=(rows, 2)).round(3):
            ill = "yes" if random.random() < expit(offset + slope * x) else "no"
            days = round(100 * random.exponential(np.exp(-2 * x)) + 1, 1)
            lines.append([site, x, noise, ill, min(days, 200), int(days < 200)])
    return write_csv(path, lines)


def predicting(target):
    ignored = {"ill": ["days", "died"], "days": ["ill"], "x": []}[target]
    event = ["--event", "died"] * (target == "days")
    return ["--target", target, *event, *(word for name in ignored for word in ("--ignore", name))]


def read(path):
    return json.loads(Path(path).read_text())
