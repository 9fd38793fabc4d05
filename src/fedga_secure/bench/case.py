"""Measures one case in a process of its own: `python -m fedga_secure.bench.case FILE`."""

import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import TypeVar

import torch
from torch import nn
from torch.nn.utils import parameters_to_vector

from fedga_secure.bench.figures import Case, Figures, Timing
from fedga_secure.bench.pipelines import Pipeline, pipeline

T = TypeVar("T")


def _timed(calls: list[Callable[[], T]]) -> tuple[Timing, list[T]]:
    seconds, results = [], []
    for call in calls:
        start = time.perf_counter()
        results.append(call())
        seconds.append(time.perf_counter() - start)
    return Timing.of(seconds), results


@torch.no_grad()
def measure(case: Case, make: Callable[[], Pipeline]) -> Figures:
    """Time each step of the pipeline that `make` builds, and find its largest error."""
    torch.manual_seed(0)
    into, *models = (
        nn.ParameterList([0.1 * torch.randn(size) for size in case.tensors])
        for _ in range(case.repeats + 1)
    )
    keygen, (scheme, *_) = _timed([make] * case.repeats)
    warm_until = time.perf_counter() + 1.5  # a run's later rounds find the workers started
    while time.perf_counter() < warm_until and case.scheme != "plain":
        scheme.encrypt(into, 0)
    models = list(islice(cycle(models), case.participants))
    encrypt, uploads = _timed([partial(scheme.encrypt, m, site) for site, m in enumerate(models)])
    mix, (child, *_) = _timed([partial(scheme.mix, uploads)] * case.repeats)
    decrypt, _ = _timed([partial(scheme.decrypt, child, into)] * case.repeats)
    inputs = (parameters_to_vector(model.parameters()).double() for model in models)
    error = parameters_to_vector(into.parameters()) - sum(inputs) / len(uploads)
    return Figures(
        scheme=case.scheme,
        measured_parameters=case.parameters,
        measured_participants=case.participants,
        keygen=keygen,
        encrypt=encrypt,
        mix=mix,
        decrypt=decrypt,
        bytes_up=sum(map(len, uploads[0])),
        bytes_down=sum(map(len, child)),
        error=float(error.abs().max()),
    )


if __name__ == "__main__":
    file = Path(sys.argv[1])
    given = Case.model_validate_json(file.read_text())
    file.write_text(
        measure(given, partial(pipeline, given.scheme, given.participants)).model_dump_json()
    )
