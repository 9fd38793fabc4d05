"""Numpy arrays as a flat sequence, for loops that do not use torch."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fedga_secure.errors import ConfigError
from fedga_secure.genome.flat import Array, Flat, by_name


class Arrays(Flat):
    """A view of the floating and complex arrays among those given by name."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        floating = {name: array for name, array in arrays.items() if array.dtype.kind in "fc"}
        super().__init__(*by_name(floating), untyped=True)

    def _real(self, tensor: Any) -> Array:
        array: Array = tensor
        is_complex = array.dtype.kind == "c"
        return array[..., None].view(array.real.dtype) if is_complex else array

    def _extremes(self, tensor: Array) -> tuple[float, float]:
        return float(tensor.min()), float(tensor.max())

    def _part(self, tensor: Array, at: slice) -> Array:
        return tensor.reshape(-1)[at] if tensor.flags.c_contiguous else tensor.flat[at]

    def _draft(self, tensor: Array) -> Array:
        if not tensor.flags.writeable:
            raise ConfigError("an array to decrypt into is read-only; pass a copy")
        return np.empty(tensor.size, tensor.dtype)

    def _fill(self, draft: Array, at: slice, values: Array) -> None:
        draft[at] = values

    def _commit(self, tensor: Array, draft: Array) -> None:
        tensor[...] = draft.reshape(tensor.shape)
