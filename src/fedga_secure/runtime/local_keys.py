"""A local run's key. With no identity to lock it, a random token in the checkpoint does.

So neither the key folder nor the output folder opens anything without the other.
"""

import os
import secrets
from pathlib import Path

from fedga_secure.crypto.lockbox import PASSPHRASE_VARIABLE
from fedga_secure.crypto.tokens import Token
from fedga_secure.errors import KeyFileError
from fedga_secure.migrate import checkpoint, stopped_run
from fedga_secure.migrate.stopped_run import StoppedRun
from fedga_secure.parties.folder import KeyFolder
from fedga_secure.parties.run_key import Vault
from fedga_secure.protocol.server.state import Progress
from fedga_secure.runtime.folder import RunFolder
from fedga_secure.storage import check_writable, exists, read_file, write_file

_OWNER = "local"


def vault_for(folder: RunFolder, keys: Path, progress: Progress) -> Vault:
    """Return the vault that all sites of the run share."""
    check_writable(keys)
    if not folder.has_checkpoint:
        write_file(folder.spool / "token", secrets.token_hex(32), mode=0o600)
    vault = Vault(KeyFolder(keys), _OWNER, _token(folder))
    if progress.key and not vault.get(progress.run):
        raise _missing(keys)
    return vault


def stopped(folder: RunFolder, keys: Path) -> StoppedRun | None:
    """Return the earlier release's run that the folder's checkpoint is of, or goes on from."""
    if not (folder.has_checkpoint and (run := checkpoint.inherited_run(folder.read_state()))):
        return None
    if not exists(path := KeyFolder(keys).file(_OWNER, f"{run}.runkey")):
        raise _missing(keys)
    token = _token(folder)
    # Release 0.1 mixed the passphrase into the token, which made the file a cheap test of it.
    return stopped_run.read(path, token, token + os.environ.get(PASSPHRASE_VARIABLE, ""))


def _token(folder: RunFolder) -> Token:
    return Token(read_file(folder.spool / "token", "the checkpoint"))


def _missing(keys: Path) -> KeyFileError:
    return KeyFileError(
        f"this run's key is not in {keys.resolve()}; name its key folder with --keys"
    )
