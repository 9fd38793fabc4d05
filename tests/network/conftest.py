import os

import pytest
from federation import Deployment

from fedga_secure.crypto import lockbox


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def parties(monkeypatch):
    monkeypatch.setenv("FEDGA_PASSPHRASE", "secret")
    monkeypatch.setattr(lockbox, "_PASSPHRASE_COST", 4)
    yield (deployment := Deployment())
    deployment.stop()
