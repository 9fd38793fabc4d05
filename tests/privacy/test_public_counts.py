"""Under privacy, only a site's public sample count is ever used as a weight, or compared."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from support import ok

QUICK = ("--target", "ill", "--participants", 3, "--scheme", "plain", "--out", "run")


def test_the_mean_of_local_parameters_does_not_tell_the_true_row_counts(patients):
    Path("two_layers.py").write_text(
        "from torch import nn\n"
        "def build(inputs, outputs):\n"
        "    return nn.Sequential(nn.Linear(inputs, 9), nn.Linear(9, outputs))\n"
    )
    Path("run.toml").write_text("model.factory = 'two_layers:build'\ntraining.local = ['1']\n")
    ok("run", "run.toml", "--data", patients(people=300), *QUICK, "--epsilon", 3, "--rounds", 1)
    own = load_file("run/local.safetensors")
    evenly = torch.stack([own[f"site-{at}/1.weight"] for at in (1, 2, 3)]).mean(0)
    mean = load_file("run/model.safetensors")["1.weight"]
    torch.testing.assert_close(mean, evenly, rtol=0, atol=1e-6)


def test_a_private_run_on_a_table_can_be_extended(patients):
    run = ("run", "--data", patients(), *QUICK)
    ok(*run, "--epsilon", 2, "--rounds", 1)
    assert "spent of 3" in ok(*run, "--epsilon", 3, "--rounds", 2, "--resume")
