"""Exact sums of arbitrary numbers under the run's encryption.

Each number is cut into small integer digits, which travel as a model's buffer. The server averages
them; multiplying back and rounding removes the scheme's error, so all schemes agree to the bit.
"""

from collections.abc import Sequence

import torch
from torch import nn

from fedga_secure.errors import RangeError

_DIGITS, _BITS = 10, 28


class Carrier(nn.Module):
    digits: torch.Tensor

    def __init__(self, fixed: Sequence[int]) -> None:
        super().__init__()
        if any(number.bit_length() > _DIGITS * _BITS for number in fixed):
            raise RangeError("a column's values are too large to pool (above about 1e20)")
        rows = [
            [(abs(n) >> _BITS * at) % (1 << _BITS) * (-1 if n < 0 else 1) for at in range(_DIGITS)]
            for n in fixed
        ]
        self.register_buffer("digits", torch.tensor(rows, dtype=torch.float64))

    def sums(self, contributors: int) -> tuple[int, ...]:
        """Read a decrypted average as fixed-point sums."""
        rows = (self.digits * contributors).round().long().tolist()
        return tuple(sum(digit << _BITS * at for at, digit in enumerate(row)) for row in rows)
