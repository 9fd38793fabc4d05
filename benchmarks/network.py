"""Round time, bytes and memory of real `fedga serve` and `fedga join` processes on loopback.

    python benchmarks/network.py

It needs about 25 GB of free disk.
"""

import datetime
import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from common import publish

from fedga_secure.bench.overhead import watch
from fedga_secure.keys import roster
from fedga_secure.keys.folder import KeyFolder
from fedga_secure.report.units import duration, size


def set_up(folder, sites, settings):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (config := folder / "federation.toml").write_text(
        f'{settings}\nmodel.factory = "synthetic:model"\ndata.factory = "synthetic:data"\n'
        f'[network]\naddress = "127.0.0.1:{port}"\ncertificate = "keys/tls.crt"\n'
    )
    for name in ("hub", *sites):
        identity = KeyFolder(folder / "keys").create(name, "benchmark")
        roster.add(config, name, identity.public, server=name == "hub")
    expires = datetime.datetime.now(datetime.UTC) + datetime.timedelta(days=1)
    KeyFolder(folder / "keys").make_certificate(["127.0.0.1"], expires, "benchmark")


def federation(parameters, count, rounds, scheme="ckks"):
    sites = [f"site{number}" for number in range(count)]
    environment = os.environ | {
        "FEDGA_PASSPHRASE": "benchmark",
        "PARAMETERS": str(parameters),
        "PYTHONPATH": str(Path(__file__).resolve().parent),
    }
    with TemporaryDirectory() as name, ThreadPoolExecutor(count + 1) as threads:
        folder = Path(name)
        set_up(
            folder,
            sites,
            f'rounds = {rounds}\nscheme = "{scheme}"\nmin_group_size = {min(3, count)}',
        )
        commands = [["serve", "--out", "hub"], *(["join", "--name", s, "--out", s] for s in sites)]
        processes = [
            subprocess.Popen(
                [sys.executable, "-m", "fedga_secure", *command, "federation.toml"],
                cwd=folder,
                env=environment,
                stdout=subprocess.DEVNULL,
            )
            for command in commands
        ]
        peaks, ends, history = threads.map(watch, processes), [], folder / "hub/history.jsonl"
        while processes[0].poll() is None:
            lines = history.read_text().split("\n")[:-1] if history.exists() else []
            ends += [time.perf_counter()] * (len(lines) - len(ends))
            time.sleep(0.02)
        server, *members = peaks
        assert not any(process.returncode for process in processes)
    later = [json.loads(line) for line in lines[1:]]
    up, down = (
        sum(record[key] for record in later) / len(later) for key in ("bytes_up", "bytes_down")
    )
    took = duration((ends[-1] - ends[0]) / len(later))
    row = [
        f"{parameters:,} ({scheme})",
        count,
        took,
        size(up),
        size(down),
        size(server),
        size(max(members)),
    ]
    print(row, flush=True)
    return row


if __name__ == "__main__":
    publish(
        "performance.md",
        "network",
        [
            ["Parameters", "Sites", "Round", "Up", "Down", "Server's memory", "A site's memory"],
            federation(10, 3, 9),
            federation(10, 9, 9),
            federation(2_500_000, 9, 3),
            federation(25_000_000, 3, 2),
            federation(550_000_000, 1, 2, "plain"),  # every message is over 2 GiB
        ],
    )
