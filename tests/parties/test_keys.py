import base64
import stat
from pathlib import Path

import pytest
import torch
from support import cli, flat, ok, opened, vector

import fedga_secure as fedga
from fedga_secure.config.file import load_config
from fedga_secure.parties.folder import KeyFolder


@pytest.fixture(autouse=True)
def _passphrase(monkeypatch):
    monkeypatch.setenv("FEDGA_PASSPHRASE", "correct horse")


def test_keys_are_saved_and_loaded(key):
    model = vector(torch.randn(5))
    key.save("secret")
    key.server_key().save("public")
    (child,) = fedga.ServerKey.load("public").mix([key.encrypt(model)], [[1]])
    assert torch.allclose(
        flat(opened(fedga.Key.load("secret"), child, model)), flat(model), atol=1e-5
    )
    assert stat.S_IMODE(Path("secret").stat().st_mode) == 0o600
    with pytest.raises(fedga.FedGAError, match="holds a secret"):
        fedga.ServerKey.load("secret")
    with pytest.raises(fedga.FedGAError, match="wrong passphrase"):
        fedga.Key.load("secret", "guess")
    with pytest.raises(fedga.FedGAError, match="never overwritten"):
        key.save("secret")


@pytest.mark.parametrize("scheme", ["ckks", "paillier"])
def test_the_secret_shows_nowhere(scheme):
    key = fedga.generate_key(scheme)
    key.save("secret")
    start = key.material.secret[:12]
    shown = repr([key, key.material, key.server_key(), vars(key)]).encode()
    shown += key.server_key().to_bytes() + Path("secret").read_bytes()
    for spelling in (
        start,
        start.hex().encode(),
        base64.urlsafe_b64encode(start),
        repr(start)[2:-1].encode(),
    ):
        assert spelling not in shown


def test_a_secret_is_never_stored_without_a_passphrase(monkeypatch):
    monkeypatch.delenv("FEDGA_PASSPHRASE")
    with pytest.raises(fedga.FedGAError, match="FEDGA_PASSPHRASE"):
        fedga.generate_key().save("secret")
    assert "FEDGA_PASSPHRASE" in cli("keys", "new", "north").err
    assert not list(Path().iterdir())


def test_an_identitys_life(monkeypatch):
    fingerprint = ok("keys", "new", "north").split()[-1]
    assert len(fingerprint) < 30
    assert Path("keys/.gitignore").read_text() == "*\n"
    assert stat.S_IMODE(Path("keys/north.identity").stat().st_mode) == 0o600
    assert "never overwritten" in cli("keys", "new", "north").err
    assert "is no name" in cli("keys", "new", "../north").err

    Path("old.pub").write_text(ok("keys", "export", "north"))
    Path("federation.toml").write_text("rounds = 5 # agreed\n")
    ok("keys", "add", "federation.toml", "old.pub")
    for arguments in (
        ["list"],
        ["inspect", "north"],
        ["inspect", "old.pub"],
        ["inspect", "federation.toml"],
    ):
        assert fingerprint in ok("keys", *arguments)
    assert "same key" in cli("keys", "add", "federation.toml", "old.pub", "--server").err

    monkeypatch.setenv("FEDGA_NEW_PASSPHRASE", "battery staple")
    ok("keys", "passphrase", "north")
    assert "wrong passphrase" in cli("keys", "rotate", "north").err
    monkeypatch.setenv("FEDGA_PASSPHRASE", "battery staple")
    assert fingerprint not in ok("keys", "rotate", "north")
    assert len(list(Path("keys").glob("*.retired"))) == 1

    Path("new.pub").write_text(ok("keys", "export", "north"))
    assert "revoke that one first" in cli("keys", "add", "federation.toml", "new.pub").err
    ok("keys", "revoke", "federation.toml", "north")
    assert "was revoked" in cli("keys", "add", "federation.toml", "old.pub").err
    ok("keys", "add", "federation.toml", "new.pub")
    roster = load_config(Path("federation.toml"), {}).roster
    assert roster.participants == {"north": KeyFolder(Path("keys")).public("north").text}
    assert "# agreed" in Path("federation.toml").read_text()
