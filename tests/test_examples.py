"""The examples, the code in the docs, and the package as it is installed elsewhere."""

import gzip
import os
import re
import struct
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, ok, python

from fedga_secure.config.file import Config

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_the_python_in_the_docs_runs(page, monkeypatch):
    monkeypatch.setenv("FEDGA_PASSPHRASE", "secret")
    names = {}
    exec("\n".join(blocks(page, "python")), names)
    assert names["result"].history


def test_the_configs_in_the_docs_are_valid_and_every_setting_is_described():
    configs = [Config(**tomllib.loads(text)) for page in PAGES for text in blocks(page, "toml")]
    assert configs
    reference = "".join(page.read_text() for page in PAGES)
    for name, value in Config().model_dump().items():
        for setting in value if isinstance(value, dict) else [name]:
            assert f"`{setting}`" in reference


def test_links_and_commands_in_the_docs_exist():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
        for line in "".join(blocks(page, "sh")).splitlines():
            if found := re.match(r"fedga ((?:keys )?\w+)", line):
                described = ok(*found[1].split(), "--help")
                assert all(option in described for option in re.findall(r"--[\w-]+", line)), line


def test_fashion_cnn():
    random = np.random.default_rng(0)
    for part, count in (("train", 600), ("t10k", 100)):
        labels = random.integers(10, size=count, dtype=np.uint8)
        images = random.integers(50, size=(count, 28, 28), dtype=np.uint8)
        images[np.arange(count), 2 * labels] = 255
        for kind, array in (("images-idx3", images), ("labels-idx1", labels)):
            header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
            Path(f"{part}-{kind}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes()))
    assert float(python(ROOT / "examples/fashion_cnn.py", ".", 2).split()[-1]) > 0.8
    ok(
        "run",
        ROOT / "examples/fashion_cnn.toml",
        "--data",
        ".",
        "--rounds",
        1,
        "--participants",
        3,
        "--out",
        "run",
    )
    assert len(ok("predict", "run", ".", "--code", ROOT / "examples").splitlines()) == 101


def test_transformer_lora():
    from transformers import BertConfig, BertModel, BertTokenizer

    words = re.findall(r"[a-z]+", (ROOT / "examples/transformer_lora.py").read_text())
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(set(words))]
    BertTokenizer({token: at for at, token in enumerate(tokens)}).save_pretrained("tiny")
    sizes = {
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    BertModel(BertConfig(vocab_size=len(tokens), **sizes)).save_pretrained("tiny")
    shown = python(ROOT / "examples/transformer_lora.py", "tiny", 2).replace(",", "")
    sent, total = map(int, re.search(r"sent (\d+) of (\d+)", shown).groups())
    assert "round 2" in shown
    assert sent < total / 10
    assert float(re.search(r"off by (\S+)", shown)[1]) < 1e-5


def test_own_loop():
    assert float(python(ROOT / "examples/own_loop.py").split()[-1]) < 0.01


def test_a_wheel_runs_outside_the_checkout():
    python("-m", "hatchling", "build", "-t", "wheel", "-d", Path.cwd(), cwd=ROOT)
    zipfile.ZipFile(next(Path().glob("*.whl"))).extractall("site")
    assert Path("site/fedga_secure/py.typed").exists()
    script = "import fedga_secure.cli as c; assert '/site/' in c.__file__; c.main()"
    python(
        "-c", script, "run", "--rounds", 1, "--out", "run", env=os.environ | {"PYTHONPATH": "site"}
    )
    assert Path("run/report.html").exists()
