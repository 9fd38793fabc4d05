"""The strategies on Fashion-MNIST: rounds, bytes and crypto time to one accuracy, and robustness.

python benchmarks/convergence.py FOLDER_OF_IDX_FILES
"""

import math
import sys

import numpy as np
from common import ROOT, publish, sweep
from fashion import Run, network, train

from fedga_secure.bench import overhead
from fedga_secure.genome.layout import GENE_SIZE
from fedga_secure.report import charts

SKEWS = {"IID": {}, "Dirichlet 0.5": {"alpha": 0.5}, "Dirichlet 0.1": {"alpha": 0.1}}
OTHERS = {
    "0.5, 20 participants": {"alpha": 0.5, "participants": 20},
    "0.5, CNN": {"alpha": 0.5, "model": "cnn"},
}
ONE_CANDIDATE = {"evolution": (("siblings_every", 0),)}
# Each strategy's variants; the one that is best at round 40 (with momentum, at round 15) is shown.
CONTENDERS = {
    "FedAvg, tuned": [{"strategy": "fedavg", "lr": lr} for lr in (0.2, 0.3, 0.45)],
    "FedAvg with server momentum, tuned": [
        {"strategy": "fedavg", "lr": lr, "evolution": (("momentum", momentum),)}
        for lr, momentum in ((0.1, 0.9), (0.2, 0.9), (0.3, 0.8))
    ],
    "patent": [{"strategy": "patent"}],
    "genetic": [{}],
    "genetic, one candidate": [ONE_CANDIDATE],
}
ATTACKS = ("wrong labels", "noise", "late noise", "reversed", "two noise", "subtle noise")


def runs(*options, seeds=None):
    merged = {key: value for each in options for key, value in each.items()}
    core = merged.get("model", "mlp") == "mlp" and "participants" not in merged
    cases = [Run(sys.argv[1], **merged, seed=seed) for seed in seeds or range(4 if core else 3)]
    return list(sweep(train, cases).values())


def mean(results, key):
    return np.mean([result[key] for result in results], axis=0)


def reach(results, goal):
    reached = np.flatnonzero(mean(results, "curve") >= goal - 1e-9)
    return int(reached[0]) + 1 if len(reached) else None


def tuned(name, setting):
    at = 39 if name == "FedAvg, tuned" else 14
    options = max(CONTENDERS[name], key=lambda each: mean(runs(setting, each), "curve")[at])
    return options, runs(setting, options)


def baseline(setting):
    """FedAvg's accuracy at round 40, and the round in which it first gets there."""
    results = tuned("FedAvg, tuned", setting)[1]
    goal = mean(results, "curve")[39]
    return goal, reach(results, goal)


def rounds_table():
    settings = SKEWS | OTHERS
    rows = [["", *settings]]
    rows.append(["Goal", *(f"{baseline(each)[0]:.1%}" for each in settings.values())])
    rows.append(
        [
            "FedAvg's learning rate",
            *(tuned("FedAvg, tuned", each)[0]["lr"] for each in settings.values()),
        ]
    )
    for name in CONTENDERS:
        rows.append([name])
        for setting in settings.values():
            results = tuned(name, setting)[1]
            rounds = reach(results, baseline(setting)[0]) or "never"
            rows[-1].append(f"{rounds} / {mean(results, 'final'):.1%}")
    publish("strategies.md", "rounds", rows)


def plot():
    names = {"genetic": "genetic", "FedAvg, tuned": "FedAvg, tuned", "patent": "patent"}
    curves = {
        label: mean(tuned(name, SKEWS["Dirichlet 0.5"])[1], "curve")
        for name, label in names.items()
    }
    svg = charts.lines(
        {name: [*curve] for name, curve in curves.items()}, "{:.0%}".format, floor=0.7
    )
    (ROOT / "docs" / "convergence.svg").write_text(svg + "\n")


def cost_table():
    """Ours is from real CKKS runs. FLARE's is one round of its recipe, times FedAvg's rounds."""
    tensors = [p.numel() for p in network("mlp").parameters()]
    flare = overhead.measure("flare", tensors, participants=10, link_mbit=100, repeats=15)
    flare_bytes = 10 * (flare.bytes_up + flare.bytes_down)
    flare_seconds = 10 * (flare.encrypt.median + flare.decrypt.median) + flare.mix.median
    # This model leaves more of FLARE's ciphertexts empty than of ours; a large one would not.
    slots = sum(math.ceil(size / 4096) * 4096 for size in tensors)
    unpadded = math.ceil(sum(tensors) / GENE_SIZE) * GENE_SIZE / slots
    rows = [
        [
            "",
            "Rounds under CKKS",
            "Fewer bytes",
            "without padding",
            "Less crypto time",
            "without padding",
        ]
    ]
    for name, options in (("genetic", {}), ("one candidate", ONE_CANDIDATE)):
        for skew, setting in SKEWS.items():
            goal, theirs = baseline(setting)
            results = runs(setting, options, {"scheme": "ckks", "rounds": 26})
            ours = reach(results, goal)
            ratios = [
                theirs * each / mean(results, key)[:ours].sum() * factor
                for key, each in (("bytes", flare_bytes), ("crypto", flare_seconds))
                for factor in (1, unpadded)
            ]
            rows.append(
                [
                    f"{name}, {skew}",
                    ours or "over 26",
                    *(f"{r:.1f}x" if ours else "" for r in ratios),
                ]
            )
    publish("strategies.md", "cost", rows)


def attack_table():
    rows = [
        ["", *SKEWS],
        ["clean", *(f"{mean(runs(each), 'final'):.1%}" for each in SKEWS.values())],
    ]
    for attack in ATTACKS:
        rows.append([attack])
        for setting in SKEWS.values():
            ours = mean(runs(setting, {"attack": attack}), "final") - mean(runs(setting), "final")
            cell = f"{100 * ours:+.1f}"
            if setting == SKEWS["Dirichlet 0.5"]:
                options, clean = tuned("FedAvg, tuned", setting)
                theirs = mean(runs(setting, options, {"attack": attack}), "final") - mean(
                    clean, "final"
                )
                cell += f" (FedAvg {100 * theirs:+.1f})"
            rows[-1].append(cell)
    clean = [result for setting in SKEWS.values() for result in runs(setting, seeds=range(10))]
    excluded, gated = (sum(bool(result[key]) for result in clean) for key in ("excluded", "gated"))
    caption = (
        f"In {len(clean)} clean runs, 10 at each skew, an honest participant was excluded in "
        f"{excluded}, and had uploads left out by the gate in {gated}."
    )
    publish("strategies.md", "attacks", rows, caption)


if __name__ == "__main__":
    rounds_table()
    plot()
    attack_table()
    cost_table()
