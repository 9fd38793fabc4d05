"""Real `fedga serve` and `fedga join` processes on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from support import FEDGA, ROOT, cli, ok

from fedga_secure.keys import roster
from fedga_secure.keys.folder import KeyFolder

PARTS = """
import os, pathlib, time, torch
import fedga_secure as fedga

def model():
    return torch.nn.Linear(700, 1000)  # more than one chunk

class Learner:
    samples = 10
    def __init__(self, site):
        self.site = site
    def train(self, model, round):
        pathlib.Path(f"{self.site}.in.{round}").touch()
        while pathlib.Path(f"{self.site}.hold.{round}").exists():
            time.sleep(0.05)
        if pathlib.Path(f"{self.site}.fail.{round}").exists():
            raise ValueError("patient Doe")
        model.bias.data += 0.1 * (1 - model.bias.data)
    def score(self, model):
        return fedga.Score((1 - model.bias).square().mean().item(), 0)

def data(site):
    return {site: Learner(site)}
"""


def wait_for(condition, seconds=120):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end, {log.name: log.read_text() for log in Path().glob("*.log")}
        time.sleep(0.05)


class Deployment:
    def __init__(self, sites, settings=""):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.address = f"127.0.0.1:{probe.getsockname()[1]}"
        self.config, self.processes = Path("federation.toml"), []
        self.config.write_text(
            f'{settings}\nmodel.factory = "parts:model"\ndata.factory = "parts:data"\n'
            f'[network]\naddress = "{self.address}"\ncertificate = "keys/tls.crt"\n'
        )
        Path("parts.py").write_text(PARTS)
        self.identities = {n: KeyFolder(Path("keys")).create(n, "secret") for n in ("hub", *sites)}
        for name, identity in self.identities.items():
            roster.add(self.config, name, identity.public, server=name == "hub")
        ok("keys", "certificate", "127.0.0.1")

    def start(self, name, *options, config=None):
        command = ["serve"] if name == "hub" else ["join", "--name", name]
        with Path(f"{name}.log").open("a") as log:
            arguments = [*FEDGA, *command, config or self.config, "--out", name, *options]
            self.processes.append(subprocess.Popen(arguments, stdout=log, stderr=log))
        return self.processes[-1]

    def serve(self, *options):
        server = self.start("hub", *options)
        wait_for(lambda: "waiting for" in Path("hub.log").read_text())
        return server

    def join(self, name, config=None):
        """In this process."""
        return cli("join", config or self.config, "--name", name, "--out", name)


def history(folder="hub"):
    path = Path(folder, "history.jsonl")
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


@pytest.fixture
def deploy(monkeypatch):
    monkeypatch.setenv("FEDGA_PASSPHRASE", "secret")
    made = []
    yield lambda *arguments: made.append(Deployment(*arguments)) or made[-1]
    for process in (process for each in made for process in each.processes):
        process.kill()
        process.wait()


def test_the_example_federation_matches_a_local_run():
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(
        [ROOT / "examples/federation/run.sh", "."],
        check=True,
        env=os.environ | {"PATH": path},
        timeout=400,
    )
    config = Path("federation.toml")
    sites = 'sites = {north = "north.csv", south = "south.csv", west = "west.csv"}'
    config.write_text(config.read_text().replace('path = "north.csv"', sites))
    ok("run", config, "--out", "local")
    for key in ("round", "groups", "picks", "momentum"):
        assert [r[key] for r in history("server")] == [r[key] for r in history("local")]
    for site in ("north", "south", "west"):
        torch.testing.assert_close(
            load_file(f"{site}/model.safetensors"),
            load_file("local/model.safetensors"),
            atol=0.02,
            rtol=0,
        )
    labels = [
        [line.split(",")[1] for line in ok("predict", run, "west.csv").splitlines()]
        for run in ("west", "local")
    ]
    assert labels[0] == labels[1]
    assert sorted(path.name for path in Path("server").iterdir()) == [
        "history.jsonl",
        "report.html",
        "summary.json",
    ]
    assert not list(Path("keys").rglob("*.runkey"))


def test_a_site_with_other_settings_is_told_and_its_folder_is_left_alone(deploy):
    deployment = deploy("abc", 'scheme = "plain"')
    Path("a/spool").mkdir(parents=True), Path("a/spool/mine.blob").write_text("mine")
    deployment.start("hub")
    Path("own.toml").write_text(deployment.config.read_text().replace("plain", "ckks"))
    assert (
        "'scheme' is 'ckks' here and 'plain' at the server" in deployment.join("a", "own.toml").err
    )
    assert sorted(path.name for path in Path("a").rglob("*")) == ["mine.blob", "spool"]
    for name in ("model.safetensors", "pick.safetensors", "preprocessing.json"):
        Path("a", name).write_text("mine")
        assert f"already holds a {name}" in deployment.join("a", "own.toml").err
        Path("a", name).unlink()


def test_the_run_survives_a_failing_a_killed_and_a_slow_site_and_a_killed_server(deploy):
    deployment = deploy("abcd", "rounds = 8\ndeadline = 15")
    for flag in ("a.fail.1", "d.hold.3", "a.hold.5", "b.hold.7"):
        Path(flag).touch()
    sites = {name: deployment.start(name) for name in "abcd"}
    wait_for(lambda: all("Joining" in Path(f"{name}.log").read_text() for name in sites))
    server = deployment.serve()

    wait_for(Path("d.in.3").exists)
    sites["d"].send_signal(signal.SIGKILL)
    wait_for(lambda: len(history()) >= 3)
    Path("d.hold.3").unlink()
    sites["d"] = deployment.start("d")

    wait_for(Path("a.in.5").exists)
    server.send_signal(signal.SIGKILL), server.wait()
    Path("a.hold.5").unlink()
    server = deployment.start("hub", "--resume")

    wait_for(lambda: len(history()) >= 7)
    Path("b.hold.7").unlink()
    assert [process.wait(120) for process in (server, *sites.values())] == [0] * 5

    rounds = history()
    assert [record["round"] for record in rounds] == [*range(1, 9)]
    assert rounds[0]["left_out"] == {"a": "it failed locally"}
    assert rounds[2]["left_out"]["d"] == rounds[6]["left_out"]["b"] == "no reply in time"
    assert len(rounds[7]["fitness"]) == 4
    assert "Doe" in Path("a.log").read_text()
    assert not any("Doe" in path.read_text() for path in [Path("hub.log"), *Path("hub").iterdir()])
    assert "waiting for b to train" in Path("hub.log").read_text()
    torch.testing.assert_close(
        load_file("a/model.safetensors"), load_file("d/model.safetensors"), atol=2e-5, rtol=0
    )


def test_a_site_needs_the_agreed_columns(deploy):
    deployment = deploy("abc")
    deployment.config.write_text(
        deployment.config.read_text().replace('data.factory = "parts:data"', "")
    )
    assert "[columns]" in cli("join", deployment.config, "--name", "a", "--data", "a.csv").err
