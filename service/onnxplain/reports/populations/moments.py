"""Weighted means of several populations, and intervals for their differences, from sums that add up.

A row may belong in part to several populations, so two means can be correlated. The variances are the delta
method's: the sum over rows of each row's squared influence, w (y − mean) / Σw.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from onnxplain.contract.summaries import Interval
from onnxplain.engine.arrays import Floats
from onnxplain.summaries.intervals import MIN_DRAWS, Z_95, share_interval

_ROUNDING = 1e-9


def moment_sums(values: Floats, weights: Floats, reference_weights: Floats) -> Floats:
    """Return Σ u·yᵖ as (populations, 3, 3, columns): u is w, w² or w times the reference's, and p is 0, 1 or 2.

    `values` is (rows, columns), `weights` is (rows, populations), and `reference_weights` is (rows,).
    """
    factors = np.stack([weights, weights**2, weights * reference_weights[:, None]], axis=2)
    counts = np.multiply.outer(factors.sum(axis=0), np.ones(values.shape[1]))
    return np.stack([counts, np.tensordot(factors, values, (0, 0)), np.tensordot(factors, values**2, (0, 0))], axis=2)


@dataclass(frozen=True, eq=False)
class Population:
    sums: Floats  # its entry in `moment_sums`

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
        count, total, squares = self.sums[factor]
        centred = squares - (self.means + other.means) * total + self.means * other.means * count
        return np.asarray(centred / (self.size * other.size))


class Gap(NamedTuple):
    value: float
    interval: Interval


def mean_gaps(own: Population, reference: Population) -> list[Gap]:
    """Return each column's difference of means, with Student's interval on the smaller population's degrees."""
    gaps = (own.means - reference.means).tolist()
    size = min(own.effective_size, reference.effective_size)
    if size < MIN_DRAWS:
        return [Gap(gap, None) for gap in gaps]
    variances = (own.variances + reference.variances - 2 * own.covariances(reference)).clip(min=0)
    half_widths = stdtrit(size - 1, 0.975) * np.sqrt(variances * size / (size - 1))
    return [Gap(gap, (gap - half, gap + half)) for gap, half in zip(gaps, half_widths.tolist(), strict=True)]


class Rate(NamedTuple):
    share: float
    rows: float  # above 0; with weights, how many whole rows would give a share as steady

    def interval(self, z: float = Z_95) -> tuple[float, float]:
        ends = share_interval(self.share * self.rows, self.rows, z)
        assert ends
        return ends


def difference_interval(own: Rate, reference: Rate) -> tuple[float, float]:
    """Return Newcombe's interval for a difference of independent shares, from Wilson's for each."""
    low, high = own.interval()
    reference_low, reference_high = reference.interval()
    change = own.share - reference.share
    return (
        change - float(np.hypot(own.share - low, reference_high - reference.share)),
        change + float(np.hypot(high - own.share, reference.share - reference_low)),
    )


def ratio_interval(own: Rate, reference: Rate, correlation: float, z: float = Z_95) -> tuple[float, float]:
    """Return an interval for a ratio of shares by MOVER, from Wilson's for each. The reference's share is above 0.

    Each end is the ratio R at which that end of the interval for own − R · reference is zero.
    """

    def quadratic(own_end: float, reference_end: float) -> tuple[float, float, float]:
        """Return a, b + √(b² − ac) and c, of a R² − 2b R + c = 0."""
        a = reference_end * (2 * reference.share - reference_end)
        c = own_end * (2 * own.share - own_end)
        b = own.share * reference.share - correlation * abs((own_end - own.share) * (reference_end - reference.share))
        return a, b + float(np.sqrt(max(0, b * b - a * c))), c

    low, high = own.interval(z)
    reference_low, reference_high = reference.interval(z)
    _, low_root, c = quadratic(low, reference_high)
    a, high_root, _ = quadratic(high, reference_low)
    return (c / low_root if low_root > 0 else 0.0), high_root / a
