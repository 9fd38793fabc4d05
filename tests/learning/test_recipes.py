"""The recipes for other training libraries, as they stand in examples/ and in the docs."""

import os
import re
import runpy
import socket

import pytest
import torch
from support import ROOT, python

RECIPES = ROOT / "examples/recipes"
# Runs the recipe, and stores each rank's weights after every step.
WATCHED = """
import os, runpy, sys, torch
from torch.optim.optimizer import register_optimizer_step_post_hook

steps = []
register_optimizer_step_post_hook(
    lambda optimizer, *_: steps.append(optimizer.param_groups[0]["params"][0].detach().clone())
)
runpy.run_path(sys.argv.pop(), run_name="__main__")
torch.save(torch.stack(steps), f"rank-{os.environ['RANK']}.pt")
"""


def last_figure(shown):
    return float(re.findall(r"held-out \w+: (\S+)", shown)[-1])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("library", ["lightning", "transformers", "monai"])
def test_a_recipe_learns_and_leaves_no_files(library, capsys, tmp_path):
    pytest.importorskip(library)
    runpy.run_path(f"{RECIPES}/with_{library}.py", run_name="__main__")
    assert last_figure(capsys.readouterr().out) > 0.85
    assert not list(tmp_path.iterdir())


def test_two_ranks_train_one_site_in_step(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    loopback = socket.if_indextoname(1)
    (tmp_path / "watched.py").write_text(WATCHED)
    shown = python(
        *("-m", "torch.distributed.run", "--nproc-per-node", 2),
        *("--master-addr", "127.0.0.1", "--master-port", port),
        *("watched.py", RECIPES / "with_ddp.py"),
        env=os.environ | {"GLOO_SOCKET_IFNAME": loopback, "CUDA_VISIBLE_DEVICES": ""},
        timeout=180,
    )
    assert last_figure(shown) > 0.85
    first, second = torch.load("rank-0.pt"), torch.load("rank-1.pt")
    assert len(first) == 3 * 8  # rounds, and batches in half of the samples
    assert torch.equal(first, second)


def test_the_docs_quote_the_recipes_as_they_are():
    def unindented(text):
        return "\n".join(line.strip() for line in text.splitlines() if line.strip())

    sources = unindented("".join(file.read_text() for file in RECIPES.glob("*.py")))
    quoted = re.findall(r"```py\n(.*?)```", (ROOT / "docs/recipes.md").read_text(), re.DOTALL)
    assert len(quoted) >= 4
    for block in quoted:
        assert unindented(block) in sources
