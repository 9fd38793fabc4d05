import json
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from support import Seeker, cli, ok, python, vector

import fedga_secure as fedga


def history(out):
    return [json.loads(line) for line in Path(out, "history.jsonl").read_text().splitlines()]


def test_run_without_arguments_and_its_plain_twin():
    shown, plain = ok("run"), cli("run", "--scheme", "plain", "--out", "plain")
    (folder,) = Path("runs").iterdir()
    rounds = history(folder)
    assert (len(rounds), len(rounds[0]["fitness"])) == (20, 9)
    assert rounds[-1]["test_metric"] > 0.95
    assert abs(rounds[-1]["test_metric"] - history("plain")[-1]["test_metric"]) <= 0.01
    assert load_file(folder / "model.safetensors")["0.weight"].shape == (64, 64)
    assert "could not see" in shown
    assert "NOT ENCRYPTED" in plain.err
    assert "Not encrypted" in Path("plain/report.html").read_text()


def test_a_bad_config_lists_every_mistake():
    Path("c.toml").write_text(
        'rounds = -1\nsheme = "ckks"\n[training]\nlr = "fast"\n[network]\naddress = "x"'
    )
    result = cli("run", "c.toml")
    assert result.code == 1
    assert all(name in result.err for name in ("rounds", "sheme", "training.lr", "network.address"))
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "--participants", 2], "too few"),
        (["run", "none.toml"], "none.toml"),
        (["run", "--target", "y"], "no data"),
        (["run", "--out", "."], "key folder"),
        (["predict", ".", "x.csv"], "not a finished run"),
        (["bench", "--parameters", "many"], "many"),
        (["compare", "--schemes", "ckks,rot13"], "rot13"),
    ],
)
def test_errors_name_their_cause(arguments, cause):
    result = cli(*arguments)
    assert result.code == 1
    assert cause in result.err


def test_a_missing_extra_is_an_error_and_not_a_fallback(monkeypatch):
    monkeypatch.setitem(sys.modules, "phe", None)
    assert ".[paillier]" in cli("run", "--scheme", "paillier").err


def test_a_slow_run_shows_its_estimate_first():
    from fedga_secure.runtime.job import Job
    from fedga_secure.runtime.local import LocalRun
    from fedga_secure.settings.run import Settings

    job = Job(lambda: vector(torch.zeros(10**6)), dict.fromkeys("abc", Seeker()))
    assert " h in all" in LocalRun(job, Settings(scheme="paillier")).warnings[0]
    assert not LocalRun(job, Settings()).warnings


def test_help_imports_no_torch():
    check = "import sys, fedga_secure.cli as c; c.app(['--help'], standalone_mode=False)"
    check += "; assert 'torch' not in sys.modules"
    assert "predict" in python("-c", check)


def test_a_config_names_own_model_and_data():
    Path("project").mkdir()
    Path("project/own_parts.py").write_text(
        "import torch, support\n"
        "def model(): return torch.nn.Linear(4, 3)\n"
        "def data(): return {'sites': support.blobs(3), 'test': support.blobs(1, seed=1)[0]}\n"
    )
    Path("project/c.toml").write_text(
        'rounds=3\ntraining.lr=0.05\nmodel.factory="own_parts:model"\ndata.factory="own_parts:data"'
    )
    ok("run", "project/c.toml", "--out", "run")
    assert history("run")[-1]["test_metric"] > 0.85


def test_the_report_is_self_contained_and_names_stay_text():
    name = '<script>"x"</script>'
    fedga.train(
        vector([0.0]),
        {name: Seeker(torch.nan), **dict.fromkeys("abc", Seeker())},
        rounds=2,
        out="run",
    )
    page = Path("run/report.html").read_text()
    assert "&lt;script&gt;" in page
    assert not any(text in page for text in ("<script", "src=", "href="))
    assert all(
        text in page for text in ("<polyline", "not finite", "Time by stage", "The server saw")
    )


def test_compare():
    shown = ok("compare", "--rounds", 3, "--participants", 3, "--out", "c")
    comparison = json.loads(Path("c/comparison.json").read_text())
    encrypted, plain, *_ = comparison["entries"]
    assert encrypted["curve"] == pytest.approx(plain["curve"], abs=0.01)
    assert (len(comparison["entries"]), len(comparison["alone"])) == (4, 3)
    assert all(
        "x bytes" in text and "alone" in text for text in (shown, Path("c/report.html").read_text())
    )


def test_bench_marks_what_it_extrapolates():
    save_file({"w": torch.zeros(100, 81), "steps": torch.tensor(3)}, "m.safetensors")
    shown = ok(
        "bench",
        "--model",
        "m.safetensors",
        "--participants",
        20,
        "--schemes",
        "ckks,flare",
        "--repeats",
        2,
        "--out",
        "b",
    )
    result = json.loads(Path("b/bench.json").read_text())
    ours, flare = result["results"]
    assert (result["parameters"], ours["extrapolated"]) == (8100, ["mix"])
    assert flare["bytes_up"] > 7 * ours["bytes_up"]
    assert 0 < ours["error"] < 1e-5
    assert "Extrapolated" in shown
    assert "<svg" in Path("b/report.html").read_text()
