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
from fedga_secure.genome.model import frozen_digest
from fedga_secure.learning import adapters
from fedga_secure.learning.generators import seeded
from fedga_secure.migrate.adapters import frozen_adapter_tensors
from fedga_secure.storage import atomic, write_file

FILE = "model.safetensors"
_BASE = "frozen_base"  # in a file's metadata: the digest of the parameters that it leaves out
_SHARED_FROM = 2**16  # values; a smaller frozen parameter may be state that the model writes to


class Perceptron(nn.Sequential):
    """Linear layers of these widths, with ReLU between them, on flattened inputs."""

    def __init__(self, widths: list[int]) -> None:
        layers = [each for pair in pairwise(widths) for each in (nn.Linear(*pair), nn.ReLU())]
        super().__init__(*layers[:-1])

    def forward(self, input: Tensor) -> Any:
        """Return the outputs for a batch of any shape."""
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
    """Return the model that a config describes, for inputs of `shape`, drawn under `seed`."""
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
    """Return whether `clone(share_frozen=True)` shares this tensor instead of copying it."""
    is_frozen = isinstance(tensor, nn.Parameter) and not tensor.requires_grad
    return is_frozen and tensor.numel() > _SHARED_FROM


def clone(model: nn.Module, *, share_frozen: bool = False) -> nn.Module:
    """Return a deep copy, also of the tensors that torch refuses to copy that way."""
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
    """Move the model to a device, if one is given."""
    try:
        return model if device is None else model.to(device)
    except (RuntimeError, AssertionError) as error:
        raise ConfigError(f"device {str(device)!r} cannot be used: {error}") from None


def unsavable(model: nn.Module) -> list[str]:
    """Return what a safetensors file cannot hold of this model, each with its cure."""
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
    """Write a run's model into a folder, and for a PEFT model also the files that PEFT loads."""
    if adapters.has_adapter(model):
        for subfolder, config, tensors in adapters.exported(model):
            write_file(folder / subfolder / adapters.CONFIG, config)
            write_tensors(tensors, folder / subfolder / adapters.WEIGHTS)
    save(model, folder / FILE)


def save(model: nn.Module, path: Path) -> None:
    """Write a model's state. In place of a PEFT model's frozen base, the file has its digest."""
    state = _stored_state(model)
    base = frozen_digest(model, leaving_out=state)
    write_tensors(state, path, {_BASE: base} if base else None)


def load(model: nn.Module, path: Path) -> None:
    """Read what `save` wrote. Raises ConfigError for another architecture or frozen base."""
    tensors, state = read_tensors(path), model.state_dict()
    with safetensors.safe_open(path, "pt") as file:
        base = (file.metadata() or {}).get(_BASE)
    missing = _stored_state(model).keys() - tensors.keys()
    if adapters.has_adapter(model) and not base:
        tensors |= frozen_adapter_tensors(model, path, missing)
        missing -= tensors.keys()
    unfit = {n for n, tensor in tensors.items() if n not in state or state[n].shape != tensor.shape}
    if differing := sorted(missing | unfit):
        raise ConfigError(
            bullets(f"{path} is for another model; these tensors differ", differing, 5)
        )
    if base and base != frozen_digest(model, leaving_out=tensors):
        raise ConfigError(
            f"{path} was trained on other frozen parameters than this model has. The file leaves "
            "them out, so load them from the same source, or draw them under the same seed"
        )
    model.load_state_dict(tensors, strict=False)


def _stored_state(model: nn.Module) -> dict[str, Any]:
    return adapters.without_base(model) if adapters.has_adapter(model) else model.state_dict()


def write_tensors(
    named: Mapping[str, Tensor], path: Path, metadata: dict[str, str] | None = None
) -> None:
    """Write a safetensors file. A tied tensor is stored under each name, for strict loading."""
    tensors, seen = {}, set()
    for name, tensor in named.items():
        storage = tensor.untyped_storage().data_ptr()
        tensors[name] = tensor.to("cpu", copy=storage in seen).resolve_conj().contiguous()
        seen.add(storage)
    with atomic(path) as draft:
        mode = draft.stat().st_mode  # as the umask has it
        try:
            safetensors.torch.save_file(tensors, draft, metadata)
        except safetensors.SafetensorError as error:
            raise StorageError(f"cannot write {path}: {error}") from None
        draft.chmod(mode)  # safetensors puts a file in the draft's place that only we can read


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Read a safetensors file, or raise FormatError."""
    try:
        return safetensors.torch.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise FormatError(f"cannot read {path} as safetensors: {error}") from None
