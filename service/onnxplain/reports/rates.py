"""Shares of rows, with intervals for the difference and the ratio of two."""

from typing import NamedTuple

import numpy as np

from onnxplain.summaries.intervals import Z_95, share_interval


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
