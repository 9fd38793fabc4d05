"""The built-in model, users' factories, and model files."""

import copy
import importlib
import inspect
import math
import sys
from collections.abc import Mapping
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from fedga_secure.config.model import Model
from fedga_secure.errors import ConfigError, FedGAError, FormatError, StorageError, bullets
from fedga_secure.learning import adapters
from fedga_secure.learning.generators import seeded
from fedga_secure.storage import atomic, write_file

FILE = "model.safetensors"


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
    # A factory may make its tensors on the accelerator.
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    with seeded(seed, [accelerator] if accelerator and spec.factory else []):
        if not spec.factory:
            return Perceptron([math.prod(shape), *spec.hidden, outputs])
        sizes = {"inputs": math.prod(shape), "outputs": outputs} if outputs else {}
        model = call(spec.factory, folder, **sizes)
    if not isinstance(model, nn.Module):
        raise ConfigError(f"{spec.factory} returned {type(model).__name__}, not a torch.nn.Module")
    return model


def is_shared(tensor: Tensor) -> bool:
    """By a clone that shares what is frozen. A small one may be state that the model writes to."""
    return isinstance(tensor, nn.Parameter) and not tensor.requires_grad and tensor.numel() > 2**16


def clone(model: nn.Module, *, share_frozen: bool = False) -> nn.Module:
    """A deep copy, also of the tensors that torch refuses to copy that way."""
    if not isinstance(model, nn.Module):
        raise ConfigError(f"expected a torch.nn.Module, got {type(model).__name__}")
    ready: dict[int, Any] = {}
    for layer in model.modules():
        for tensor in (*vars(layer).values(), *layer.buffers(recurse=False)):
            if nn.parameter.is_lazy(tensor):
                ready[id(tensor)] = tensor  # it has no values, and is refused by name later
            elif isinstance(tensor, Tensor) and (tensor.grad_fn or tensor.layout != torch.strided):
                ready[id(tensor)] = tensor.detach().clone()  # as weight_norm and prune leave them
    if share_frozen:
        ready |= {id(p): p for p in model.parameters() if is_shared(p)}
    try:
        twin = copy.deepcopy(model, ready)
    except Exception as error:
        raise ConfigError(f"the model cannot be copied: {type(error).__name__}: {error}") from error
    for parameter in twin.parameters():
        if parameter.grad_fn:  # a scripted module's copy would send its gradients to the original
            parameter.detach_().requires_grad_()
    return twin


def refresh_cached_weights(model: nn.Module) -> None:
    """Recompute the weights that pruning and the older normalisations keep between calls."""
    for layer in model.modules():
        for hook in layer._forward_pre_hooks.values():
            if isinstance(hook, BasePruningMethod | SpectralNorm | WeightNorm):
                hook(layer, ())


def to_device(model: nn.Module, device: str | torch.device | None) -> nn.Module:
    try:
        return model if device is None else model.to(device)
    except (RuntimeError, AssertionError) as error:
        raise ConfigError(f"device {str(device)!r} cannot be used: {error}") from None


def unsavable(model: nn.Module) -> list[str]:
    """What a safetensors file cannot hold, each with the way out."""
    problems = []
    for name, value in _stored_state(model).items():
        if not isinstance(value, Tensor):
            cure = "let get_extra_state return a tensor" if "_extra_state" in name else "remove it"
            problems.append(f"{name!r} cannot be saved, as it is a {type(value).__name__}; {cure}")
        elif value.layout != torch.strided:
            cure = "make it dense, or register it with persistent=False"
            problems.append(f"{name!r} cannot be saved, as it is sparse; {cure}")
        elif not _is_savable(value.dtype):
            problems.append(f"{name!r} cannot be saved as {value.dtype}; use another dtype")
    return problems


@cache
def _is_savable(dtype: torch.dtype) -> bool:
    try:
        safetensors.torch.save({"trial": torch.empty(1, dtype=dtype)})
    except (KeyError, ValueError, RuntimeError, safetensors.SafetensorError):
        return False
    return True


def publish(model: nn.Module, folder: Path) -> None:
    """A run's model, and for a PEFT model also the files that PEFT loads."""
    if adapters.has_adapter(model):
        config, tensors = adapters.exported(model)
        write_file(folder / adapters.CONFIG, config)
        write_tensors(tensors, folder / adapters.WEIGHTS)
    save(model, folder / FILE)


def save(model: nn.Module, path: Path) -> None:
    write_tensors(_stored_state(model), path)


def load(model: nn.Module, path: Path) -> None:
    """Read what `save` wrote for a model of this architecture."""
    tensors, state = read_tensors(path), model.state_dict()
    missing = _stored_state(model).keys() - tensors.keys()
    unfit = {n for n, tensor in tensors.items() if n not in state or state[n].shape != tensor.shape}
    if differing := sorted(missing | unfit):
        raise ConfigError(
            bullets(f"{path} is for another model; these tensors differ", differing, 5)
        )
    model.load_state_dict(tensors, strict=False)


def _stored_state(model: nn.Module) -> dict[str, Any]:
    return adapters.trained_state(model) if adapters.has_adapter(model) else model.state_dict()


def write_tensors(named: Mapping[str, Tensor], path: Path) -> None:
    """Tied tensors are stored under each of their names, so that strict loading succeeds."""
    tensors, seen = {}, set()
    for name, tensor in named.items():
        storage = tensor.untyped_storage().data_ptr()
        tensors[name] = tensor.to("cpu", copy=storage in seen).resolve_conj().contiguous()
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
