"""Names for the arrays that the engine passes around."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
# (records, features). A category is its code, or its index in the feature's categories; NaN is a missing value.
Rows = Floats
# Rows in, one output for each out.
Predict = Callable[[Rows], Floats]
# (rows, columns): what the graph's preprocessing makes of rows, in the graph's own precision.
Columns = NDArray[Any]
