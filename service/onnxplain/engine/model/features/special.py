"""Special values: numbers that are codes, such as -999 for "no credit file", and not quantities."""

import math
from dataclasses import replace

import numpy as np

from onnxplain.contract.spec import FeatureSpec, Spec
from onnxplain.engine.arrays import Floats, Ints, Rows
from onnxplain.engine.model.features.features import Features

# Codes come a few together at most, as in 96 and 98, or -9, -8 and -7.
_MAX_TOGETHER = 4
_MIN_REPEATS = 3
_MIN_SHARE = 0.002
# Any repeated number is far when the gap before it is this many times the span of this many other values or more.
_FAR_SPANS = 3
_MIN_OTHERS = 5
# A number such as 99 or -999 is far when the gap before it is this share of its size.
_FAR_SHARE_OF_NINES = 0.3
# A feature that stops short of this may well be a scale such as -1, 0, 1.
_MIN_TOP_OF_COUNT = 3


def with_suspected_values(features: Features, spec: Spec, background: Rows | None) -> Features:
    """Mark the numbers in the background that look like codes, though the spec does not say so."""
    if background is None:
        return features
    marked = []
    for feature, column in zip(features, background.T, strict=True):
        given = spec.features.get(feature.name, FeatureSpec())
        found = [] if feature.codes or feature.is_code else suspected_values(feature.quantities(column))
        suspected = tuple(value for value in found if not _is_vouched_for(value, given))
        marked.append(replace(feature, suspected=suspected))
    return Features(marked, features.ports)


def _is_vouched_for(value: float, spec: FeatureSpec) -> bool:
    """An empty `special` says that every number is a quantity. Beside a list, `min` or `max` says it of its end."""
    return spec.special is not None and (not spec.special or value in (spec.min, spec.max))


def suspected_values(numbers: Floats) -> list[float]:
    """Return the repeated numbers that lie across a gap from all the others. Zero is never one."""
    values, counts = np.unique(numbers, return_counts=True)
    min_repeats = max(_MIN_REPEATS, _MIN_SHARE * len(numbers))
    found: list[float] = []
    while len(found) < 2 * _MAX_TOGETHER:
        if above := _far_at_top(values, counts, min_repeats):
            is_code = np.arange(len(values)) >= len(values) - above
        elif below := _far_at_top(-values[::-1], counts[::-1], min_repeats):
            is_code = np.arange(len(values)) < below
        elif _has_negative_codes(values, counts, min_repeats):
            is_code = values < 0
        else:
            break
        found += values[is_code].tolist()
        values = values[~is_code]
        counts = counts[~is_code]
    return sorted(found)


def _far_at_top(values: Floats, counts: Ints, min_repeats: float) -> int:
    """Count the largest values that lie across a gap from the rest. `values` ascend."""
    for size in range(1, min(_MAX_TOGETHER, len(values) - 2) + 1):
        far = values[-size:]
        rest = values[:-size]
        gap = far[0] - rest[-1]
        repeats = counts[-size:].max()
        if not far.all() or far[-1] - far[0] > gap:
            continue
        if all(map(_is_nines, far)) and repeats > 1 and gap > _FAR_SHARE_OF_NINES * abs(far[0]):
            return size
        is_repeated = repeats >= min_repeats and counts[-size:].min() > 1
        if is_repeated and len(rest) >= _MIN_OTHERS and gap > _FAR_SPANS * (rest[-1] - rest[0]):
            return size
    return 0


def _is_nines(value: float) -> bool:
    """Is it just short of a power of ten, as 98, 999 and -9999 are?"""
    power = 10.0 ** math.ceil(math.log10(abs(value)))
    return power >= 100 and 0 < power - abs(value) <= 5


def _has_negative_codes(values: Floats, counts: Ints, min_repeats: float) -> bool:
    """Are the only negative values a few whole ones, as with -1 on a count?"""
    negatives = values[values < 0]
    size = len(negatives)
    others = values[size:]
    if not 0 < size <= _MAX_TOGETHER or (negatives % 1).any() or len(others) <= _MIN_TOP_OF_COUNT:
        return False
    if counts[:size].max() < min_repeats or counts[:size].min() < 2:
        return False
    step = np.diff(others[: _MIN_OTHERS + 1]).min()
    if others[0] - negatives[-1] > step:
        return True
    # They go on evenly from the other values. Several are a scale, and one may be the end of a thinning tail.
    return size == 1 and negatives[0] == -1 and not _ends_a_tail(counts)


def _ends_a_tail(counts: Ints) -> bool:
    """Do the counts thin out toward the lowest value, which has half its neighbour's or less, allowing for chance?"""
    half = counts[1] / 2
    return bool(counts[1] < counts[2:_MIN_OTHERS].max() / 2 and counts[0] <= half + 3 * math.sqrt(half + 1))
