"""Means, their differences and 95% intervals, from sums that add up over chunks of rows.

Moments are an array whose first axis holds the count, the sum and the sum of squares. `Means` are of whole rows, and
leave out values that are not finite. A row may belong in part to several of `Population`, so two of their means can be
correlated. The variances are the delta method's: the sum over rows of each row's squared influence, w (y − mean) / Σw.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from onnxplain.contract.summaries import Interval
from onnxplain.engine.arrays import Floats, Ints
from onnxplain.reports.rates import Rate
from onnxplain.summaries.intervals import MIN_DRAWS

_ROUNDING = 1e-9


def slice_numbers(slices: Sequence[Ints]) -> Ints:
    """Return each row's slice, or 0 if it is in none. The first of `slices` is all the rows."""
    numbers = np.zeros(len(slices[0]), np.int64)
    for number, rows in enumerate(slices):
        numbers[rows] = number
    return numbers


def moments_by_slice(values: Floats, slices: Ints, count: int) -> Floats:
    """Return (3, `count` slices, columns) for (rows, columns) of values. The first slice is all the rows."""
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


def moments_by_population(values: Floats, weights: Floats, reference_weights: Floats) -> Floats:
    """Return (populations, 3, 3, columns): the moments weighted by w, by w² and by w times the reference's.

    `values` is (rows, columns), `weights` is (rows, populations), and `reference_weights` is (rows,).
    """
    factors = np.stack([weights, weights**2, weights * reference_weights[:, None]], axis=2)
    counts = np.multiply.outer(factors.sum(axis=0), np.ones(values.shape[1]))
    return np.stack([counts, np.tensordot(factors, values, (0, 0)), np.tensordot(factors, values**2, (0, 0))], axis=2)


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
        counts = self.moments[0].clip(min=1)
        means = self.moments[1] / counts
        return _student_intervals(means, _centred_products(self.moments, means, means) / counts**2, counts)


@dataclass(frozen=True, eq=False)
class Population:
    sums: Floats  # its entry in `moments_by_population`

    @property
    def size(self) -> float:
        return float(self.sums[0, 0, 0])

    @cached_property
    def effective_size(self) -> float:
        """Kish's: how many whole rows would give a mean as steady. One row gives 1, whatever its weight."""
        squares = self.sums[1, 0, 0]
        return float(self.size**2 / squares) + _ROUNDING if squares > 0 else 0.0

    @cached_property
    def means(self) -> Floats:
        return np.asarray(self.sums[0, 1] / self.size)

    @cached_property
    def variances(self) -> Floats:
        """Of the means."""
        return self._products(1, self).clip(min=0)

    def deviation(self, column: int) -> float:
        return float(np.sqrt(max(0, self.sums[0, 2, column] / self.size - self.means[column] ** 2)))

    def covariances(self, reference: Population) -> Floats:
        return self._products(2, reference)

    def contrast_variance(self, reference: Population) -> float:
        """Return the variance of a difference of means, for a value of variance 1 that is unrelated to membership."""
        shared = self.sums[2, 0, 0] / (self.size * reference.size)
        return max(0, float(1 / self.effective_size + 1 / reference.effective_size - 2 * shared))

    def rate(self, column: int) -> Rate:
        """Return the mean of a column of zeros and ones."""
        share = float(self.means[column].clip(0, 1))
        variance = self.variances[column]
        is_mixed = _ROUNDING < share < 1 - _ROUNDING and variance > 0
        return Rate(share, float(share * (1 - share) / variance) if is_mixed else self.effective_size)

    def correlation(self, reference: Population, column: int) -> float:
        spread = np.sqrt(self.variances[column] * reference.variances[column])
        return float(np.clip(self.covariances(reference)[column] / spread, -1, 1)) if spread else 0.0

    def _products(self, factor: int, other: Population) -> Floats:
        return _centred_products(self.sums[factor], self.means, other.means) / (self.size * other.size)


class Gap(NamedTuple):
    value: float
    interval: Interval


def mean_gaps(own: Population, reference: Population) -> list[Gap]:
    """Return each column's difference of means, with Student's interval on the smaller population's degrees."""
    gaps = own.means - reference.means
    variances = own.variances + reference.variances - 2 * own.covariances(reference)
    sizes = np.full(len(gaps), min(own.effective_size, reference.effective_size))
    return list(map(Gap, gaps.tolist(), _student_intervals(gaps, variances, sizes), strict=True))


def _centred_products(moments: Floats, first_means: Floats, second_means: Floats) -> Floats:
    """Return the sum over rows of (y − first mean) (y − second mean)."""
    count, total, squares = moments
    return np.asarray(squares - (first_means + second_means) * total + first_means * second_means * count)


def _student_intervals(estimates: Floats, variances: Floats, sizes: Floats) -> list[Interval]:
    """`variances` are of the estimates, before Bessel's correction. Too few rows give no interval."""
    degrees = (sizes - 1).clip(min=1)
    half_widths = stdtrit(degrees, 0.975) * np.sqrt(variances.clip(min=0) * sizes / degrees)
    ends = zip(sizes, (estimates - half_widths).tolist(), (estimates + half_widths).tolist(), strict=True)
    return [(low, high) if size >= MIN_DRAWS else None for size, low, high in ends]
