"""Batches from any map-style dataset."""

import math
from collections.abc import Callable, Iterator, Mapping
from itertools import chain, count, islice
from numbers import Number
from typing import Any, Self

import numpy as np
import torch
from torch.utils.data import Subset, TensorDataset, default_collate

from fedga_secure.arrays import Indices
from fedga_secure.errors import DataError
from fedga_secure.learning import splits
from fedga_secure.settings.training import Training

Collate = Callable[[list[Any]], Any]


class Samples:
    """A dataset, or only these `rows` of it, with the function that makes its batches."""

    def __init__(
        self, dataset: Any, collate: Collate | None = None, rows: torch.Tensor | None = None
    ) -> None:
        indexable = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
        if not indexable or isinstance(dataset, str | Mapping):
            raise DataError(
                "expected a dataset with a length and indexing, an IterableDataset or a "
                f"DataLoader, got {type(dataset).__name__}"
            )
        if not len(dataset):
            raise DataError("the dataset is empty")
        rows = torch.arange(len(dataset)) if rows is None else rows
        while type(dataset) is Subset:
            dataset, rows = dataset.dataset, torch.as_tensor(dataset.indices)[rows]
        self._dataset, self._collate, self._rows = dataset, collate, rows
        # Indexing whole tensors is many times faster than collating single rows.
        self._tensors = dataset.tensors if type(dataset) is TensorDataset and not collate else None

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def is_tensors(self) -> bool:
        """Whether a batch is cut straight from tensors, with no user's code involved."""
        return self._tensors is not None

    @property
    def is_in_memory(self) -> bool:
        """Whether reading is known to be cheap. A collate function may well open files."""
        return self.is_tensors or (isinstance(self._dataset, list | tuple) and not self._collate)

    def take(self, at: Indices) -> Any:
        """Return a batch of the samples at these places."""
        return self._batch(self._rows[at])

    def hold_out(self, fraction: float, random: np.random.Generator) -> tuple[Self, Self]:
        """Split into training and held-out samples, by class if the labels are in a tensor."""
        labels = np.zeros(len(self))
        if self._tensors and self._tensors[-1].ndim == 1 and not self._tensors[-1].is_complex():
            labels = self._tensors[-1][self._rows].cpu().double().numpy()
        kept, held = (
            type(self)(self._dataset, self._collate, self._rows[part])
            for part in splits.hold_out(labels, fraction, random)
        )
        return kept, held

    def for_round(self, training: Training) -> Iterator[Any]:
        """Yield one round's batches: whole `epochs` if they are set, or else `local_steps`."""
        if training.epochs:
            return chain.from_iterable(self._epoch(training) for _ in range(training.epochs))
        endless = chain.from_iterable(self._epoch(training) for _ in count())
        return islice(endless, training.local_steps)

    def for_scoring(self, training: Training) -> Iterator[tuple[int, Any]]:
        """Yield even batches, each with its size. Single samples may differ in size."""
        size = training.batch_size
        if size > 1 and (self.is_tensors or isinstance(self._dataset, range)):
            size *= 8  # rows cut from arrays are mostly small, and each call has its overhead
        parts = self._rows.tensor_split(math.ceil(len(self) / size))
        return ((len(rows), self._batch(rows)) for rows in parts)

    def preview(self, training: Training, steps: int) -> Iterator[Any]:
        """Yield at most so many batches like those of a round."""
        return islice(self._epoch(training), steps)

    def survey(self, size: int, most: int) -> Iterator[Any]:
        """Yield batches of all samples; or of `most`, evenly spread, if each has to be stacked."""
        if self._tensors:
            return map(self._batch, self._rows.split(max(size, 1024)))
        return map(self._batch, self._rows[:: math.ceil(len(self) / most)].split(size))

    def _epoch(self, training: Training) -> Iterator[Any]:
        """Yield shuffled batches, but no last batch of one, on which BatchNorm cannot train."""
        size = training.batch_size
        batches = self._rows[torch.randperm(len(self))].split(size)
        smallest = min(size, 2) if training.epochs else size
        if len(batches) > 1 and len(batches[-1]) < smallest:
            batches = batches[:-1]
        return map(self._batch, batches)

    def _batch(self, rows: torch.Tensor) -> Any:
        if self._tensors:
            return [tensor.index_select(0, rows.to(tensor.device)) for tensor in self._tensors]
        return (self._collate or stack)([self._dataset[row] for row in rows.tolist()])


def stack(samples: list[Any]) -> Any:
    """Make a batch of samples, as is done where the user gives no `collate_fn`."""
    try:
        return default_collate([_with_tensors(sample) for sample in samples])
    except (RuntimeError, TypeError, ValueError) as error:
        raise DataError(
            f"the samples cannot be stacked into a batch ({error}); pass collate_fn=, "
            "or set batch_size=1 if they differ in size"
        ) from error


def _with_tensors(sample: Any) -> Any:
    """Torch would collate a list of numbers as so many separate fields, not as one vector."""
    if isinstance(sample, Mapping):
        return {name: _as_tensor(field) for name, field in sample.items()}
    if isinstance(sample, list | tuple):
        return [_as_tensor(field) for field in sample]
    return sample


def _as_tensor(field: Any) -> Any:
    if isinstance(field, Mapping):
        return _with_tensors(field)
    first = field
    while isinstance(first, list) and first:
        first = first[0]
    is_list_of_numbers = isinstance(field, list) and isinstance(first, Number)
    return torch.tensor(field) if is_list_of_numbers else field
