"""Reading data that comes as arrays: npz files and folders of IDX files."""

import gzip
import math
import struct
import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedga_secure.data.readers import limits
from fedga_secure.errors import DataError

MAX_BYTES = 8 << 30
_UNSIGNED_BYTE = 8  # IDX's code for that type


class Arrays(NamedTuple):
    """Samples `x`, one along each step of the first axis, and their labels `y` if there are any."""

    path: Path
    x: NDArray[Any]
    y: NDArray[Any] | None

    def labels(self) -> NDArray[Any]:
        """Return `y`, as integers if all its values are whole. Refuse arrays that lack it."""
        if self.y is None:
            raise DataError(f"{self.path} has no array y to learn")
        are_whole = self.y.dtype.kind == "f" and (self.y % 1 == 0).all()
        return self.y.astype(np.int64) if are_whole else self.y


def holds_arrays(path: Path) -> bool:
    """Tell whether a path is an npz file or a folder of IDX files, rather than a table."""
    return any(path.glob("*[-.]idx*")) if path.is_dir() else path.suffix.lower() == ".npz"


def read_arrays(path: Path, target: str | None) -> tuple[Arrays, Arrays | None]:
    """Read an npz file or an IDX folder. Return its data, and its test set if it has one.

    In an npz file, the labels are the array named `target`, or else `y`.
    """
    try:
        data, test = _idx_folder(path) if path.is_dir() else _npz(path, target)
    except (OSError, ValueError, EOFError, struct.error, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(f"cannot read {path}: {error}") from None
    except (MemoryError, OverflowError):
        raise DataError(f"{path} declares more than fits into this machine's memory") from None
    _check(data)
    if test:
        _check(test)
    return data, test


def _check(arrays: Arrays) -> None:
    path, x, y = arrays
    if x.ndim < 2 or not x.size or x.dtype.kind not in "biuf" or np.isinf(x).any():
        raise DataError(f"{path}: x must hold finite numbers, one row for each sample")
    if y is None:
        return
    if y.shape != (len(x),) or (y.dtype.kind == "f" and not np.isfinite(y).all()):
        raise DataError(f"{path}: y must hold one finite value for each of the {len(x)} samples")


def _npz(path: Path, target: str | None) -> tuple[Arrays, Arrays | None]:
    limits.check_archive(path, MAX_BYTES)
    with np.load(path, allow_pickle=False) as file:
        arrays = {name.lower(): np.asarray(file[name]) for name in file.files}

    def pair(suffix: str) -> Arrays | None:
        if "x" + suffix not in arrays:
            return None
        y = arrays.get((target or "y").lower() + suffix, arrays.get("y" + suffix))
        if y is not None and y.shape[1:] == (1,):
            y = y[:, 0]
        return Arrays(path, arrays["x" + suffix], y)

    data = pair("") or pair("_train")
    if not data:
        raise DataError(f"{path} needs arrays named x and y; it has {list(arrays)}")
    return data, pair("_test")


def _idx_folder(path: Path) -> tuple[Arrays, Arrays | None]:
    def pair(prefix: str) -> Arrays | None:
        images = sorted(path.glob(f"*{prefix}-images[-.]idx*"))
        labels = sorted(path.glob(f"*{prefix}-labels[-.]idx*"))
        if not (images and labels):
            return None
        return Arrays(path, _idx(images[0])[:, None], _idx(labels[0]))

    data = pair("train")
    if not data:
        raise DataError(f"{path} has no train-images-idx3-ubyte and train-labels-idx1-ubyte files")
    return data, pair("t10k") or pair("test")


def _idx(path: Path) -> NDArray[np.uint8]:
    opener: Any = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rb") as file:
        zero, kind, dimensions = struct.unpack(">HBB", file.read(4))
        shape = struct.unpack(f">{dimensions}I", file.read(4 * dimensions))
        if zero or kind != _UNSIGNED_BYTE or not shape:
            raise DataError(f"{path} is not an IDX file of bytes")
        limits.check_bytes(path, math.prod(shape), MAX_BYTES)
        return np.frombuffer(file.read(math.prod(shape)), np.uint8).reshape(shape)
