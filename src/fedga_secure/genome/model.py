"""Which tensors of a torch module travel, as a flat sequence."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedga_secure.errors import ConfigError
from fedga_secure.genome.flat import Array, Flat, by_name
from fedga_secure.genome.layout import MAX_STATISTIC
from fedga_secure.genome.local import local_tensors

_NUMPY_TYPES = (torch.float16, torch.float32, torch.float64)


class Genome(Flat):
    """A view of a module's trainable parameters and floating buffers. Tied tensors count once.

    A `workspace` may be left half written by a failure, which saves a copy of the model. A
    module's `local` tensors are left out.
    """

    def __init__(
        self,
        model: nn.Module | Mapping[str, Any],
        *,
        workspace: bool = False,
        local: Collection[str] = (),
    ) -> None:
        self._workspace = workspace
        if isinstance(model, nn.Module):
            super().__init__(*_of_module(model, local), untyped=False)
        elif isinstance(model, Mapping) and any(isinstance(t, Tensor) for t in model.values()):
            tensors = {name: t for name, t in model.items() if isinstance(t, Tensor)}
            _check_initialised(tensors)
            travelling = {n: t for n, t in tensors.items() if t.is_complex() or _travels(n, t)}
            super().__init__(*by_name(travelling), untyped=True)
        else:
            raise ConfigError(f"expected a torch.nn.Module, got {type(model).__name__}")

    def _real(self, tensor: Tensor) -> Tensor:
        return torch.view_as_real(tensor.detach()) if tensor.is_complex() else tensor.detach()

    def _extremes(self, tensor: Tensor) -> tuple[float, float]:
        values = _numpy_view(tensor)
        low, high = tensor.aminmax() if values is None else (values.min(), values.max())
        return float(low), float(high)

    def _part(self, tensor: Tensor, at: slice) -> Array:
        part = tensor.reshape(-1)[at].cpu()
        return (part if part.dtype in _NUMPY_TYPES else part.float()).numpy()

    def _draft(self, tensor: Tensor) -> Tensor:
        if self._workspace and tensor.is_contiguous():
            return tensor.view(-1)
        return torch.empty(tensor.numel(), dtype=tensor.dtype)

    def _fill(self, draft: Tensor, at: slice, values: Array) -> None:
        if (view := _numpy_view(draft)) is None:
            draft[at] = torch.from_numpy(values).to(draft.dtype)
        else:
            view[at] = values

    def _commit(self, tensor: Tensor, draft: Tensor) -> None:
        if draft.data_ptr() == tensor.data_ptr():
            return
        if (view := _numpy_view(tensor)) is None:
            tensor.copy_(draft.view(tensor.shape))
        else:
            np.copyto(view, draft.view(tensor.shape).numpy())


def shared_genome(
    model: nn.Module, patterns: Sequence[str] | None, *, workspace: bool = False
) -> Genome:
    """Return the model's genome without what the patterns of `training.local` match."""
    return Genome(model, workspace=workspace, local=local_tensors(model, patterns))


def frozen_digest(model: nn.Module, leaving_out: Collection[str] = ()) -> str:
    """Return a digest that tells frozen parameters apart, or "" if there are none.

    It is of their signs, which are the same in any precision. A head that PEFT has replaced by a
    trained copy is left out, since it is often drawn at random and is never used.
    """
    digest, is_empty = hashlib.sha256(), True
    for name, parameter in model.named_parameters():
        if parameter.requires_grad or name in leaving_out or ".original_module." in name:
            continue
        if parameter.is_floating_point() and parameter.layout == torch.strided:
            for part in parameter.flatten().split(1 << 20):
                digest.update(np.packbits(part.float().signbit().cpu().numpy()).tobytes())
            is_empty = False
    return "" if is_empty else digest.hexdigest()[:32]


def _numpy_view(tensor: Tensor) -> Array | None:
    """Torch's threads spin after each operation, on the cores that our workers need."""
    return tensor.numpy() if tensor.is_cpu and tensor.dtype in _NUMPY_TYPES else None


def _of_module(model: nn.Module, local: Collection[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    weights = {name: p for name, p in model.named_parameters() if p.requires_grad}
    buffers = dict(model.named_buffers())
    _check_initialised(weights | buffers)
    if sparse := [name for name, p in weights.items() if p.layout != torch.strided]:
        raise ConfigError(f"parameter {sparse[0]!r} is sparse; make it dense, or freeze it")
    saved = model.state_dict().keys() - local
    shared = {name: p for name, p in weights.items() if name not in local}
    return shared, {n: b for n, b in buffers.items() if n in saved and _travels(n, b)}


def _check_initialised(tensors: Mapping[str, Tensor]) -> None:
    if lazy := [name for name, t in tensors.items() if nn.parameter.is_lazy(t) or t.is_meta]:
        raise ConfigError(
            f"{lazy[0]!r} has no values yet; initialise the model first, by calling it on a batch"
        )


def _travels(name: str, buffer: Tensor) -> bool:
    """Counters, sparse structures and masks stay local.

    A mask is known by its infinities, or by one huge negative number that stands in for them. A
    running statistic that blew up is no mask: it is refused.
    """
    if not buffer.is_floating_point() or buffer.layout != torch.strided:
        return False
    largest = torch.finfo(buffer.dtype).max
    huge = buffer[buffer.abs() >= min(largest, MAX_STATISTIC * 1.01)]
    if "running_" in name or not len(huge):
        return True
    is_filled = bool((huge == huge[0]).all()) and float(huge[0]) < 0
    return not (is_filled or bool((huge.abs() >= largest).any()))
