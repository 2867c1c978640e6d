"""Sets of values, one for each feature, and a quick test of rows against them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onnxplain.engine.arrays import Bools, Floats, Ints, Rows
from onnxplain.engine.jit import kernel


class Domain(NamedTuple):
    low: float
    high: float
    has_missing: bool
    is_whole: bool = False
    members: Sequence[float] = ()  # if there are any, no other number is in it


class Domains:
    def __init__(self, domains: Sequence[Domain]) -> None:
        self._bounds = np.array([domain[:4] for domain in domains], float)
        self._members = np.array([member for domain in domains for member in sorted(domain.members)], float)
        self._starts = np.cumsum([0, *(len(domain.members) for domain in domains)])

    def excludes(self, rows: Rows) -> Bools:
        """Mark each cell that is not in its feature's set."""
        return _excludes(np.require(rows, np.float64, ["C", "W"]), self._bounds, self._members, self._starts)


@kernel
def _excludes(rows: Rows, bounds: Floats, members: Floats, starts: Ints) -> Bools:
    excluded = np.empty(rows.shape, np.bool_)
    for row in range(len(rows)):
        for at in range(len(bounds)):
            value, first, last = rows[row, at], starts[at], starts[at + 1] - 1
            is_in = bounds[at, 0] <= value <= bounds[at, 1] and (not bounds[at, 3] or value == np.floor(value))
            while first < last:
                middle = (first + last) // 2
                first, last = (middle + 1, last) if members[middle] < value else (first, middle)
            is_in &= first > last or members[first] == value
            excluded[row, at] = not (is_in if value == value else bounds[at, 2] > 0)
    return excluded
