"""Seeding the global random generators for a while, although all threads share them."""

import hashlib
import os
import random
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch import nn

_lock = threading.RLock()


def _new_lock() -> None:
    """A forked child does not have the thread that may hold its parent's lock."""
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_lock)


def seed_for(*words: object) -> int:
    """Return a seed that follows from these values alone."""
    return int.from_bytes(hashlib.sha256(" ".join(map(str, words)).encode()).digest()[:7])


def devices_of(model: nn.Module) -> set[torch.device]:
    """Return the devices that hold the model's parameters."""
    return {parameter.device for parameter in model.parameters()}


@contextmanager
def seeded(seed: int, devices: Iterable[torch.device] = ()) -> Iterator[None]:
    """Seed the generators of Python, numpy and torch, and put their states back afterwards.

    Torch's are the CPU's and those of `devices`. One thread at a time can be inside.
    """
    with _lock, ExitStack() as restore:
        # Python and numpy have the same kind of generator, so each needs a seed of its own.
        restore.callback(random.setstate, random.getstate())
        random.seed(seed_for(seed, "python"))
        restore.callback(np.random.set_state, np.random.get_state(legacy=False))
        np.random.seed(divmod(seed_for(seed, "numpy"), 2**32))
        restore.callback(torch.set_rng_state, torch.get_rng_state())
        torch.default_generator.manual_seed(seed)
        for device in devices:
            if device.type not in ("cpu", "meta"):
                backend = torch.get_device_module(device)
                restore.callback(backend.set_rng_state, backend.get_rng_state(device), device)
                backend.set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), device)
        yield
