"""Keeping held-out batches in memory, since every round scores them at least twice."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor

from fedga_secure.learning import batches

MAX_BYTES = 2 << 30  # for all the sites of one process

log = logging.getLogger("fedga_secure")


class BatchCache:
    """The batches of one whole pass, if they fit in so many bytes."""

    def __init__(self, room: float) -> None:
        self._room = room
        self._kept: list[tuple[int, Any]] = []

    def __bool__(self) -> bool:
        return bool(self._kept)

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        """Yield copies, since a model may change its inputs in place."""
        return ((size, batches.mapped(_copy, batch)) for size, batch in self._kept)

    def filling(self, sized: Iterable[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
        """Yield the same batches, each with its size, and keep them once the last has passed."""
        kept, used = [], 0.0
        for size, batch in sized:
            if self._room:
                used += batches.bytes_of(batch)
                kept.append((size, batches.mapped(_copy, batch)))
                if used > self._room:
                    log.info("Some held-out samples cannot be kept in memory, and are read again.")
                    kept, self._room = [], 0
            yield size, batch
        self._kept = kept


def _copy(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", copy=True)
