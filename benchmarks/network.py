"""Round time, bytes and memory of real `fedga serve` and `fedga join` processes on loopback.

    python benchmarks/network.py [--baseline CHECKOUT] [CASE ...]

With `--baseline`, the source in another checkout runs each case too. The docs' table is rewritten
when no case is named. `many` needs 10 GB of memory, and `huge` 25 GB of free disk.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil
from common import ROOT, publish

from fedga_secure.bench.overhead import watch
from fedga_secure.keys import roster
from fedga_secure.keys.folder import KeyFolder
from fedga_secure.report.units import duration, size

FEDGA = [sys.executable, "-m", "fedga_secure"]
PASSPHRASE = "benchmark"
HEADER = ["Parameters", "Sites", "Code", "Round", "CPU time", "Up", "Down"]
HEADER += ["Server's memory", "A site's memory"]


class Case(NamedTuple):
    parameters: int
    sites: int
    rounds: int
    scheme: str = "ckks"


CASES = {
    "tiny": Case(10, 3, 12),
    "many": Case(2_500_000, 20, 3),
    "large": Case(25_000_000, 3, 4),
    "huge": Case(550_000_000, 1, 2, "plain"),  # every message is over 2 GiB
}


def set_up(folder, case, sites):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (config := folder / "federation.toml").write_text(
        f'rounds = {case.rounds}\nscheme = "{case.scheme}"\nmin_group_size = {min(3, case.sites)}\n'
        'model.factory = "synthetic:model"\ndata.factory = "synthetic:data"\n'
        f'[network]\naddress = "127.0.0.1:{port}"\ncertificate = "keys/tls.crt"\n'
    )
    for name in ("hub", *sites):
        identity = KeyFolder(folder / "keys").create(name, PASSPHRASE)
        roster.add(config, name, identity.public, server=name == "hub")


def cpu_seconds(processes):
    """Of the processes and their workers."""
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            parent = psutil.Process(process.pid)
            total += sum(sum(each.cpu_times()[:4]) for each in (parent, *parent.children()))
    return total


def follow(processes, history, rounds):
    """The history's records, and the wall and CPU clocks at the end of each round."""
    lines, clocks = [], []
    while len(lines) < rounds:
        assert not any(process.poll() for process in processes), "a party failed"
        lines = history.read_text().split("\n")[:-1] if history.exists() else []
        if len(lines) > len(clocks):
            clocks += [(time.perf_counter(), cpu_seconds(processes))] * (len(lines) - len(clocks))
        time.sleep(0.02)
    return [json.loads(line) for line in lines], clocks


def measure(case, checkout):
    sites = [f"site{number}" for number in range(case.sites)]
    environment = os.environ | {
        "FEDGA_PASSPHRASE": PASSPHRASE,
        "PARAMETERS": str(case.parameters),
        "PYTHONPATH": os.pathsep.join(
            str(path) for path in (checkout / "src", ROOT / "benchmarks")
        ),
    }
    commands = [["serve", "--out", "hub"], *(["join", "--name", s, "--out", s] for s in sites)]
    with TemporaryDirectory() as folder, ThreadPoolExecutor(len(commands)) as threads:
        set_up(Path(folder), case, sites)
        there = {"cwd": folder, "env": environment, "stdout": subprocess.DEVNULL}
        subprocess.run([*FEDGA, "keys", "certificate", "127.0.0.1"], check=True, **there)
        processes = [subprocess.Popen([*FEDGA, *c, "federation.toml"], **there) for c in commands]
        try:
            peaks = threads.map(watch, processes)
            records, clocks = follow(processes, Path(folder, "hub/history.jsonl"), case.rounds)
            server, *members = peaks
        finally:
            for process in processes:
                process.kill()
        assert not any(process.returncode for process in processes), "a party failed"
    later = records[1:]
    wall, cpu = (
        (end - start) / len(later) for start, end in zip(clocks[0], clocks[-1], strict=True)
    )
    up, down = (sum(r[key] for r in later) / len(later) for key in ("bytes_up", "bytes_down"))
    return [duration(wall), duration(cpu), *map(size, (up, down, server, max(members)))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}")
    parser.add_argument("--baseline", type=Path, help="a checkout of an earlier release")
    arguments = parser.parse_args()
    checkouts = {"this": ROOT} | ({"baseline": arguments.baseline} if arguments.baseline else {})
    rows = [HEADER]
    print(*HEADER, sep=" | ")
    for case in (CASES[name] for name in arguments.cases or CASES):
        for code, checkout in checkouts.items():
            figures = measure(case, checkout.resolve())
            rows.append([f"{case.parameters:,} ({case.scheme})", case.sites, code, *figures])
            print(*rows[-1], sep=" | ", flush=True)
    if not arguments.cases:
        publish("performance.md", "network", rows)


if __name__ == "__main__":
    main()
