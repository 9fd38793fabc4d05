"""A site's side of a run that an earlier release left stopped: its key, statistics and model."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from torch import nn

from fedga_secure.config.data import Schema
from fedga_secure.config.file import Config
from fedga_secure.crypto import streams
from fedga_secure.crypto.lockbox import read_secret, write_secret
from fedga_secure.crypto.secret_key import Key
from fedga_secure.crypto.wire import EncryptedModel
from fedga_secure.data.preprocessing import Preprocessing
from fedga_secure.errors import FormatError, KeyFileError, MismatchError, RefusedError
from fedga_secure.genome.local import Values
from fedga_secure.genome.model import Genome, shared_genome
from fedga_secure.learning import models
from fedga_secure.migrate import pedigree, pooled_sums
from fedga_secure.migrate.checkpoint import Inherited
from fedga_secure.migrate.columns import with_old_columns
from fedga_secure.migrate.keys import StoredKey, open_version_1
from fedga_secure.parties.folder import KeyFolder
from fedga_secure.parties.journal import Entry, Journal
from fedga_secure.protocol.site import local_parameters
from fedga_secure.records import Record, parse
from fedga_secure.settings.run import Settings
from fedga_secure.storage import Blob


class _RunKey(Record):
    version: Literal[1, 2]
    key: StoredKey
    capacity: int = 0
    pooled: tuple[int, ...] | tuple[tuple[int, ...], ...]  # in one stage, or from version 2 several


@dataclass(frozen=True)
class StoppedRun:
    """What is in the old run's key file. It is needed until the run that goes on has ended."""

    path: Path
    stored: _RunKey

    @property
    def run(self) -> str:
        """The old run's name."""
        return self.path.suffixes[-2][1:]

    @property
    def _model_file(self) -> Path:
        return self.path.with_suffix(".model")

    def table(
        self, config: Config, schema_of: Callable[[Config], Schema]
    ) -> tuple[Config, Preprocessing | None]:
        """Return the config and the preprocessing with which the old run read its table."""
        sums = self.stored.pooled
        if not sums:
            return config, None
        if self.stored.version == 2:
            return config, pooled_sums.from_0_2(config, schema_of(config), self._stages)
        config = with_old_columns(config)
        flat = [number for number in sums if isinstance(number, int)]
        return config, pooled_sums.from_0_1(config, schema_of(config), flat)

    def local_parameters(self, folder: Path, sites: list[str]) -> dict[str, Values]:
        """Return each site's latest local parameters, if the run had any."""
        files = {site: local_parameters.file_of(folder, self.run, site) for site in sites}
        by_round = {site: local_parameters.stored(file) for site, file in files.items()}
        return {site: values[max(values)] for site, values in by_round.items() if values}

    def initial(self, build: Callable[[], nn.Module]) -> nn.Module:
        """Build the site's initial model: the old run's, once the server has handed that over."""
        model = build()
        if self._model_file.exists():
            model.load_state_dict(models.read_tensors(self._model_file), strict=False)
        return model

    def take(
        self,
        build: Callable[[], nn.Module],
        settings: Settings,
        description: str,
        blob: Blob,
        journal: Journal,
    ) -> None:
        """Open the model in an invitation, and store it beside the key, with release noise.

        An old key opens one model, ever. Each try at another would tell the server about the key.
        """
        inherited = parse(Inherited, description.encode(), "the invitation")
        if inherited.run != self.run:
            raise MismatchError(f"the server is resuming another run than that of {self.path}")
        if settings.privacy and self.stored.version == 1:
            raise MismatchError("the run was begun without differential privacy; start afresh")
        key = Key(self.stored.key.current())
        fingerprint = key.info.fingerprint
        if fingerprint in journal.retired_keys:
            raise RefusedError("the stopped run's key was retired after a failed check")
        # Another pedigree for the same ciphertext would be another try.
        offered = streams.digest(description, blob.digest).hex()
        if journal.inherited.get(fingerprint, offered) != offered:
            raise RefusedError("this site has already opened another model of the stopped run")
        if self._model_file.exists():
            return
        journal.note(Entry(run=self.run, event="inherit", key=fingerprint, model=offered))

        model = build()
        genome = shared_genome(model, settings.training.local)
        self._decrypt(key, inherited, blob, genome, settings)
        state = model.state_dict()
        models.write_tensors({name: state[name] for name in genome.names}, self._model_file)

    def forget(self, folder: Path, sites: list[str]) -> None:
        """Delete all that the old run left, once the new one has ended."""
        for site in sites:
            local_parameters.file_of(folder, self.run, site).unlink(missing_ok=True)
        self._model_file.unlink(missing_ok=True)
        self.path.unlink(missing_ok=True)

    @property
    def _stages(self) -> list[tuple[int, ...]]:
        return [stage for stage in self.stored.pooled if isinstance(stage, tuple)]

    def _decrypt(
        self,
        key: Key,
        inherited: Inherited,
        blob: Blob,
        genome: Genome,
        settings: Settings,
    ) -> None:
        if self.stored.version == 1:
            open_version_1(self.stored.key, blob, genome, key.release_sigma(rounds=1))
            return
        if not inherited.family:
            raise RefusedError("the stopped run's model comes without its pedigree")
        encrypted, genes = EncryptedModel(blob), genome.layout.weight_genes
        key.server_key().expect(encrypted, genome.layout)
        described = pedigree.of_first_child(
            inherited.family, self.run, key.info.fingerprint, self._stages, settings, genes
        )
        key.open(encrypted, described, genome, key.release_sigma(rounds=1))


def read(path: Path, passphrase: str, *others: str) -> StoppedRun:
    """Open an old run's key file. If only one of the `others` opens it, it is locked anew."""
    for other in others:
        with suppress(KeyFileError):
            write_secret(
                path, "run key", read_secret(path, "run key", other), passphrase, replace=True
            )
    return StoppedRun(path, parse(_RunKey, read_secret(path, "run key", passphrase), str(path)))


def find(folder: KeyFolder, owner: str, passphrase: str) -> StoppedRun | None:
    """Return the latest that a site holds. Only its operator's --resume may call this."""
    paths = folder.path.glob(f"{owner}.{'?' * 32}.runkey")
    for path in sorted(paths, key=lambda each: each.stat().st_mtime, reverse=True):
        with suppress(FormatError, KeyFileError):  # of this release, or of an earlier identity
            return read(path, passphrase)
    return None
