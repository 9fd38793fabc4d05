"""A site's update: how far its trained weights lie from the round's first candidate."""

import math
from dataclasses import dataclass

import numpy as np

from fedga_secure.genome.flat import Readable
from fedga_secure.genome.layout import Layout
from fedga_secure.genome.snapshots import Interpolated, chunks


@dataclass
class Update:
    """What training changed: the `trained` weights less the round's `first` candidate."""

    first: Readable
    trained: Readable
    layout: Layout
    error: float
    scale: float = 1.0  # by which it is uploaded, once the bound is known

    def __post_init__(self) -> None:
        parts = (chunks(each, self.layout.weights) for each in (self.trained, self.first))
        changes = map(np.subtract, *parts)
        squares = sum(np.einsum("i,i", each, each, dtype=np.float64) for each in changes)
        # Up to the next 1%, and never finer than encryption's error, which tells about the key.
        # A site that did not move says 0, and so has no part in setting the bound.
        errors = math.floor(math.sqrt(squares) / self.error)
        self.length: float = (
            self.error * 1.01 ** math.ceil(math.log(errors + 1, 1.01)) if errors else 0
        )

    @property
    def uploaded(self) -> Readable:
        """The weights as they enter the sum, after any shortening."""
        if self.scale == 1:
            return self.trained
        return Interpolated(self.first, self.trained, self.scale, self.layout)
