"""Names for the kinds of numpy array that the packages pass to each other."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Indices = NDArray[np.intp]
Flags = NDArray[np.bool_]
Labels = NDArray[Any]  # of any kind that can be compared: classes, sites, people's identifiers
