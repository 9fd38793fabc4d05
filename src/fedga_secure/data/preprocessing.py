"""Scaling by statistics that are summed over all sites, and stored beside the model."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray

from fedga_secure.config.data import Schema
from fedga_secure.config.file import Config
from fedga_secure.config.model import Model
from fedga_secure.data.rows import Rows
from fedga_secure.records import Record

FILE = "preprocessing.json"
CLIP = 10.0  # standard deviations; one wild cell must not derail training


def input_shape(schema: Schema) -> tuple[int, ...]:
    categories = sum(map(len, schema.categories.values()))
    return schema.shape or (len(schema.numbers) + len(schema.dates) + categories,)


def _scaled_columns(schema: Schema, x: NDArray[Any]) -> NDArray[Any]:
    """A view of what gets scaled. An image's pixels share one scale."""
    if x.ndim > 2:
        return x.reshape(-1, 1)
    return x if schema.shape else x[:, : len(schema.numbers) + len(schema.dates)]


def _moments(values: NDArray[Any]) -> list[Fraction]:
    """Count, sum and sum of squares, as fractions so that a large mean cannot drown the spread."""
    sums = [Fraction(0)] * 3
    for start in range(0, len(values), 1 << 20):
        part = values[start : start + (1 << 20)].astype(np.float64)
        if count := len(part := part[~np.isnan(part)]):
            mean, variance = Fraction(part.mean()), Fraction(min(part.var(), 1e300))
            sums = [sums[0] + count, sums[1] + count * mean, sums[2] + count * (variance + mean**2)]
    return sums


def _mean_and_scale(count: Fraction, total: Fraction, squares: Fraction) -> tuple[float, float]:
    if not count:
        return 0.0, 1.0
    mean = total / count
    spread = math.sqrt(max(0.0, float(squares / count - mean**2)))
    return float(mean), spread if spread > max(1e-16, 1e-13 * abs(mean)) else 1.0


def tally(schema: Schema, rows: Rows) -> list[Fraction]:
    """A site's contribution: moments of each column, then class counts or the target's moments."""
    sums = [each for column in _scaled_columns(schema, rows.x).T for each in _moments(column)]
    if schema.classes:
        return [*sums, *map(Fraction, np.bincount(rows.y, minlength=len(schema.classes)).tolist())]
    return sums + _moments(rows.y)


class Preprocessing(Record):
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
    def from_sums(cls, config: Config, schema: Schema, sums: Sequence[Fraction]) -> Self:
        split = len(sums) - (len(schema.classes) or 3)
        pairs = [_mean_and_scale(*sums[at : at + 3]) for at in range(0, split, 3)]
        result = cls(
            target=config.data.target or "y",
            columns=schema,
            model=config.model,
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

    def inputs(self, x: NDArray[Any]) -> torch.Tensor:
        """A missing number becomes the mean."""
        x = x.astype(np.result_type(x.dtype, np.float32), order="C")
        columns = _scaled_columns(self.columns, x)
        columns -= self.means
        columns /= self.scales
        return torch.from_numpy(x).nan_to_num_().clamp_(-CLIP, CLIP).float()

    def targets(self, y: NDArray[Any]) -> torch.Tensor:
        if self.columns.classes:
            return torch.from_numpy(y)
        return torch.from_numpy((y - self.target_mean) / self.target_scale).float()

    @torch.no_grad()
    def predict(self, model: torch.nn.Module, x: NDArray[Any]) -> NDArray[np.float64]:
        """Class probabilities, or quantities in the target's own unit."""
        model.eval()
        like = next(model.parameters())
        batches = self.inputs(x).split(1024)
        outputs = torch.cat([model(batch.to(like)).cpu() for batch in batches]).double()
        if not self.columns.classes:
            return (outputs.flatten() * self.target_scale + self.target_mean).numpy()
        if outputs.numel() == len(x):  # a user's binary model with a single logit
            outputs = torch.nn.functional.pad(outputs.reshape(-1, 1), (1, 0))
        return outputs.softmax(1).numpy()
