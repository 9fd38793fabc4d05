"""No stored file is a cheaper test of a passphrase than the identity, or outlives its change."""

import json
import os
import shutil
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization as forms
from support import cli, ok

from fedga_secure.crypto import lockbox
from fedga_secure.crypto.lockbox import read_secret, write_secret
from fedga_secure.crypto.tokens import Token
from fedga_secure.errors import KeyFileError, NetworkError
from fedga_secure.parties import tls
from fedga_secure.parties.folder import KeyFolder

OLD, NEW, KEYS = "correct horse", "battery staple", KeyFolder(Path("keys"))
SAMPLES = Path(__file__).parent / "samples"


@pytest.fixture(autouse=True)
def _passphrases(monkeypatch):
    monkeypatch.setenv("FEDGA_PASSPHRASE", OLD)
    monkeypatch.setenv("FEDGA_NEW_PASSPHRASE", NEW)


@pytest.fixture
def _quick_locks(monkeypatch):
    monkeypatch.setattr(lockbox, "_PASSPHRASE_COST", 8)


def cost(path):
    return json.loads(Path(path).read_text())["cost"]


def start(name, passphrase):
    return tls.server_context(KEYS.certificate, KEYS.tls_key(name), passphrase)


def first_release():
    KEYS.prepare()
    shutil.copy(SAMPLES / "first-release.crt", "keys/tls.crt")
    shutil.copy(SAMPLES / "first-release.tls-key", "keys/tls.key")


def test_only_a_random_token_makes_a_cheap_lock():
    token = Token(os.urandom(32))
    for number, passphrase in enumerate([token, OLD, token + OLD, None]):
        write_secret(Path(str(number)), "run key", b"secret", passphrase)
    assert [cost(str(number)) for number in range(4)] == [4, 17, 17, 17]
    with pytest.raises(KeyFileError, match="32 random bytes"):
        Token(OLD.encode())


@pytest.mark.usefixtures("_quick_locks")
def test_the_tls_key_is_locked_like_an_identity_and_never_written_in_the_clear(monkeypatch):
    written, write = [], Path.write_bytes
    monkeypatch.setattr(Path, "write_bytes", lambda p, data: written.append(data) or write(p, data))
    ok("keys", "new", "hub"), ok("keys", "certificate", "localhost")
    start("hub", OLD)
    assert cost("keys/tls.key") == cost("keys/hub.identity")
    secret = read_secret(Path("keys/tls.key"), "TLS key", OLD)
    assert not any(secret in data or b"BEGIN PRIVATE KEY" in data for data in written)
    (handed_over,) = [data for data in written if b"ENCRYPTED PRIVATE KEY" in data]
    with pytest.raises(ValueError, match=r"[Pp]assword"):
        forms.load_pem_private_key(handed_over, OLD.encode())
    assert "exists" in cli("keys", "certificate", "localhost").err


def test_the_first_releases_tls_key_is_upgraded_when_it_is_used():
    first_release()
    with pytest.raises(KeyFileError, match="wrong passphrase"):
        start("hub", NEW)
    start("hub", OLD)
    assert cost("keys/tls.key") == 17
    start("hub", OLD)


@pytest.mark.parametrize("command", [["rotate", "hub"], ["certificate", "localhost"]])
@pytest.mark.usefixtures("_quick_locks")
def test_the_first_releases_tls_key_is_upgraded_even_without_its_certificate(command):
    ok("keys", "new", "hub"), first_release(), KEYS.certificate.unlink()
    cli("keys", *command)
    assert cost("keys/tls.key") == cost("keys/hub.identity")
    with pytest.raises(NetworkError, match="`fedga keys certificate` makes a pair"):
        start("hub", OLD)


def test_a_users_own_key_is_only_read(monkeypatch):
    first_release()
    key = forms.load_pem_private_key(Path("keys/tls.key").read_bytes(), OLD.encode())
    monkeypatch.setenv("FEDGA_TLS_PASSPHRASE", "its own")
    for lock in (forms.NoEncryption(), forms.BestAvailableEncryption(b"its own")):
        pem = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.TraditionalOpenSSL, lock)
        Path("own.pem").write_bytes(pem)
        tls.server_context(KEYS.certificate, Path("own.pem"), OLD)
        assert Path("own.pem").read_bytes() == pem


@pytest.mark.usefixtures("_quick_locks")
def test_a_new_passphrase_covers_the_retired_keys_and_the_tls_key():
    ok("keys", "new", "hub"), ok("keys", "rotate", "hub"), first_release()
    ok("keys", "passphrase", "hub")
    start("hub", NEW)
    (retired,) = Path("keys").glob("*.retired")
    assert read_secret(retired, "identity", NEW)
    assert read_secret(Path("keys/tls.key"), "TLS key", NEW)


@pytest.mark.usefixtures("_quick_locks")
def test_in_a_shared_folder_the_server_starts_whoever_changes_passphrase():
    ok("keys", "new", "a"), ok("keys", "new", "b"), ok("keys", "certificate", "localhost")
    ok("keys", "passphrase", "a")
    assert start("a", NEW) and start("b", OLD)
