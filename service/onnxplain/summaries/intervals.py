"""95% intervals."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxplain.contract.summaries import Interval

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]

Z_95 = 1.959964
# With fewer, the spread itself is too uncertain for an interval to mean much.
MIN_DRAWS = 5


def mean_interval(values: Floats, clusters: Ints | None = None) -> Interval:
    """Return Student's interval for a mean. Values in one cluster may depend on each other."""
    deviations = values - values.mean()
    if clusters is not None:
        deviations = np.bincount(clusters, deviations)[np.bincount(clusters) > 0]
    draws = len(deviations)
    if draws < MIN_DRAWS:
        return None
    half_width = _student(draws - 1) * np.sqrt(deviations @ deviations * draws / (draws - 1)) / len(values)
    return float(values.mean() - half_width), float(values.mean() + half_width)


def share_interval(count: float, rows: float, z: float = Z_95) -> Interval:
    """Return Wilson's interval, which holds up at shares near 0 and 1."""
    if not rows:
        return None
    middle = count + z**2 / 2
    half_width = z * float(np.sqrt(count * (rows - count) / rows + z**2 / 4))
    # At none and at all, an end is exactly 0 or 1, which rounding would miss.
    low = (middle - half_width) / (rows + z**2) if count else 0.0
    high = (middle + half_width) / (rows + z**2) if count < rows else 1.0
    return low, high


def _student(freedom: int) -> float:
    """The 97.5% point of Student's t, by its expansion in 1 / freedom: within 0.2% from 4 degrees on."""
    terms = (Z_95, (Z_95**3 + Z_95) / 4, (5 * Z_95**5 + 16 * Z_95**3 + 3 * Z_95) / 96)
    last = (3 * Z_95**7 + 19 * Z_95**5 + 17 * Z_95**3 - 15 * Z_95) / 384
    return float(sum(term / freedom**power for power, term in enumerate((*terms, last))))
