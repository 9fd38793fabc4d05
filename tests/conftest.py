import os

os.environ.update(OMP_NUM_THREADS="1", HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
os.environ.update(FLWR_TELEMETRY_ENABLED="0", FEDGA_WORKERS="1", COLUMNS="200")
os.environ.pop("FEDGA_PASSPHRASE", None)

import pytest
import torch
from hypothesis import HealthCheck, settings

import fedga_secure as fedga

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _fresh_start(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture(scope="session", params=["ckks", "paillier", "plain"])
def key(request):
    return fedga.generate_key(request.param)
