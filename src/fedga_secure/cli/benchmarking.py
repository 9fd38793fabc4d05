"""`fedga bench`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Option

from fedga_secure.cli import options as o
from fedga_secure.cli import terminal
from fedga_secure.errors import ConfigError


def bench(
    parameters: Annotated[
        str, Option("--parameters", "--params", help="Such as 250k or 25M.")
    ] = "1M",
    model: Annotated[
        str | None, Option(help="Instead: a safetensors file, or module:function.")
    ] = None,
    participants: Annotated[int, Option(min=1, max=2000)] = 10,
    link: Annotated[float, Option(min=0.001, help="Each site's link, in Mbit/s.")] = 100,
    schemes: Annotated[
        list[str] | None,
        Option("--schemes", "--scheme", help="Default: plain,ckks,paillier,flare."),
    ] = None,
    repeats: Annotated[int, Option(min=1, max=100)] = 3,
    out: o.Out = None,
) -> None:
    """Measure what encryption will cost, beside NVIDIA FLARE's recipe."""
    from fedga_secure.bench import display, overhead
    from fedga_secure.bench.figures import Overhead
    from fedga_secure.runtime.folder import RunFolder, fresh_path
    from fedga_secure.storage import check_writable, write_file

    default = ["plain", "ckks", "paillier", "flare"]
    if not schemes and not find_spec("phe"):
        default.remove("paillier")
        terminal.warn('Paillier is left out: it needs pip install ".[paillier]"')
    chosen = o.listed(schemes, default)
    for scheme in chosen:
        overhead.check(scheme)
    out = out or fresh_path("bench-")
    RunFolder(out).check_nothing_is_lost()
    check_writable(out)
    tensors = _tensors_of(model) if model else overhead.layers(_count(parameters))
    result = Overhead(
        hardware=overhead.hardware(),
        parameters=sum(tensors),
        participants=participants,
        link_mbit=link,
        repeats=repeats,
        results=[],
    )
    terminal.say(display.lead(result))
    for scheme in chosen:
        terminal.say(f"Measuring {scheme}")
        result.results.append(overhead.measure(scheme, tensors, participants, link, repeats))
    write_file(out / "bench.json", result.model_dump_json(indent=1))
    write_file(out / "report.html", display.html(result))
    terminal.table(display.table(result))
    terminal.say(*display.notes(result), f"JSON and plots: {out}")


def _count(text: str) -> int:
    from fedga_secure.genome.layout import MAX_VALUES

    scale = {"k": 1e3, "m": 1e6, "b": 1e9}.get(text[-1:].lower(), 1)
    try:
        count = float(text[:-1] if scale > 1 else text) * scale
    except ValueError:
        count = 0
    if not 1 <= count < MAX_VALUES / 2:
        raise ConfigError(f"--parameters must be a count from 1 to 2B, such as 25M; got {text!r}")
    return round(count)


def _tensors_of(model: str) -> list[int]:
    from fedga_secure.config.model import Model
    from fedga_secure.genome.model import Genome
    from fedga_secure.learning import models

    if Path(model).exists() or ":" not in model:
        tensors = [t for t in models.read_tensors(Path(model)).values() if t.is_floating_point()]
    else:
        tensors = Genome(models.build(Model(factory=model), Path.cwd(), 0)).tensors()
    if not (sizes := [tensor.numel() for tensor in tensors if tensor.numel()]):
        raise ConfigError(f"{model} has no floating-point tensors")
    return sizes
