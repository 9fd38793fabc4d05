"""Batches of any structure: measuring them, moving them, and joining them again."""

import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Number
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence


def size_of(batch: Any) -> int:
    """Return the number of samples in a batch, going by its first tensor."""
    tensors = (each for each in _leaves(batch) if isinstance(each, Tensor) and each.ndim)
    return next(map(len, tensors), 1)


def bytes_of(batch: Any) -> float:
    """Return the memory that a batch takes; infinity if it holds objects of an unknown kind."""

    def size(leaf: Any) -> float:
        if isinstance(leaf, Tensor):
            return leaf.numel() * leaf.element_size()
        if isinstance(leaf, np.ndarray):
            return leaf.nbytes
        is_plain = isinstance(leaf, str | bytes | PurePath | Number | None)
        return sys.getsizeof(leaf) if is_plain else math.inf

    return sum(map(size, _leaves(batch)))


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(item)
    else:
        yield value


def to_model(inputs: list[Any], target: Any, model: nn.Module) -> tuple[list[Any], Any]:
    """Move both to the model's device. Floating inputs take its precision; targets keep theirs."""
    like = next(p for p in model.parameters() if p.is_floating_point() or p.is_complex())
    device, dtype = like.device, like.dtype.to_real()

    def move_input(tensor: Tensor) -> Tensor:
        return tensor.to(device, dtype if tensor.is_floating_point() else None)

    def move_target(tensor: Tensor) -> Tensor:
        unsupported = device.type == "mps" and tensor.dtype == torch.float64
        return tensor.to(device, torch.float32 if unsupported else None)

    return mapped(move_input, inputs), mapped(move_target, target)


def widened(tensor: Tensor) -> Tensor:
    """Return half precision as float32: losses are inexact in it, and numpy has no bfloat16."""
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor


def mapped(change: Callable[[Tensor], Tensor], value: Any) -> Any:
    """Return the same structure, with `change` applied to every tensor in it."""
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, PackedSequence):
        return value.to(change(value.data))  # type: ignore[arg-type]
    if isinstance(value, Mapping):
        return {name: mapped(change, item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return _like(value, [mapped(change, item) for item in value])
    return value


def joined(parts: Sequence[Any], sizes: Sequence[int]) -> Any:
    """Join batches of `sizes` samples into one value of the same structure.

    What cannot be stacked, such as tensors of differing size, becomes a list of the samples'.
    """
    first = parts[0]
    if isinstance(first, Tensor):
        parts = [torch.atleast_1d(part) for part in parts]
        if len({part.shape[1:] for part in parts}) == 1:
            return torch.cat(parts)
    elif isinstance(first, Mapping):
        return {name: joined([part[name] for part in parts], sizes) for name in first}
    elif not isinstance(first, list | tuple):
        return list(parts)
    elif _are_fields(parts, sizes):
        return _like(first, [joined(field, sizes) for field in zip(*parts, strict=True)])
    return [sample for part in parts for sample in part]


def _are_fields(parts: Sequence[Any], sizes: Sequence[int]) -> bool:
    """Whether these are like (times, events), and no lists with an item for each sample."""
    if len({len(part) for part in parts}) > 1:
        return False
    if any(len(part) != size for part, size in zip(parts, sizes, strict=True)):
        return True
    return all(isinstance(item, Tensor) and item.shape[:1] == (sizes[0],) for item in parts[0])


def _like(sequence: Any, items: list[Any]) -> Any:
    if hasattr(sequence, "_fields"):
        return type(sequence)(*items)
    return tuple(items) if isinstance(sequence, tuple) else items
