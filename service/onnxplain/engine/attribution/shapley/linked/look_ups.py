"""A calibrator's table applied to very many values, about ten times as fast as by `np.searchsorted`."""

import numpy as np
from numpy.typing import NDArray

from onnxplain.engine.arrays import Floats
from onnxplain.engine.jit import inline_kernel, kernel
from onnxplain.engine.model.form.operators import Polyline, Staircase
from onnxplain.engine.trees.mixtures import Singles

_BUCKETS = 2_048


def look_up(table: Staircase | Polyline, values: Singles) -> Singles:
    flat = np.ascontiguousarray(values, np.float32).ravel()
    if isinstance(table, Staircase):
        return table.levels.astype(np.float32).take(_count_edges_below(table.edges, flat)).reshape(values.shape)
    return _interpolate(table.knots, table.levels, flat).reshape(values.shape)


@kernel
def _interpolate(knots: Floats, levels: Floats, values: Singles) -> Singles:
    slopes = (levels[1:] - levels[:-1]) / (knots[1:] - knots[:-1])
    least = knots[0]
    greatest = knots[-1]
    results = np.empty_like(values)
    for index, piece in enumerate(_count_edges_below(knots[1:-1], values)):
        results[index] = levels[piece] + slopes[piece] * (min(max(values[index], least), greatest) - knots[piece])
    return results


@kernel
def _count_edges_below(edges: Floats, values: Singles) -> NDArray[np.uint32]:
    """Most of many even buckets hold no edge, so most values need no search. `_bucket` never falls as a value rises."""
    counts = np.zeros(len(values), np.uint32)
    if len(edges) == 0:
        return counts
    origin = edges[0]
    scale = _BUCKETS / (edges[-1] - origin) if edges[-1] > origin else 1.0
    before = np.zeros(_BUCKETS + 2, np.uint32)  # by bucket: the edges in earlier ones
    for edge in edges:
        before[_bucket(edge, origin, scale) + 1] += 1
    for bucket in range(_BUCKETS + 1):
        before[bucket + 1] += before[bucket]
    for index in range(len(values)):
        counts[index] = _bucket(values[index], origin, scale)
    for index in range(len(values)):
        low = before[counts[index]]
        high = before[counts[index] + np.uint32(1)]
        while low < high:
            middle = np.uint32((low + high) >> 1)
            is_below = edges[middle] < values[index]
            low = np.uint32(middle + 1) if is_below else low
            high = high if is_below else middle
        counts[index] = low
    return counts


@inline_kernel
def _bucket(value: float, origin: float, scale: float) -> np.int32:
    """The first bucket is for what lies before the origin, and for NaN."""
    place = (value - origin) * scale + 1
    return np.int32(min(place if place > 0 else 0.0, _BUCKETS))
