"""What a federation gives its parties, with real `serve` and `join` processes on loopback."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from federation import (
    TABLE,
    TABLES,
    Gate,
    alike_everywhere,
    history,
    log,
    read,
    serve_from_python,
    site_from_python,
)
from safetensors.torch import load_file
from support import ROOT, cli, ok
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fedga_secure as fedga


def assert_close(folder, other, within):
    models = (load_file(f"{each}/model.safetensors") for each in (folder, other))
    torch.testing.assert_close(*models, atol=within, rtol=0)


def test_the_example_federation_ends_with_a_model_at_the_sites_alone():
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = [ROOT / "examples/federation/run.sh", "."]
    subprocess.run(script, check=True, env=os.environ | {"PATH": path}, timeout=400)
    assert read("north")["metrics"]["accuracy"] > 0.9
    assert "malignant" in ok("predict", "west", "west.csv")
    stored = sorted(path.name for path in Path("server").iterdir())
    assert stored == ["history.jsonl", "record.json", "report.html", "summary.json"]
    assert not list(Path("keys").rglob("*.runkey"))


def test_each_site_has_its_own_results_and_they_are_a_local_runs(parties):
    files = "".join(f"data.sites.{name} = '{TABLES / name}.csv'\n" for name in "abc")
    parties.agree("abc", f'rounds = 3\nscheme = "plain"\n{files}', TABLE).start_all()
    ok("run", parties.config, "--out", "local")
    parties.finish()

    for key in ("round", "groups", "picks", "losses"):
        assert [r[key] for r in history()] == [r[key] for r in history("local")]
    local = read("local")
    for site in parties.sites:
        assert_close(site, "local", 1e-6)
        own, record = read(site), read(site, "record")
        assert own["metrics"] == pytest.approx(local["metrics"], abs=1e-3)  # from histograms
        assert own["sites"] == {site: pytest.approx(local["sites"][site])}
        assert [Path(file).name for file in record["data"]] == [f"{site}.csv"]
        assert record["run"] == read("hub", "record")["run"]
        assert [each["round"] for each in record["uploads"] if each["what"] == "model"] == [1, 2, 3]
        assert "AUROC" in Path(site, "report.html").read_text()
        assert re.search(r"dose +number", log(site))
    assert not (read("hub")["metrics"] or read("hub")["sites"])


def test_what_was_tried_in_python_deploys_unchanged(parties):
    parties.agree("abcd", settings="", parts="")
    parties.call("hub", serve_from_python)
    for name in parties.sites:
        parties.call(name, site_from_python, name)
    model, sites, settings, operators = alike_everywhere()
    local = fedga.train(model, sites, **settings, **operators)
    parties.finish()

    assert [r["groups"] for r in history()] == [record.groups for record in local.history]
    assert not any("d" in group for record in history() for group in record["groups"])
    for name in parties.sites:
        torch.testing.assert_close(
            torch.load(f"{name}.pt"), local.model.state_dict(), atol=1e-3, rtol=0
        )
        assert re.findall(r"heard of (\d)", log(name)) == ["1", "2", "3"]
    assert re.findall(r"heard of (\d)", log("hub")) == ["1", "2", "3"]
    curve = EventAccumulator("board").Reload().Tensors("held_out/loss")
    assert [point.step for point in curve] == [1, 2, 3]


def test_the_python_in_the_docs_runs(parties):
    page = (ROOT / "docs/deployment.md").read_text()
    server, site = re.findall(r"```py\n(.*?)```", page, re.DOTALL)
    parties.agree("abc", settings="", parts="").call("hub", exec, server, {})
    for name in parties.sites:
        parties.call(name, exec, site.replace("north", name), {})
    parties.finish()
    assert len(history("runs/hub")) == 5


def test_a_site_with_other_settings_is_told_and_its_folder_is_left_alone(parties):
    parties.agree("abc", 'scheme = "plain"')
    Path("a/spool").mkdir(parents=True), Path("a/spool/mine.blob").write_text("mine")
    parties.start("hub")
    Path("own.toml").write_text(parties.config.read_text().replace("plain", "ckks"))
    join = ["join", "own.toml", "--name", "a", "--out", "a"]
    assert "'scheme' is 'ckks' here and 'plain' at the server" in cli(*join).err
    assert sorted(path.name for path in Path("a").rglob("*")) == ["mine.blob", "spool"]
    for name in ("model.safetensors", "pick.safetensors", "preprocessing.json", "report.html"):
        Path("a", name).write_text("mine")
        assert f"already holds a {name}" in cli(*join).err
        Path("a", name).unlink()


def test_a_site_needs_the_agreed_columns(parties):
    parties.agree("abc", parts="")
    assert "[columns]" in cli("join", parties.config, "--name", "a", "--data", "a.csv").err


def test_all_sites_start_from_an_earlier_run_or_none(parties):
    parties.agree("abc").start_all(), parties.finish()
    parties.start("hub", out="next"), parties.start("a", "--start-from", "a", out="next/a")
    parties.start("b", out="next/b"), parties.start("c", out="next/c")
    assert parties.end_of("a") == 1 and "all or none must give the same --start-from" in log("a")


def test_a_sample_is_asked_and_others_stand_in_for_a_site_that_is_gone(parties):
    parties.agree("abcdef", "rounds = 5\nper_round = 3")
    both_had_a_turn = Gate("hub.collect.2").close()
    parties.start_all(), both_had_a_turn.wait(), parties.kill("a"), both_had_a_turn.open()
    parties.finish("hub", *"bcdef")
    first, second = (set(record["fitness"]) for record in history()[:2])
    assert len(first) == len(second) == 3 and first | second == set("abcdef")
    assert sum(bool(record["groups"]) for record in history()) == 5


def test_local_parameters_and_an_extension_outlast_a_killed_site(parties):
    parties.agree("abc", 'rounds = 2\ntraining.local = ["weight"]')
    training = Gate("a.train.4").close()
    parties.start_all(), parties.finish()

    parties.config.write_text(parties.config.read_text().replace("rounds = 2", "rounds = 4"))
    for name in ("hub", *"abc"):
        parties.start(name, "--resume")
    training.wait(), parties.kill("a"), parties.start("a", "--resume"), parties.finish()

    assert [record["round"] for record in history() if record["groups"]] == [1, 2, 3, 4]
    for site in "abc":
        before, after = (
            load_file(f"{site}{at}/model.safetensors") for at in ("/after-round-2", "")
        )
        gain = float((after["weight"] - before["weight"])[0, 0])
        assert gain == pytest.approx(2 * ord(site) / 1000, abs=2e-5)  # with release noise
        assert (after["bias"] > before["bias"]).all()
    assert not [*Path("keys").glob("*.local"), *Path("keys").glob("*.runkey")]
