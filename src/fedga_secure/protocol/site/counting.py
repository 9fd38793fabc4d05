"""A learner's tally as something to upload."""

from dataclasses import dataclass

import numpy as np

from fedga_secure.analyses.tallies import Tally
from fedga_secure.errors import RangeError
from fedga_secure.genome.flat import Array
from fedga_secure.protocol.pedigree import Purpose, TallyShape
from fedga_secure.protocol.site.uploading import Contribution


@dataclass(frozen=True)
class _Numbers:
    numbers: Array

    def read(self, start: int, stop: int) -> Array:
        return self.numbers[start:stop]


def contribution(
    purpose: Purpose, stage: int, tally: Tally, about: str | None
) -> tuple[Contribution, TallyShape]:
    numbers = [int(number) for number in tally.numbers]
    if max(map(abs, numbers)).bit_length() > tally.bits:
        raise RangeError("a column's values are too large to pool")
    shape = TallyShape(len(numbers), tally.bits)
    return Contribution(purpose, stage, _Numbers(np.array(numbers, object)), shape, about), shape
