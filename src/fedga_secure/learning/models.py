"""The built-in model, users' factories, and model files."""

import importlib
import inspect
import math
import sys
from itertools import pairwise
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from fedga_secure.config.model import Model
from fedga_secure.errors import ConfigError, FedGAError, FormatError, StorageError
from fedga_secure.storage import atomic


class Perceptron(nn.Sequential):
    def __init__(self, widths: list[int]) -> None:
        layers = [each for pair in pairwise(widths) for each in (nn.Linear(*pair), nn.ReLU())]
        super().__init__(*layers[:-1])

    def forward(self, input: Tensor) -> Any:
        return super().forward(input.flatten(1))  # type: ignore[no-untyped-call]


def call(reference: str, folder: Path, **offered: Any) -> Any:
    """Call `module:function` from `folder`, with those offered arguments that it names."""
    module, _, name = reference.partition(":")
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    try:
        function = getattr(importlib.import_module(module), name)
        wanted = inspect.signature(function).parameters
        return function(**{key: value for key, value in offered.items() if key in wanted})
    except FedGAError:
        raise
    except Exception as error:
        raise ConfigError(
            f"{reference} (in {folder}) failed: {type(error).__name__}: {error}"
        ) from error


def build(
    spec: Model, folder: Path, seed: int, shape: tuple[int, ...] = (), outputs: int = 0
) -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        if not spec.factory:
            return Perceptron([math.prod(shape), *spec.hidden, outputs])
        sizes = {"inputs": math.prod(shape), "outputs": outputs} if outputs else {}
        model = call(spec.factory, folder, **sizes)
    if not isinstance(model, nn.Module):
        raise ConfigError(f"{spec.factory} returned {type(model).__name__}, not a torch.nn.Module")
    return model


def to_device(model: nn.Module, device: str | torch.device | None) -> nn.Module:
    try:
        return model if device is None else model.to(device)
    except (RuntimeError, AssertionError) as error:
        raise ConfigError(f"device {str(device)!r} cannot be used: {error}") from None


def save(model: nn.Module, path: Path) -> None:
    """Tied tensors are stored under each of their names, so that strict loading succeeds."""
    tensors, seen = {}, set()
    for name, tensor in model.state_dict().items():
        storage = tensor.untyped_storage().data_ptr()
        tensors[name] = tensor.to("cpu", copy=storage in seen).contiguous()
        seen.add(storage)
    with atomic(path) as draft:
        try:
            safetensors.torch.save_file(tensors, draft)
        except safetensors.SafetensorError as error:
            raise StorageError(f"cannot write {path}: {error}") from None


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise FormatError(f"cannot read {path} as safetensors: {error}") from None
