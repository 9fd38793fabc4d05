"""The values of a site's local tensors, which no message ever holds.

A model that was bred in some round goes with the values that the site had after that round. So a
round that is repeated gives the same result, and an earlier best model is whole again.
"""

from collections.abc import Iterable
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from fedga_secure.crypto import streams
from fedga_secure.errors import ConfigError, FormatError
from fedga_secure.genome.local import Values, local_tensors
from fedga_secure.protocol.site.workspace import Models
from fedga_secure.settings.run import Settings
from fedga_secure.storage import write_file

SUFFIX = ".local"


class LocalParameters:
    """One site's local tensors, by round. Make it before any site has trained the model."""

    def __init__(self, name: str, settings: Settings, models: Models) -> None:
        self._name, self._folder = name, models.durable
        self.tensors = local_tensors(models.working, settings.training.local)
        earlier = models.earlier.get(name, {})
        self.initial = _copied({key: earlier.get(key, t) for key, t in self.tensors.items()})
        self._check(self.initial, "the earlier run")
        self._run: str | None = None
        self._after: dict[int, Values] = {}  # by round

    def values(self, run: str, bred_in: int) -> Values:
        """Return the values that go with the model of this round."""
        self._turn_to(run)
        return self._after.get(self._last_trained(bred_in), self.initial)

    @torch.no_grad()
    def restore(self, run: str, bred_in: int) -> None:
        """Put those values into the working model."""
        for key, value in self.values(run, bred_in).items():
            self.tensors[key].copy_(value)

    def keep(self, run: str, round: int, still_needed: Iterable[int]) -> None:
        """Store what training left in the model, and drop what goes with no round still needed."""
        if not self.tensors:
            return
        self._turn_to(run)
        needed = {*map(self._last_trained, still_needed)}
        self._after = {past: each for past, each in self._after.items() if past in needed}
        self._after[round] = _copied(self.tensors)
        if path := self._file(run):
            flat = {f"{r} {key}": t for r, each in self._after.items() for key, t in each.items()}
            write_file(path, safetensors.torch.save(flat, {"version": "1"}), mode=0o600)

    def forget(self, run: str) -> None:
        """Delete the run's file, once the site's model is safely stored."""
        if path := self._file(run):
            path.unlink(missing_ok=True)

    def _file(self, run: str) -> Path | None:
        return file_of(self._folder, run, self._name) if self._folder else None

    def _last_trained(self, by: int) -> int:
        return max((round for round in self._after if round <= by), default=0)

    def _turn_to(self, run: str) -> None:
        if run == self._run or not self.tensors:
            return
        after = stored(path) if (path := self._file(run)) else {}
        for each in after.values():
            self._check(each, str(path))
        self._run, self._after = run, after

    def _check(self, values: Values, source: str) -> None:
        ours, theirs = (
            {key: t.shape for key, t in each.items()} for each in (self.tensors, values)
        )
        if ours != theirs:
            raise ConfigError(f"{self._name}'s local parameters in {source} are for another model")


def file_of(folder: Path, run: str, site: str) -> Path:
    """Return where a site keeps its local parameters during a run."""
    return folder / (streams.digest(run, site).hex()[:32] + SUFFIX)


def stored(path: Path) -> dict[int, Values]:
    """Return the values in such a file, by the round after which the site had them."""
    if not path.exists():
        return {}
    try:
        flat = safetensors.torch.load(path.read_bytes())
    except (OSError, safetensors.SafetensorError) as error:
        raise FormatError(f"cannot read the local parameters in {path}: {error}") from None
    after: dict[int, dict[str, Tensor]] = {}
    for label, tensor in flat.items():
        round, _, key = label.partition(" ")
        after.setdefault(int(round), {})[key] = tensor
    return dict(after)


def _copied(tensors: Values) -> Values:
    return {name: t.detach().to("cpu", copy=True).contiguous() for name, t in tensors.items()}
