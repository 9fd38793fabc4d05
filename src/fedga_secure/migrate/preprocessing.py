"""Version 1 of a run's preprocessing: exact means and spreads, for one plain input tensor."""

import json
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Literal, Self

import numpy as np

from fedga_secure.config.data import Schema
from fedga_secure.config.file import Config
from fedga_secure.config.model import Model
from fedga_secure.errors import FormatError
from fedga_secure.records import Record

_ONE = 1 << 120  # in the pooled sums' fixed point
_HIDDEN = (64,)


class Version1(Record):
    version: Literal[1] = 1
    target: str
    columns: Schema
    model: Model
    means: list[float]
    scales: list[float]
    target_mean: float = 0.0
    target_scale: float = 1.0
    class_weights: list[float] | None = None

    @classmethod
    def from_sums(cls, config: Config, schema: Schema, fixed: Sequence[int]) -> Self:
        """A checkpoint's sums: each column's moments, then class counts or the target's moments."""
        numbers = len(schema.numbers + schema.dates)
        split = 3 * (1 if schema.shape[1:] else schema.shape[0] if schema.shape else numbers)
        if len(fixed) != split + (len(schema.classes) or 3):
            raise FormatError("the checkpoint's pooled statistics do not fit the columns")
        sums = [Fraction(number, _ONE) for number in fixed]
        pairs = [_mean_and_scale(*sums[at : at + 3]) for at in range(0, split, 3)]
        model = config.model
        result = cls(
            target=config.data.target or "y",
            columns=schema,
            model=model if "hidden" in model.model_fields_set else model.changed(hidden=_HIDDEN),
            means=[mean for mean, _ in pairs],
            scales=[scale for _, scale in pairs],
        )
        if not schema.classes:
            result.target_mean, result.target_scale = _mean_and_scale(*sums[split:])
            return result
        counts = np.array(sums[split:], np.float64)
        even = counts.sum() / np.count_nonzero(counts)
        policy, lopsided = config.data.class_weights, counts[counts > 0].min() < even / 2
        if policy == "balanced" or (policy == "auto" and lopsided):
            result.class_weights = (even / np.where(counts > 0, counts, even)).tolist()
        return result

    def upgraded(self) -> bytes:
        """As today's file would have it."""
        kept = self.model_dump(mode="json", exclude={"version", "means"})
        scales = [{"mean": m, "spread": s} for m, s in zip(self.means, self.scales, strict=False)]
        return json.dumps(kept | {"plain": True, "scales": scales}).encode()


def _mean_and_scale(count: Fraction, total: Fraction, squares: Fraction) -> tuple[float, float]:
    if not count:
        return 0.0, 1.0
    mean = total / count
    spread = math.sqrt(max(0.0, float(squares / count - mean**2)))
    return float(mean), spread if spread > max(1e-16, 1e-13 * abs(mean)) else 1.0
