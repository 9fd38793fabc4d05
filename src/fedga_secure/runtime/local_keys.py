"""A local run's key. With no identity to lock it, a random token in the checkpoint does.

So neither the key folder nor the output folder opens anything without the other.
"""

import os
import secrets
from contextlib import suppress
from pathlib import Path

from fedga_secure.crypto.lockbox import PASSPHRASE_VARIABLE
from fedga_secure.crypto.tokens import Token
from fedga_secure.errors import FormatError, KeyFileError
from fedga_secure.migrate import run_key as legacy
from fedga_secure.parties.folder import KeyFolder
from fedga_secure.parties.run_key import Vault
from fedga_secure.protocol.server.state import Progress
from fedga_secure.runtime.folder import RunFolder
from fedga_secure.storage import read_file, write_file

_OWNER = "local"


def vault_for(folder: RunFolder, keys: Path, resumed: Progress | None) -> Vault:
    if not resumed:
        write_file(folder.spool / "token", secrets.token_hex(32), mode=0o600)
    vault = Vault(KeyFolder(keys), _OWNER, _token(folder))
    if resumed and resumed.key and resumed.phase != "retired" and not vault.get(resumed.run):
        raise _missing(keys)
    return vault


def old_secrets(folder: RunFolder, keys: Path) -> legacy.OldSecrets | None:
    """Those of the version 1 run that the folder's checkpoint is, or carries on."""
    try:
        run = folder.read().progress.old_run
    except FormatError:  # opening the folder says what is wrong, if anything is
        return None
    if not run:
        return None
    if not (path := KeyFolder(keys).file(_OWNER, f"{run}.runkey")).exists():
        raise _missing(keys)
    token = _token(folder)
    with suppress(KeyFileError):
        return legacy.read(path, token)
    # Version 1 mixed the passphrase into the token, which made the file a cheap test of it.
    return legacy.read(path, token + os.environ.get(PASSPHRASE_VARIABLE, ""), relock=token)


def _token(folder: RunFolder) -> Token:
    return Token(read_file(folder.spool / "token", "the checkpoint"))


def _missing(keys: Path) -> KeyFileError:
    return KeyFileError(
        f"this run's key is not in {keys.resolve()}; name its key folder with --keys"
    )
