"""From arrays to rows under a schema."""

from dataclasses import replace

import numpy as np

from fedga_secure.config.data import Schema
from fedga_secure.data.arrays import Arrays
from fedga_secure.data.rows import Rows
from fedga_secure.errors import DataError


def unlabelled(arrays: Arrays, schema: Schema) -> Rows:
    """Return all samples, if they have the schema's shape. Their targets are zero."""
    x = arrays.x
    if x.shape[1:] != schema.shape:
        raise DataError(f"{arrays.path}: samples have shape {x.shape[1:]}, not {schema.shape}")
    return Rows(x, np.zeros((len(x), 0), np.int32), np.zeros(len(x)))


def labelled(arrays: Arrays, schema: Schema) -> tuple[Rows, list[str]]:
    """Return the samples with their targets, and a note if some are of unlisted classes."""
    rows, labels = unlabelled(arrays, schema), arrays.labels()
    if not schema.classes:
        return replace(rows, y=labels.astype(np.float64)), []
    values, inverse = np.unique(labels, return_inverse=True)
    numbers = {name: number for number, name in enumerate(schema.classes)}
    y = np.array([numbers.get(str(value), -1) for value in values])[inverse]
    unlisted = np.count_nonzero(y < 0)
    if unlisted > len(y) / 2:
        label = str(labels[y.argmin()])
        raise DataError(f"{arrays.path}: label {label!r} is not one of {schema.classes!r:.200}")
    rows = replace(rows, y=y)
    if not unlisted:
        return rows, []
    note = f"{arrays.path}: {unlisted} samples of unlisted classes are left out."
    return rows.take(np.flatnonzero(y >= 0)), [note]
