"""What a site works with."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from torch import nn

from fedga_secure.crypto.secret_key import Key
from fedga_secure.genome.local import Values
from fedga_secure.genome.shelf import Shelf
from fedga_secure.parties.run_key import Vault


@dataclass(frozen=True)
class Workspace:
    """In a local run, all sites share one."""

    model: nn.Module  # overwritten in every round
    initial: Callable[[], nn.Module]  # the untrained model, should this site be the dealer
    vault: Vault
    spool: Path | None = None
    shelf: Shelf = field(default_factory=Shelf)
    start: str = ""  # names the earlier run that this one begins from
    # The two things that only the site's operator can allow:
    old_key: Key | None = None  # opening the model of a version 1 checkpoint, with that run's key
    pool_again: bool = False  # summing statistics whose difference from the last run's tells
    # For local parameters: a folder that outlasts a restart, and by site those of the earlier run.
    durable: Path | None = None
    earlier: Mapping[str, Values] = field(default_factory=dict)
    frozen: str = ""  # the model's `frozen_digest`, where each site has its own copy
