"""Encrypt, mix and decrypt beside FLARE's recipe and SecAgg+, and Paillier beside unpacked `phe`.

    python benchmarks/crypto.py

Contenders take turns within one process, so that a machine's changing speed hits all of them alike.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from common import publish
from secagg_peer import SecAgg
from torch import nn
from torch.nn.utils import parameters_to_vector

import fedga_secure as fedga
from fedga_secure.bench import overhead
from fedga_secure.bench.pipelines import Flare, Ours
from fedga_secure.genome.layout import GENE_SIZE

UPLOADS, REPEATS = 10, 5
STAGES = ("encrypt", "mix", "decrypt")


class StandAlone:
    def __init__(self, scheme):
        self.key = fedga.generate_key(scheme)

    def encrypt(self, model, site):
        return [self.key.encrypt(model).to_bytes()]

    def mix(self, uploads):
        models = [fedga.EncryptedModel.from_bytes(data) for (data,) in uploads]
        (child,) = self.key.server_key().mix(models, np.full((1, len(models)), 1 / len(models)))
        return [child.to_bytes()]

    def decrypt(self, child, into):
        self.key.decrypt(fedga.EncryptedModel.from_bytes(child[0]), into)


def timed(call, *arguments):
    start = time.perf_counter()
    return call(*arguments), time.perf_counter() - start


@torch.no_grad()
def contest(parameters):
    contenders = {
        "In a run": Ours("ckks", UPLOADS),
        "Stand-alone": StandAlone("ckks"),
        "FLARE's recipe": Flare(),
        "Flower's SecAgg+": SecAgg(UPLOADS),
    }
    into, *models = (
        nn.ParameterList([0.1 * torch.randn(n) for n in overhead.layers(parameters)])
        for _ in range(UPLOADS + 1)
    )
    mean = sum(parameters_to_vector(model.parameters()).double() for model in models) / UPLOADS
    for _ in range(3):  # a run's later rounds find the workers started
        contenders["In a run"].encrypt(into, 0)
    found = {name: {stage: [] for stage in STAGES} for name in contenders}
    uploads = {name: [] for name in contenders}
    for site, model in enumerate(models):
        for name, scheme in contenders.items():
            upload, seconds = timed(scheme.encrypt, model, site)
            uploads[name].append(upload)
            found[name]["encrypt"].append(seconds)
    for _ in range(REPEATS):
        for name, scheme in contenders.items():
            child, seconds = timed(scheme.mix, uploads[name])
            found[name]["mix"].append(seconds)
            found[name]["decrypt"].append(timed(scheme.decrypt, child, into)[1])
            found[name]["bytes"] = [sum(map(len, each)) for each in (uploads[name][0], child)]
            found[name]["error"] = (
                (parameters_to_vector(into.parameters()) - mean).abs().max().item()
            )
    return found


def against_peers(name, parameters, cores):
    options = {
        "env": os.environ | {"FEDGA_WORKERS": str(cores), "OMP_NUM_THREADS": str(cores)},
        "preexec_fn": lambda: os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores]),
    }
    with TemporaryDirectory() as folder:
        file = Path(folder, "found.json")
        # TenSEAL prints a warning for every tensor, so the result comes back in a file.
        subprocess.check_output([sys.executable, __file__, str(parameters), file], **options)
        found = json.loads(file.read_text())
    ours, flare = found["In a run"], found["FLARE's recipe"]
    rows = [["Per parameter", *found, "A run against FLARE's recipe"]]
    for at, title in enumerate(("Upload", "Download, per candidate")):
        sizes = (f"{each['bytes'][at] / parameters:.2f} B" for each in found.values())
        rows.append([title, *sizes, f"{flare['bytes'][at] / ours['bytes'][at]:.1f}x fewer"])
    for stage, title in zip(STAGES, ("Encrypt", f"Mix {UPLOADS} uploads", "Decrypt"), strict=True):
        times = (f"{np.median(each[stage]) / parameters * 1e9:.0f} ns" for each in found.values())
        low, middle, high = np.percentile(np.divide(flare[stage], ours[stage]), [25, 50, 75])
        rows.append([title, *times, f"{middle:.1f}x as fast ({low:.1f} to {high:.1f})"])
    rows.append(["Largest error", *(f"{each['error']:.1e}" for each in found.values()), ""])
    publish("performance.md", name, rows)


def paillier():
    from phe import paillier

    count, scheme = 8 * GENE_SIZE, StandAlone("paillier")
    model = nn.ParameterList([torch.randn(count)])
    public, private = paillier.generate_paillier_keypair(n_length=3072)
    numbers, packed, single = torch.randn(60).tolist(), [], []
    for _ in range(3):
        upload, encrypting = timed(scheme.encrypt, model, 0)
        packed.append([encrypting / count, timed(scheme.decrypt, upload, model)[1] / count])
        ciphers, encrypting = timed(list, map(public.encrypt, numbers))
        single.append([encrypting / 60, timed(list, map(private.decrypt, ciphers))[1] / 60])
    rows = [["Per parameter", "fedga-secure, two cores", "`phe`, one number at a time", "Ratio"]]
    for title, ours, theirs in zip(
        ("Encrypt", "Decrypt"), np.median(packed, 0), np.median(single, 0), strict=True
    ):
        rows.append(
            [title, f"{ours * 1e6:,.0f} µs", f"{theirs * 1e6:,.0f} µs", f"{theirs / ours:.0f}x"]
        )
    size, whole = len(upload[0]) / count, public.nsquare.bit_length() / 8
    rows.append(["Bytes", f"{size:.2f}", f"{whole:.0f}", f"{whole / size:.0f}x"])
    publish("performance.md", "paillier", rows, f"Measured on {overhead.hardware()}.")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        Path(sys.argv[2]).write_text(json.dumps(contest(int(sys.argv[1]))))
    else:
        against_peers("one-core", 1_000_000, 1)
        against_peers("two-cores", 4_000_000, 2)
        paillier()
