"""Borrowing torch's random generators, which all threads of a process share."""

import hashlib
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import nn

_turn = threading.RLock()


def _new_lock() -> None:
    """A forked child does not have the thread that may hold its parent's lock."""
    global _turn
    _turn = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_lock)


def seed_for(*words: object) -> int:
    return int.from_bytes(hashlib.sha256(" ".join(map(str, words)).encode()).digest()[:7])


def devices_of(model: nn.Module) -> set[torch.device]:
    return {parameter.device for parameter in model.parameters()}


@contextmanager
def seeded(seed: int, devices: Iterable[torch.device] = ()) -> Iterator[None]:
    """Seed the CPU's generator and those of `devices`, one thread at a time, and put them back."""
    with _turn, ExitStack() as restore:
        restore.callback(torch.set_rng_state, torch.get_rng_state())
        torch.default_generator.manual_seed(seed)
        for device in devices:
            if device.type not in ("cpu", "meta"):
                backend = torch.get_device_module(device)
                restore.callback(backend.set_rng_state, backend.get_rng_state(device), device)
                backend.set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), device)
        yield
