"""A finished run, resumed with more rounds."""

import itertools
import json
import os
from pathlib import Path

import pytest
import torch
from support import Seeker, cli, flat, ok, vector
from torch import nn
from trials import run as on_datasets

import fedga_secure as fedga


def run(rounds, sites=None, out="run", **options):
    sites = sites or [Seeker(target) for target in range(3)]
    defaults = {"strategy": "fedavg", "out": out, "resume": bool(out) and Path(out).exists()}
    return fedga.train(vector(torch.zeros(5)), sites, rounds=rounds, **defaults | options)


def files(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def read(path):
    return json.loads(Path(path).read_text())


def test_it_goes_on_as_one_longer_run_would_under_a_new_key_and_keeps_the_earlier_results():
    first, before = run(2), files("run")
    sites = [Seeker(target) for target in range(3)]
    second = run(5, sites)
    assert sites[0].trained == [3, 4, 5]
    assert second.history[:2] == first.history
    assert (second.summary.rounds, second.summary.final_round) == (5, 5)
    assert torch.allclose(flat(second.model), flat(run(5, out=None).model), atol=1e-4)
    assert files("run/after-round-2") == before
    old, new = read("run/after-round-2/record.json"), read("run/record.json")
    assert old["run"] != new["run"]
    assert old["fingerprints"] != new["fingerprints"]
    assert [record.round for record in run(6).history] == [1, 2, 3, 4, 5, 6]
    assert not [*Path("keys").glob("*.runkey")]


def test_inactive_adapters_are_kept_with_the_earlier_results_and_other_runs_are_not():
    run(1)
    for name in (
        "inactive/adapter_config.json",
        "other/adapter_config.json",
        "other/model.safetensors",
    ):
        Path("run", name).parent.mkdir(exist_ok=True)
        Path("run", name).write_text(name)
    run(2)
    assert files("run/after-round-1/inactive") == files("run/inactive")
    assert not Path("run/after-round-1/other").exists()


def test_a_run_that_stopped_early_goes_on_without_its_target():
    assert run(4, target_fitness=-100).summary.rounds == 1
    assert run(4).summary.rounds == 4


def test_if_more_rounds_only_harm_the_earlier_model_is_returned():
    class Harmful(Seeker):
        def train(self, model, round):
            model[0].data -= 1

    first = run(2)
    second = run(4, [Harmful(target) for target in range(3)])
    assert second.summary.final_round == 2
    assert torch.allclose(flat(second.model), flat(first.model), atol=1e-4)


def test_whoever_was_excluded_stays_excluded():
    sites = [Seeker() for _ in range(4)]
    run(1, sites)
    summary = read("run/summary.json") | {"excluded": ["site-2"]}
    Path("run/summary.json").write_text(json.dumps(summary))
    assert [*run(2, sites).history[-1].groups[0]] == ["site-1", "site-3", "site-4"]


@pytest.mark.parametrize(
    ("rounds", "options", "cause"),
    [
        (2, {}, "more rounds would extend it"),
        (1, {}, "more rounds would extend it"),
        (3, {"resume": False}, "resume it with more rounds"),
        (3, {"seed": 1}, "'seed' is 1 here and 0"),
        (3, {"sites": [Seeker(samples=7)] * 3}, "same sites and samples"),
    ],
)
def test_anything_else_is_refused_and_nothing_is_lost(rounds, options, cause):
    run(2)
    before = files("run")
    with pytest.raises(fedga.FedGAError, match=cause):
        run(rounds, **options)
    assert files("run") == before
    assert run(3).summary.rounds == 3


def test_an_extension_that_is_stopped_at_any_flush_is_resumed(monkeypatch):
    expected = flat(run(2, out=None, scheme="plain").model)
    for point in itertools.count(1, 3):
        run(1, out=(out := f"run{point}"), scheme="plain")
        before, flushes = files(out), itertools.count(1)

        def fsync(_, point=point, flushes=flushes):
            if next(flushes) == point:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fsync)
            try:
                run(2, out=out, scheme="plain")
                break
            except KeyboardInterrupt:
                pass
        assert torch.allclose(flat(run(2, out=out, scheme="plain").model), expected), point
        assert files(f"{out}/after-round-1") == before
    assert point > 20


def test_a_private_run_is_extended_only_with_a_larger_budget():
    def private(rounds, epsilon):
        privacy = fedga.Privacy(epsilon=epsilon)
        options = {"privacy": privacy, "out": "run", "resume": rounds > 1}
        return on_datasets(nn.Linear(6, 2), rounds=rounds, **options)

    private(1, 1)
    with pytest.raises(fedga.FedGAError, match="already spent"):
        private(2, 1)
    assert private(2, 2).summary.rounds == 2


def test_from_the_command_line():
    options = ["run", "--participants", 3, "--out", "run", "--resume"]
    ok(*options[:-1], "--rounds", 1)
    scaling = read("run/preprocessing.json")
    assert "already finished" in ok(*options)
    assert "same sites" in cli("run", "--out", "run", "--resume", "--rounds", 3).err
    assert "after-round-1" in ok(*options, "--rounds", 3)
    old, new = read("run/after-round-1/summary.json"), read("run/summary.json")
    assert (new["rounds"], read("run/preprocessing.json")) == (3, scaling)
    assert new["final_loss"] < old["final_loss"]
