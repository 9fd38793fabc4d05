"""Small tables: `genetic` against FedAvg, and the defaults against a pooled linear model.

python benchmarks/tables.py
"""

import csv
import itertools
import tempfile
from pathlib import Path

import numpy as np
from common import publish, sweep
from sklearn import datasets
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fedga_secure.config.file import Config
from fedga_secure.data import sources
from fedga_secure.runtime.config_job import from_config
from fedga_secure.runtime.local import LocalRun

TABLES = {
    "digits": datasets.load_digits,
    "cancer": datasets.load_breast_cancer,
    "wine": datasets.load_wine,
    "diabetes": lambda: datasets.load_diabetes(scaled=False),
}
OPTIMIZERS = {"adam": 0.001, "sgd": 0.05}
SEEDS = range(5)


def on_table(case):
    table, seed, settings, training = case
    data = TABLES[table]()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        with path.open("w", newline="") as file:
            rows = np.column_stack([data.data, data.target])
            csv.writer(file).writerows([[*data.feature_names, "y"], *rows])
        config = Config(
            seed=seed, data={"path": path, "target": "y"}, training=dict(training), **dict(settings)
        )
        job, loaded = from_config(config), sources.load(config)
    result = LocalRun(job, config).run()
    linear = make_pipeline(
        StandardScaler(), Ridge() if table == "diabetes" else LogisticRegression()
    )
    sites = loaded.sites.values()
    linear.fit(np.concatenate([s.x for s in sites]), np.concatenate([s.y for s in sites]))
    left_out = [why for record in result.history for why in record.left_out.values()]
    return {
        "score": next(iter(result.summary.metrics.values())),
        "linear": linear.score(loaded.test.x, loaded.test.y),
        "excluded": bool(result.summary.excluded),
        "gated": any("median" in why for why in left_out),
    }


def against_fedavg():
    def case(table, optimizer, epochs, participants, strategy, seed):
        settings = (("scheme", "plain"), ("strategy", strategy), ("participants", participants))
        training = (("optimizer", optimizer), ("lr", OPTIMIZERS[optimizer]), ("epochs", epochs))
        return table, seed, settings, training

    grid = list(itertools.product(OPTIMIZERS, (1, 5), (3, 6, 9)))
    strategies = ("genetic", "fedavg")
    found = sweep(
        on_table,
        [case(t, *g, s, k) for t in TABLES for g in grid for s in strategies for k in SEEDS],
    )
    rows = [
        [
            "Table",
            "Mean gain",
            "Worst setting",
            "Settings over 2 points below",
            "Runs with an exclusion",
            "Runs with an upload gated",
        ]
    ]
    for table in TABLES:
        ours, theirs = (
            [[found[case(table, *g, s, k)] for k in SEEDS] for g in grid] for s in strategies
        )
        gains = 100 * np.array(
            [
                np.mean([r["score"] for r in a]) - np.mean([r["score"] for r in b])
                for a, b in zip(ours, theirs, strict=True)
            ]
        )
        runs = [run for setting in ours for run in setting]
        counts = [
            f"{sum(run[key] for run in runs)} of {len(runs)}" for key in ("excluded", "gated")
        ]
        rows.append(
            [
                table,
                f"{gains.mean():+.1f}",
                f"{gains.min():+.1f}",
                f"{(gains < -2).sum()} of {len(grid)}",
                *counts,
            ]
        )
    publish("strategies.md", "small-tables", rows)


def against_linear():
    cases = {
        (table, count): [(table, seed, (("participants", count),), ()) for seed in range(10)]
        for table in ("cancer", "wine", "diabetes")
        for count in (3, None)
    }
    found = sweep(on_table, [case for group in cases.values() for case in group])
    rows = [["Table", "Participants", "fedga, encrypted", "Pooled linear model"]]
    for (table, count), group in cases.items():
        means = [np.mean([found[case][key] for case in group]) for key in ("score", "linear")]
        shown = [f"R2 {mean:.3f}" if table == "diabetes" else f"{mean:.1%}" for mean in means]
        rows.append([table, count or "default", *shown])
    publish("data.md", "against-linear", rows)


if __name__ == "__main__":
    against_linear()
    against_fedavg()
