"""Memory and time as models, participants and rounds grow. Each case has its own process.

    python benchmarks/scale.py

It needs about 10 GB of free disk.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from common import publish

from fedga_secure.bench.overhead import watch
from fedga_secure.report.units import duration, size


def server(folder, participants):
    """Four children of three groups' sums, from uploads on disk. All sites sent the same one."""
    import numpy as np

    from fedga_secure import EncryptedModel, ServerKey
    from fedga_secure.recipe import Blend, Recipe
    from fedga_secure.storage import Blob

    key, upload = ServerKey.load(folder / "server-key"), EncryptedModel(Blob(folder / "upload"))
    children = [Blend(np.array([[200 + n, 200, 200 - n]]), np.ones(3, int)) for n in range(4)]
    start = time.perf_counter()
    sums = [key.add_up([upload] * len(range(n, participants, 3)), folder) for n in range(3)]
    key.carry_out(Recipe([[0], [1], [2]], children), sums, spool=folder)
    return time.perf_counter() - start


def prepare(folder, parameters):
    from synthetic import model

    import fedga_secure as fedga
    from fedga_secure.crypto.engine import Placement
    from fedga_secure.crypto.packing import Packing
    from fedga_secure.genome.model import Genome

    key, genome = fedga.generate_key(), Genome(model(parameters))
    key.server_key().save(folder / "server-key")
    upload = key.upload(genome, Packing.in_run(genome.layout, 64), Placement(b"benchmark"), folder)
    upload.blob.source.rename(folder / "upload")


def large(folder, parameters):
    from synthetic import Idle, model

    import fedga_secure as fedga

    own, train, times = model(parameters), fedga.train, []
    before = psutil.Process().memory_info().rss

    def note(record):
        times.append(time.perf_counter())

    train(own, [Idle()] * 3, rounds=2, out=folder / str(parameters), keys=folder, on_round=note)
    return before, times[1] - times[0]


def many(folder, participants):
    from synthetic import Idle, model

    import fedga_secure as fedga

    start = time.perf_counter()
    result = fedga.train(
        model(4000), [Idle(n % 2) for n in range(participants)], rounds=5, strategy="genetic"
    )
    return time.perf_counter() - start, (result.model[0] - 0.5).abs().max().item()


def long(folder, parameters):
    from synthetic import Idle, model

    import fedga_secure as fedga

    held, me = [], psutil.Process()

    def note(record):
        held.append(sum(each.memory_info().rss for each in (me, *me.children())))

    fedga.train(model(parameters), [Idle()] * 6, rounds=50, on_round=note)
    return held[9], held[29], held[49]


def isolated(case, folder, argument):
    """The case's result, and the peak memory of its process and workers."""
    command = [sys.executable, __file__, case.__name__, folder, str(argument)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        peak = watch(process)
        return json.loads(process.stdout.read()), peak


def whole_runs():
    rows = [["`fedga run` on digits", "CKKS", "plain"]]
    for title, config in (
        ("Defaults: 9 participants, 20 rounds", ""),
        (
            "10M parameters, 3 participants, 3 rounds",
            "participants=3\nrounds=3\nmodel.hidden=[3100,3100]",
        ),
    ):
        rows.append([title])
        for scheme in ("ckks", "plain"):
            with TemporaryDirectory() as folder:
                Path(folder, "c.toml").write_text(config)
                command = [
                    sys.executable,
                    "-m",
                    "fedga_secure",
                    "run",
                    "c.toml",
                    "--scheme",
                    scheme,
                ]
                start = time.perf_counter()
                subprocess.run(
                    [*command, "--out", "out"], cwd=folder, check=True, capture_output=True
                )
                seconds = time.perf_counter() - start
                metrics = json.loads(Path(folder, "out/summary.json").read_text())["metrics"]
                rows[-1].append(f"{duration(seconds)}, {metrics['accuracy']:.1%}")
    publish("performance.md", "whole-runs", rows)


def scaling():
    rows = [["Case", "Memory", "Time"]]
    with TemporaryDirectory() as folder:
        isolated(prepare, folder, 25_000_000)
        for count in (20, 40):
            seconds, peak = isolated(server, folder, count)
            title = f"The server's arithmetic, 25M parameters, {count} participants"
            rows.append([title, size(peak), f"{duration(seconds)} for 4 children"])
    with TemporaryDirectory() as folder:
        for parameters in (11_000_000, 110_000_000):
            (before, seconds), peak = isolated(large, folder, parameters)
            title = f"A local run, {parameters / 1e6:g}M parameters, 3 participants"
            rows.append(
                [title, f"{size(peak - before)} beyond the model", f"{duration(seconds)} a round"]
            )
        for count in (100, 1000):
            (seconds, error), peak = isolated(many, folder, count)
            rows.append(
                [
                    f"{count:,} participants, 5 rounds (error {error:.0e})",
                    size(peak),
                    duration(seconds),
                ]
            )
        for parameters in (50_000, 500_000):
            held, _ = isolated(long, folder, parameters)
            rows.append(
                [
                    f"{parameters:,} parameters, at rounds 10, 30 and 50",
                    ", ".join(map(size, held)),
                    "",
                ]
            )
    publish("performance.md", "scale", rows)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(globals()[sys.argv[1]](Path(sys.argv[2]), int(sys.argv[3]))))
    else:
        whole_runs()
        scaling()
