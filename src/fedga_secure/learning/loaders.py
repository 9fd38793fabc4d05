"""A user's `DataLoader` or `IterableDataset` as a site's data."""

import logging
import math
from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, count, islice
from typing import Any, Self, cast

import numpy as np
import torch
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
)

from fedga_secure.errors import DataError
from fedga_secure.learning import batches, splits
from fedga_secure.learning.generators import seeded
from fedga_secure.learning.samples import Collate, Samples, stack
from fedga_secure.settings.training import Training

MAX_COUNTED = 100_000  # samples of a stream without a length, which may be endless

log = logging.getLogger("fedga_secure")


def batched(data: Any, collate: Collate | None, training: Training) -> "Samples | Loader | Stream":
    """Return a dataset or a loader in the form that a `Trainer` takes."""
    if isinstance(data, IterableDataset):
        return Stream(DataLoader(data, training.batch_size, collate_fn=collate or stack))
    if not isinstance(data, DataLoader):
        return Samples(data, collate)
    return Loader(data) if _goes_by_index(data) else Stream(data)


def for_privacy(data: Any, collate: Collate | None) -> Samples:
    """Return the samples from which DP-SGD draws, or raise DataError if it cannot draw them."""
    is_loader = isinstance(data, DataLoader)
    if isinstance(data, IterableDataset) or (is_loader and not _goes_by_index(data)):
        raise DataError(
            "privacy must draw each sample by itself and at random, which a stream does not "
            "allow; give a dataset with a length and indexing"
        )
    if not is_loader:
        return Samples(data, collate)
    is_plain = type(data.sampler) in (SequentialSampler, RandomSampler)
    if not (is_plain and _batches_evenly(data) and len(data.sampler) == len(data.dataset)):
        raise DataError(
            "privacy must give every sample the same chance in every step, so it cannot follow "
            "the loader's sampler; give the dataset itself, or a Subset of it"
        )
    return Samples(data.dataset, data.collate_fn)


@dataclass(frozen=True)
class Loader:
    """A `DataLoader` over an indexed dataset, without the rows that are `left_out`.

    The sampler is asked first, and then only those batches are read that will be used.
    """

    loader: DataLoader[Any]
    left_out: frozenset[Any] = frozenset()
    fixed: list[list[Any]] | None = None  # batches of rows, in place of the sampler's

    def __post_init__(self) -> None:
        if not self._usual_pass:
            raise DataError("the loader gives no batch; with drop_last it needs a whole one")

    def __len__(self) -> int:
        draws = sum(map(len, self._usual_pass))
        dataset = self.loader.dataset
        return (
            min(draws, len(dataset) - len(self.left_out)) if isinstance(dataset, Sized) else draws
        )

    def hold_out(self, fraction: float, random: np.random.Generator) -> tuple[Self, Self]:
        """Split into training and held-out samples, both of rows that the sampler gives."""
        rows = list(dict.fromkeys(chain.from_iterable(self._usual_pass)))
        held = [rows[at] for at in splits.hold_out(np.zeros(len(rows)), fraction, random)[1]]
        size = max(map(len, self._usual_pass))
        in_batches = list(BatchSampler(held, size, drop_last=False))
        return replace(self, left_out=frozenset(held)), replace(self, fixed=in_batches)

    def for_round(self, training: Training) -> Iterator[Any]:
        """Yield one round's batches: whole `epochs` if they are set, or else `local_steps`."""
        passes = (self._training_pass() for _ in count())
        if training.epochs:
            return self._read(chain.from_iterable(islice(passes, training.epochs)))
        # Anywhere in the pass, or a loader that does not shuffle would only ever show its start.
        start = int(torch.randint(len(self._usual_pass), ()))
        return self._read(islice(chain.from_iterable(passes), start, start + training.local_steps))

    def for_scoring(self, training: Training) -> Iterator[tuple[int, Any]]:
        """Yield the same batches at every call, each with its size."""
        return zip(map(len, self._usual_pass), self._read(self._usual_pass), strict=True)

    def preview(self, training: Training, steps: int) -> Iterator[Any]:
        """Yield at most so many batches like those of a round."""
        return self._read(self._training_pass()[:steps])

    @cached_property
    def _usual_pass(self) -> list[list[Any]]:
        with seeded(0):
            return self.fixed or self._pass()

    def _training_pass(self) -> list[list[Any]]:
        """Holding out may leave a batch of one, on which BatchNorm cannot train."""
        rows = self._pass() or self._usual_pass
        return ([each for each in rows if len(each) > 1] or rows) if self.left_out else rows

    def _pass(self) -> list[list[Any]]:
        """The rows of each batch. Nothing is read."""
        sampler: Any = self.loader.batch_sampler
        _shuffle_anew(self.loader)
        if _batches_evenly(self.loader):
            kept = self._kept(sampler.sampler)
            return list(BatchSampler(kept, sampler.batch_size, sampler.drop_last))
        return [kept for rows in _one_pass(sampler) if (kept := self._kept(rows))]

    def _kept(self, rows: Iterable[Any]) -> list[Any]:
        plain = (row.item() if torch.is_tensor(row) else row for row in _one_pass(rows))
        return [row for row in plain if row not in self.left_out]

    def _read(self, rows: Iterable[list[Any]]) -> Iterator[Any]:
        """Workers start once for all these batches, with seeds from torch's own generator."""
        given = self.loader
        return iter(
            DataLoader(
                given.dataset,
                batch_sampler=list(rows),
                collate_fn=given.collate_fn,
                num_workers=given.num_workers,
                worker_init_fn=given.worker_init_fn,
                multiprocessing_context=given.multiprocessing_context,
                prefetch_factor=given.prefetch_factor,
                pin_memory=given.pin_memory,
                timeout=given.timeout,
            )
        )


