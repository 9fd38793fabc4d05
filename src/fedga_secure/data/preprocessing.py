"""From rows to a model's inputs, and from its outputs to predictions. Stored beside the model."""

import hashlib
import math
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, model_validator
from torch import Tensor, nn

from fedga_secure.arrays import Floats, Indices
from fedga_secure.config.data import Schema
from fedga_secure.config.file import Config
from fedga_secure.config.model import Model
from fedga_secure.data.census import Totals
from fedga_secure.data.rows import Rows
from fedga_secure.data.scales import Scale
from fedga_secure.data.target import with_positive
from fedga_secure.learning import batches, models, modes, survival
from fedga_secure.learning.generators import seeded
from fedga_secure.learning.table_model import MISSING, TableModel
from fedga_secure.records import Record

FILE = "preprocessing.json"
# In standard deviations. The built-in model also has a value's rank to go by.
_CLIP, _PLAIN_CLIP = 6.0, 10.0
_CELLS_AT_ONCE = 1 << 16


class Design(Record):
    """What the model looks like. The config and the columns settle it before any pooling."""

    columns: Schema
    model: Model
    plain: bool  # takes one tensor of floats: a user's model, images, or a version 1 network

    @classmethod
    def of(cls, columns: Schema, model: Model) -> Self:
        return cls(columns=columns, model=model, plain=bool(model.factory or columns.shape[1:]))

    def build(self, folder: Path, seed: int = 0) -> nn.Module:
        columns, outputs = self.columns, len(self.columns.classes) or 1
        if self.plain:
            shape = columns.shape or (self._numbers + sum(self._indicators),)
            return models.build(self.model, folder, seed, shape, outputs)
        with seeded(seed, []):
            return TableModel(self._numbers, [*columns.codes.values()], self.model.hidden, outputs)

    @property
    def _numbers(self) -> int:
        columns = self.columns
        return math.prod(columns.shape) if columns.shape else len(columns.numbers + columns.dates)

    @cached_property
    def _indicators(self) -> list[int]:
        """A plain input has a 0 or 1 for each listed category, and each hashed column's bucket."""
        columns = self.columns
        return [
            count - 1 if name in columns.hashed else len(columns.categories[name])
            for name, count in columns.codes.items()
        ]


class Preprocessing(Design):
    version: Literal[2] = 2
    target: str
    event: str | None = None
    rows: int | None = Field(None, ge=1)  # over all sites; unknown for version 1
    scales: list[Scale]  # of the numbers and dates; an image's pixels share one
    target_mean: float = 0.0
    target_scale: float = 1.0
    class_weights: list[float] | None = None
    threshold: float = Field(0.5, ge=0, le=1)  # of two classes: the positive one from here up

    @model_validator(mode="after")
    def _one_scale_for_each_number(self) -> Self:
        if len(self.scales) != (1 if self.columns.shape[1:] else self._numbers):
            raise ValueError("the scales do not match the columns")
        return self

    @classmethod
    def from_totals(cls, config: Config, design: Design, totals: Totals) -> Self:
        counts, weights = np.array(totals.class_counts), None
        if len(counts):
            even = counts.sum() / np.count_nonzero(counts)
            weights = (even / np.where(counts > 0, counts, even)).tolist()
        return cls(
            columns=design.columns,
            model=design.model,
            plain=design.plain,
            target=config.data.target or "y",
            event=config.data.event,
            rows=totals.rows,
            scales=totals.scales,
            target_mean=totals.target.mean,
            target_scale=totals.target.unit,
            class_weights=weights,
            threshold=config.model.threshold or 0.5,
        )

    @property
    def positive(self) -> str | None:
        return with_positive(self.columns, None).positive

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:32]

    def at_threshold(self, threshold: float | None) -> Self:
        """Return a copy that decides by this threshold, or by the present one if it is None."""
        return self if threshold is None else self.model_copy(update={"threshold": threshold})

    def coded(self, rows: Rows) -> Rows:
        """Return the rows with the codes that the model takes. Doing it twice changes nothing."""
        return rows

    def unknown(self, rows: Rows) -> NDArray[np.bool_]:
        """Mark, for each row and category, the values that the model has no weight for."""
        columns = self.columns
        last = [
            count if name in columns.hashed else len(columns.categories[name])
            for name, count in columns.codes.items()
        ]
        return np.asarray(rows.codes > np.array(last, int))

    def inputs(self, rows: Rows, at: Indices | slice = slice(None)) -> list[Tensor]:
        """The model's arguments for one batch of the rows."""
        numbers, codes = rows.numbers[at], torch.from_numpy(rows.codes[at]).long()
        means, units, lows, highs = np.reshape(self._figures, (-1, 4)).T
        known = (lows <= numbers) & (numbers <= highs)
        scaled = numbers.astype(np.result_type(numbers.dtype, np.float32), order="C")
        scaled -= means
        scaled /= units
        clip = _PLAIN_CLIP if self.plain else _CLIP
        values = torch.from_numpy(np.where(known, scaled, 0).clip(-clip, clip)).float()
        if self.plain:
            hot = [codes[:, [k]] == torch.arange(1, n + 1) for k, n in enumerate(self._indicators)]
            return [torch.cat([values, *hot], 1)]
        ranks = np.empty(numbers.shape, np.float32)
        for column, scale in enumerate(self.scales):
            ranks[:, column] = scale.ranks(numbers[:, column])
        ranks[~known] = MISSING
        return [values, torch.from_numpy(ranks), codes]

    def targets(self, rows: Rows) -> Tensor:
        if rows.events is not None:
            return survival.targets(rows.y, rows.events)
        if self.columns.classes:
            return torch.from_numpy(rows.y)
        return torch.from_numpy((rows.y - self.target_mean) / self.target_scale).float()

    @torch.no_grad()
    def predict(self, model: nn.Module, rows: Rows) -> Floats:
        """Class probabilities, quantities in the target's own unit, or log-risks."""
        size = min(1024, max(64, _CELLS_AT_ONCE // (self._numbers + 1)))
        parts = []
        with modes.evaluating(model):
            for start in range(0, len(rows), size):
                inputs = self.inputs(rows, slice(start, start + size))
                parts.append(model(*batches.to_model(inputs, None, model)[0]).cpu())
        outputs = torch.cat(parts).double()
        if not self.columns.classes:
            return (outputs.flatten() * self.target_scale + self.target_mean).numpy()
        if outputs.numel() == len(rows):  # a user's binary model with a single logit
            outputs = nn.functional.pad(outputs.reshape(-1, 1), (1, 0))
        return outputs.softmax(1).numpy()

    def decide(self, probabilities: Floats) -> Indices:
        """Each row's class number: of two classes by the threshold, or else the likeliest."""
        if self.positive is None:
            return np.asarray(probabilities.argmax(1))
        code = self.columns.classes.index(self.positive)
        return np.where(probabilities[:, code] >= self.threshold, code, 1 - code)

    def far_outside(self, rows: Rows) -> NDArray[np.bool_]:
        """Rows by numbers and dates: where a value is far outside what training saw."""
        if self.columns.shape:
            return np.zeros((len(rows), 0), bool)
        far = [scale.is_far(each) for scale, each in zip(self.scales, rows.numbers.T, strict=True)]
        return np.array(far, bool).reshape(len(far), len(rows)).T

    @cached_property
    def _figures(self) -> list[tuple[float, ...]]:
        return [(scale.mean, scale.unit, *scale.tame) for scale in self.scales]
