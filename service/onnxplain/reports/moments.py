"""Means and their 95% intervals, from sums that add up over chunks of rows.

Moments are an array whose first axis holds the count, the sum and the sum of squares. The second holds all the rows,
and then each slice. A value that is not finite is left out.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from onnxplain.contract.summaries import Interval
from onnxplain.engine.arrays import Floats, Ints
from onnxplain.summaries.intervals import MIN_DRAWS


def slice_numbers(slices: Sequence[Ints]) -> Ints:
    """Return each row's slice, or 0 if it is in none. The first of `slices` is all the rows."""
    numbers = np.zeros(len(slices[0]), np.int64)
    for number, rows in enumerate(slices):
        numbers[rows] = number
    return numbers


def moments_by_slice(values: Floats, slices: Ints, count: int) -> Floats:
    """Return (3, `count` slices, columns) for (rows, columns) of values."""
    moments = np.zeros((3, count, values.shape[1]))
    moments[:, 0] = _moments(values)
    for number in np.unique(slices[slices > 0]):
        moments[:, number] = _moments(values[slices == number])
    return moments


def moments_by_group(values: Floats, groups: Ints, size: int, slices: Ints, count: int) -> Floats:
    """Return (3, `count` slices, `size` groups) for one value in each row."""
    is_finite = np.isfinite(values)
    known = np.where(is_finite, values, 0)
    sums = [np.bincount(slices * size + groups, each, count * size) for each in (is_finite, known, known**2)]
    moments = np.array(sums, np.float64).reshape(3, count, size)
    moments[:, 0] = moments.sum(axis=1)
    return moments


def _moments(values: Floats) -> Floats:
    counts = np.full(values.shape[1], len(values))
    with np.errstate(invalid="ignore"):
        sums = np.ones(len(values)) @ values
    if not np.isfinite(sums).all():
        counts = np.isfinite(values).sum(axis=0)
        values = np.where(np.isfinite(values), values, 0)
        sums = values.sum(axis=0)
    return np.array([counts, sums, np.einsum("ij,ij->j", values, values)])


@dataclass(frozen=True, eq=False)
class Means:
    moments: Floats  # (3, means)

    @property
    def counts(self) -> list[int]:
        return list(self.moments[0].astype(int).tolist())

    @property
    def means(self) -> list[float | None]:
        return [total / count if count else None for count, total, _ in self.moments.T.tolist()]

    @property
    def intervals(self) -> list[Interval]:
        """Student's."""
        counts = self.moments[0].clip(min=2)
        means = self.moments[1] / counts
        variances = (self.moments[2] - counts * means**2).clip(min=0) / (counts - 1)
        halves = stdtrit(counts - 1, 0.975) * np.sqrt(variances / counts)
        ends = zip(counts, (means - halves).tolist(), (means + halves).tolist(), strict=True)
        return [(low, high) if count >= MIN_DRAWS else None for count, low, high in ends]
