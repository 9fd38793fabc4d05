"""Shared by the sweeps: running cases on every core, and writing results into the docs."""

import json
import multiprocessing
import os
import re
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = ROOT / "runs" / "benchmarks"


def _single_threaded():
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", FEDGA_WORKERS="1")
    import logging

    import torch

    torch.set_num_threads(1)
    logging.getLogger("fedga_secure").setLevel(logging.ERROR)


@cache
def _pool():
    return ProcessPoolExecutor(None, multiprocessing.get_context("spawn"), _single_threaded)


def sweep(function, cases):
    """`function` of each case, by case. Results are cached in runs/, so a sweep can be resumed."""
    CACHE.mkdir(parents=True, exist_ok=True)
    path = CACHE / f"{function.__name__}.jsonl"
    known = dict(map(json.loads, path.read_text().splitlines())) if path.exists() else {}
    missing = [case for case in dict.fromkeys(cases) if repr(case) not in known]
    futures = {_pool().submit(function, case): repr(case) for case in missing}
    for future in as_completed(futures):
        known[futures[future]] = future.result()
        with path.open("a") as file:
            print(json.dumps([futures[future], future.result()]), file=file)
    return {case: known[repr(case)] for case in cases}


def publish(page, name, rows, caption=""):
    """Print a table, and put it between the page's `<!-- name -->` markers."""
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    text = "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
    text += f"\n\n{caption}" * bool(caption)
    print(f"\n{name}\n{text}", flush=True)
    path = ROOT / "docs" / page
    block = f"<!-- {name} -->\n{text}\n<!-- /{name} -->"
    if path.exists():
        pattern = f"<!-- {name} -->.*<!-- /{name} -->"
        path.write_text(re.sub(pattern, lambda _: block, path.read_text(), flags=re.DOTALL))
