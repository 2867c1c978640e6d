"""The values that a feature's curves are drawn at."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from onnxplain.engine.arrays import Floats, Ints
from onnxplain.engine.model.features.features import Feature


def quantile_grid(feature: Feature, column: Floats, points: int) -> list[float]:
    """Return a number's distinct values or, if there are over `points`, the medians of as many equal parts."""
    seen = feature.quantities(column)
    distinct = np.unique(seen)
    if len(distinct) > points:
        distinct = np.unique(np.quantile(seen, (np.arange(points) + 0.5) / points, method="lower"))
    return list(distinct.tolist())


@dataclass(frozen=True, eq=False)
class Grid:
    """`values` holds the quantities or the categories, and then each other thing that a row could hold."""

    feature: Feature
    values: Floats
    quantities: int
    always_shown: int  # The rest are shown if some row has them.

    @classmethod
    def of(cls, feature: Feature, quantities: list[float]) -> Self:
        others = [*feature.special_or_suspected, *[np.nan] * feature.takes_missing]
        if feature.unseen_code is not None and not np.isnan(feature.unseen_code):
            others.append(feature.unseen_code)
        if feature.codes:
            codes = list(dict.fromkeys(feature.codes.values()))
            return cls(feature, np.array(codes + others), 0, len(codes))
        # The sample may have had no quantity, though the file has.
        drawn = quantities or [max([-1, *feature.special_or_suspected]) + 1]
        return cls(feature, np.array(drawn + others, np.float64), len(drawn), len(quantities))

    def places(self, column: Floats) -> Ints:
        """Return the value that each cell is counted under: its own, or for a quantity the nearest."""
        quantities = self.values[: self.quantities]
        midpoints = (quantities[:-1] + quantities[1:]) / 2
        # On so short a grid, counting is several times quicker than a binary search, whose branches are mispredicted.
        places: Ints = (midpoints[:, None] < np.ascontiguousarray(column)).sum(axis=0, dtype=np.uint16).astype(np.int64)
        others = self.values[self.quantities :]
        if len(others):
            order = others.argsort()  # NaN comes last.
            nearest = order[others.searchsorted(column, sorter=order).clip(max=len(others) - 1)]
            is_other = (others[nearest] == column) | np.isnan(column)
            places[is_other] = self.quantities + nearest[is_other]
        return places

    def shown(self, rows: Floats) -> Ints:
        """Return the places to report, given the number of rows at each."""
        return np.flatnonzero((np.arange(len(self.values)) < self.always_shown) | (rows > 0))
