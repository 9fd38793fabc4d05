"""Running the cases, and scaling up what was too large to measure whole."""

import math
import platform
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from fedga_secure.bench.figures import Case, Figures
from fedga_secure.crypto.engine import SCHEMES, engine_class
from fedga_secure.crypto.packing import Packing
from fedga_secure.crypto.wire import Form, model_size
from fedga_secure.crypto.workers import worker_count
from fedga_secure.errors import ConfigError, FedGAError
from fedga_secure.genome.layout import GENE_SIZE, Layout

CONTENDERS = (*SCHEMES, "flare")
_MOST_PARAMETERS = 4_000_000
_MOST_PARTICIPANTS = 10
_LAYER = 64 * 4096  # fills FLARE's ciphertexts exactly, which is its best case


def layers(parameters: int) -> list[int]:
    """Return the sizes of the tensors of a test model with so many parameters."""
    return [min(_LAYER, parameters - at) for at in range(0, parameters, _LAYER)]


def hardware() -> str:
    """Describe this machine in one line."""
    name, info = platform.processor() or platform.machine(), Path("/proc/cpuinfo")
    for line in info.read_text().splitlines() if info.exists() else ():
        name = line.partition(":")[2].strip() if line.startswith("model name") else name
    memory = psutil.virtual_memory().total / 2**30
    return (
        f"{name}, using {worker_count()} of {psutil.cpu_count()} cores, {memory:.0f} GiB, "
        f"{platform.system()}, Python {platform.python_version()}"
    )


def watch(process: "subprocess.Popen[bytes]") -> int:
    """Wait for a process, and return the most memory that it and its workers held together."""
    peak = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            parent = psutil.Process(process.pid)
            peak = max(peak, sum(p.memory_info().rss for p in (parent, *parent.children())))
        time.sleep(0.1)
    return peak


def _in_own_process(case: Case) -> Figures:
    with tempfile.TemporaryDirectory(prefix="fedga-") as folder:
        file, errors = Path(folder, "case.json"), Path(folder, "errors")
        file.write_text(case.model_dump_json())
        command = [sys.executable, "-m", f"{__package__}.case", str(file)]
        with (
            errors.open("wb") as log,
            subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=log) as process,
        ):
            peak = watch(process)
        if process.returncode:
            cause = errors.read_text().strip().rpartition("\n")[2] or "killed"
            raise FedGAError(f"the {case.scheme} case failed: {cause}")
        return Figures.model_validate_json(file.read_text()).model_copy(
            update={"peak_memory": peak}
        )


def _sample(tensors: list[int], most: int) -> list[int]:
    """A smaller model with the same mix of tensor sizes."""
    stride = math.ceil(sum(tensors) / most)
    if stride == 1:
        return tensors
    pieces = [piece for size in tensors for piece in layers(size)]
    return [most] if most < _LAYER else pieces[::stride]


def check(scheme: str) -> None:
    """Refuse a scheme that is unknown or not installed."""
    if scheme not in CONTENDERS:
        raise ConfigError(f"unknown scheme {scheme!r}; choose from {', '.join(CONTENDERS)}")
    if scheme != "flare":
        engine_class(scheme)


def measure(
    scheme: str, tensors: list[int], participants: int, link_mbit: float, repeats: int
) -> Figures:
    """Measure a scheme, on a smaller case that is scaled up if this one would take too long."""
    most = GENE_SIZE * worker_count() if scheme == "paillier" else _MOST_PARAMETERS
    case = Case(
        scheme=scheme,
        tensors=_sample(tensors, most),
        participants=min(participants, _MOST_PARTICIPANTS),
        repeats=repeats,
    )
    found, factor = _in_own_process(case), sum(tensors) / case.parameters
    found.encrypt, found.decrypt = found.encrypt.times(factor), found.decrypt.times(factor)
    found.mix = found.mix.times(factor * participants / case.participants)
    if factor > 1:
        found.extrapolated = ["encrypt", "mix", "decrypt"]
        found.bytes_up, found.bytes_down = _sizes(found, tensors)
    elif participants > case.participants:
        found.extrapolated = ["mix"]
    transfer = 8 * (found.bytes_up + found.bytes_down) / (link_mbit * 1e6)
    found.round_seconds = found.encrypt.median + found.mix.median + found.decrypt.median + transfer
    return found


def _sizes(found: Figures, tensors: list[int]) -> tuple[int, int]:
    """Ours follow exactly from the layout; FLARE's are scaled up."""
    for scheme in SCHEMES:
        if scheme == found.scheme:
            packing = Packing.in_run(Layout("", sum(tensors)), 16)
            return model_size(scheme, Form.UPLOAD, packing), model_size(scheme, Form.CHILD, packing)
    found.extrapolated += ["bytes_up", "bytes_down"]
    factor = sum(tensors) / found.measured_parameters
    return round(found.bytes_up * factor), round(found.bytes_down * factor)
