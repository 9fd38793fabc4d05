"""What a local run makes of its sites' local parameters: each site's model, and their mean."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from fedga_secure.genome.local import Values, personalise
from fedga_secure.learning import models
from fedga_secure.runtime.folder import LOCAL


class Personalised(Mapping[str, nn.Module]):
    """Each site's own model. It is made on first use, as a hundred copies might not fit."""

    def __init__(self, shared: Mapping[str, nn.Module], local: Mapping[str, Values]) -> None:
        copies = {model: models.clone(model, share_frozen=True) for model in {*shared.values()}}
        self._shared, self._local = {name: copies[m] for name, m in shared.items()}, local
        self._made: dict[str, nn.Module] = {}

    def __getitem__(self, name: str) -> nn.Module:
        if name not in self._made:
            model = models.clone(self._shared[name], share_frozen=True)
            self._made[name] = personalise(model, self._local[name])
        return self._made[name]

    def __contains__(self, name: object) -> bool:
        return name in self._shared

    def __iter__(self) -> Iterator[str]:
        return iter(self._shared)

    def __len__(self) -> int:
        return len(self._shared)


def mean(sites: Sequence[Values], samples: Sequence[int]) -> Values:
    """Return the sites' mean, weighted by their public sample counts.

    Where all sites have the same value, or it is a whole number, it is the first site's.
    """
    shares = [count / sum(samples) for count in samples]

    def of(tensors: list[Tensor]) -> Tensor:
        first = tensors[0]
        is_fractional = first.is_floating_point() or first.is_complex()
        if not is_fractional or all(torch.equal(first, each) for each in tensors):
            return first
        total = torch.zeros_like(first, dtype=torch.promote_types(first.dtype, torch.float32))
        for share, each in zip(shares, tensors, strict=True):
            total.add_(each, alpha=share)
        return total

    return {name: of([site[name] for site in sites]) for name in sites[0]}


def store(sites: Mapping[str, Values], folder: Path) -> None:
    """Write every site's local tensors into a run's folder, if there are any."""
    named = {f"{site}/{name}": t for site, values in sites.items() for name, t in values.items()}
    if named:
        models.write_tensors(named, folder / LOCAL)


def stored(folder: Path | None, sites: Sequence[str]) -> dict[str, Values]:
    """Return these sites' local tensors from an earlier run's folder, if it has any."""
    if not (folder and (folder / LOCAL).exists()):
        return {}
    named = models.read_tensors(folder / LOCAL).items()
    return {
        site: {key.removeprefix(f"{site}/"): t for key, t in named if key.startswith(f"{site}/")}
        for site in sites
    }