class Stream:
    """A `DataLoader` whose batches can only be taken as they come."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._loader = loader
        self._endless = chain.from_iterable(self._training_pass() for _ in count())
        is_iterable = isinstance(loader.dataset, IterableDataset)
        source = loader.dataset if is_iterable else loader.sampler
        has_length = loader.batch_size and isinstance(source, Sized)
        self._length = len(cast(Sized, source)) if has_length else self._count()
        self._most = self._length if is_iterable else math.inf  # samples, as it may be endless

    def __len__(self) -> int:
        return self._length

    def hold_out(self, fraction: float, random: np.random.Generator) -> tuple[Self, Self]:
        """Raise DataError, since a sample cannot be known again when it next comes by."""
        raise DataError(
            "a stream has no rows that could be held out for scoring; pass validation=, with "
            "other samples than it trains on"
        )

    def for_round(self, training: Training) -> Iterator[Any]:
        """Yield whole `epochs`, or else the `local_steps` batches after the last round's."""
        if training.epochs:
            return chain.from_iterable(self._training_pass() for _ in range(training.epochs))
        return islice(self._endless, training.local_steps)

    def for_scoring(self, training: Training) -> Iterator[tuple[int, Any]]:
        """Yield the batches of one pass, each with its size."""
        return self._pass(self._most)

    def preview(self, training: Training, steps: int) -> Iterator[Any]:
        """Yield at most so many batches like those of a round."""
        return islice(self._training_pass(), steps)

    def _training_pass(self) -> Iterator[Any]:
        """Without a later batch of one, on which BatchNorm cannot train."""
        smallest = min(self._loader.batch_size or 1, 2)
        sized = enumerate(self._pass(self._most))
        return (batch for at, (size, batch) in sized if size >= smallest or not at)

    def _count(self) -> int:
        log.info("Counting the samples of a stream. Give its dataset a __len__ to spare that.")
        with seeded(0):
            length = sum(size for size, _ in self._pass(MAX_COUNTED + 1))
        if length > MAX_COUNTED:
            raise DataError(
                f"the stream has no length, and did not end within {MAX_COUNTED:,} samples; "
                "give its dataset a __len__, which is the number of samples in an epoch"
            )
        return length

    def _pass(self, most: float) -> Iterator[tuple[int, Any]]:
        _shuffle_anew(self._loader)
        seen = 0
        for batch in self._loader:
            size = batches.size_of(batch)
            yield size, batch
            seen += size
            if seen >= most:
                return
        if not seen:
            raise DataError("the stream is empty; its __iter__ must start afresh at every call")


def _goes_by_index(loader: DataLoader[Any]) -> bool:
    """Whether a batch is just the collated samples of some rows, as in torch's own loader."""
    is_usual = type(loader).__iter__ is DataLoader.__iter__ and loader.batch_sampler is not None
    return is_usual and not isinstance(loader.dataset, IterableDataset)


def _batches_evenly(loader: DataLoader[Any]) -> bool:
    """Whether it was made with `batch_size`, and not with a `batch_sampler` of the user's."""
    return loader.batch_size is not None


def _one_pass(sampler: Iterable[Any]) -> Iterable[Any]:
    """An endless sampler says by its length how long an epoch is."""
    if not isinstance(sampler, Sized):
        raise DataError("the loader's sampler needs a __len__, which says how long an epoch is")
    return islice(sampler, len(sampler))


def _shuffle_anew(loader: DataLoader[Any]) -> None:
    """Make the next pass's order follow from torch's generator, which is seeded for each round."""
    inner = getattr(loader.batch_sampler, "sampler", None)
    parts: list[Any] = [loader.dataset, loader.sampler, loader.batch_sampler, inner]
    for part in parts:
        seed = int(torch.randint(2**31 - 1, ()))
        if isinstance(generator := getattr(part, "generator", None), torch.Generator):
            generator.manual_seed(seed)
        if hasattr(part, "set_epoch"):
            part.set_epoch(seed % 2**20)
