"""Data that comes as arrays: npz files and folders of IDX files."""

import gzip
import math
import struct
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedga_secure.config.data import Schema
from fedga_secure.data.people import FEW
from fedga_secure.data.rows import Rows
from fedga_secure.data.target import MAX_NUMERIC_CLASSES
from fedga_secure.errors import DataError

MAX_BYTES = 8 << 30


class Arrays(NamedTuple):
    path: Path
    x: NDArray[Any]
    y: NDArray[Any] | None


def holds_arrays(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() == ".npz"


def read_arrays(path: Path, target: str | None) -> tuple[Arrays, Arrays | None]:
    """The data, and its test set if it comes with one."""
    try:
        parts = _idx_folder(path) if path.is_dir() else _npz(path, target)
    except (OSError, ValueError, EOFError, struct.error, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(f"cannot read {path}: {error}") from None
    for _, x, y in filter(None, parts):
        if x.ndim < 2 or not x.size or x.dtype.kind not in "biuf" or np.isinf(x).any():
            raise DataError(f"{path}: x must hold finite numbers, one row for each sample")
        if y is not None and (
            y.shape != (len(x),) or (y.dtype.kind == "f" and not np.isfinite(y).all())
        ):
            raise DataError(
                f"{path}: y must hold one finite value for each of the {len(x)} samples"
            )
    return parts


def _npz(path: Path, target: str | None) -> tuple[Arrays, Arrays | None]:
    with zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
            raise DataError(f"{path} unpacks to over the limit of {MAX_BYTES >> 30} GB")
    with np.load(path, allow_pickle=False) as file:
        arrays = {name.lower(): file[name] for name in file.files}

    def pair(suffix: str) -> Arrays | None:
        y = arrays.get((target or "y").lower() + suffix, arrays.get("y" + suffix))
        y = y[:, 0] if y is not None and y.shape[1:] == (1,) else y
        return Arrays(path, arrays["x" + suffix], y) if "x" + suffix in arrays else None

    if not (data := pair("") or pair("_train")):
        raise DataError(f"{path} needs arrays named x and y; it has {list(arrays)}")
    return data, pair("_test")


def _idx_folder(path: Path) -> tuple[Arrays, Arrays | None]:
    def pair(*prefixes: str) -> Arrays | None:
        images, labels = (
            sorted(file for prefix in prefixes for file in path.glob(f"*{prefix}-{kind}[-.]idx*"))
            for kind in ("images", "labels")
        )
        return (
            Arrays(path, _idx(images[0])[:, None], _idx(labels[0])) if images and labels else None
        )

    if not (data := pair("train")):
        raise DataError(f"{path} has no train-images-idx3-ubyte and train-labels-idx1-ubyte files")
    return data, pair("t10k", "test")


def _idx(path: Path) -> NDArray[np.uint8]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        zero, kind, dimensions = struct.unpack(">HBB", file.read(4))
        shape = struct.unpack(f">{dimensions}I", file.read(4 * dimensions))
        if zero or kind != 8 or not shape or math.prod(shape) > MAX_BYTES:
            raise DataError(f"{path} is not an IDX file of up to {MAX_BYTES >> 30} GB of bytes")
        return np.frombuffer(file.read(math.prod(shape)), np.uint8).reshape(shape)


def _labels(arrays: Arrays) -> NDArray[Any]:
    if arrays.y is None:
        raise DataError(f"{arrays.path} has no array y to learn")
    whole = arrays.y.dtype.kind == "f" and (arrays.y % 1 == 0).all()
    return arrays.y.astype(np.int64) if whole else arrays.y


def complete(schema: Schema, parts: Sequence[Arrays]) -> Schema:
    values, counts = np.unique(np.concatenate(list(map(_labels, parts))), return_counts=True)
    stored_as_float = any(part.y is not None and part.y.dtype.kind == "f" for part in parts)
    many = len(values) > MAX_NUMERIC_CLASSES and (stored_as_float or parts[0].x.ndim == 2)
    quantity = values.dtype.kind == "f" or (many and values.dtype.kind in "iu")
    task = schema.task or ("regression" if quantity and not schema.classes else "classification")
    if values.dtype.kind in "SU":  # a rare text may be one person's
        values = values[counts >= FEW]
    classes = schema.classes or (tuple(map(str, values)) if task == "classification" else ())
    if task == "classification" and not classes:
        raise DataError(
            f"{parts[0].path}: no label has {FEW} samples; list the classes in [columns]"
        )
    return schema.changed(task=task, classes=classes, shape=schema.shape or parts[0].x.shape[1:])


def check_shape(arrays: Arrays, schema: Schema) -> NDArray[Any]:
    if arrays.x.shape[1:] != schema.shape:
        raise DataError(
            f"{arrays.path}: samples have shape {arrays.x.shape[1:]}, not {schema.shape}"
        )
    return arrays.x


def unlabelled(arrays: Arrays, schema: Schema) -> Rows:
    x = check_shape(arrays, schema)
    return Rows(x, np.zeros((len(x), 0), np.int32), np.zeros(len(x)))


def as_rows(arrays: Arrays, schema: Schema) -> Rows:
    rows, y = unlabelled(arrays, schema), _labels(arrays)
    if not schema.classes:
        return replace(rows, y=y.astype(np.float64))
    values, inverse = np.unique(y, return_inverse=True)
    place = {name: at for at, name in enumerate(schema.classes)}
    codes = np.array([place.get(str(value), -1) for value in values])[inverse]
    if np.mean(codes < 0) > 0.5:
        raise DataError(
            f"{arrays.path}: label {str(y[codes.argmin()])!r} is not one of {schema.classes!r:.200}"
        )
    rows = replace(rows, y=codes)
    return rows if codes.min() >= 0 else rows.take(np.flatnonzero(codes >= 0))


def left_out(arrays: Arrays, rows: Rows) -> list[str]:
    count = len(arrays.x) - len(rows)
    return [f"{arrays.path}: {count} samples of unlisted classes are left out."] if count else []
