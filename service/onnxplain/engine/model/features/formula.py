"""One SQL expression, ready to run on rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxplain.engine.arrays import Bools, Floats, Rows

Compute = Callable[[Rows, Rows], Any]


@dataclass(frozen=True)
class Formula:
    text: str
    reads: list[int]  # features of the row itself
    reads_original: list[int]
    reads_context: list[int]  # places in `original`, after the features
    is_condition: bool
    handles_missing: bool  # it names NULL, or uses COALESCE, NULLIF or a CASE without ELSE
    _compute: Compute

    def __call__(self, rows: Rows, original: Rows) -> Floats:
        """Return a number for each row: 1 or 0 for a condition, and NaN for SQL's NULL.

        `original` holds the unchanged record's features and then its context: one row, or one for each of `rows`.
        """
        with np.errstate(all="ignore"):
            return np.broadcast_to(self._compute(rows, original), len(rows)).copy()

    def lacks_a_value(self, original: Rows) -> Bools:
        """Mark the unchanged records in which it reads a missing value that its author did not provide for."""
        read = original[:, self.reads + self.reads_original + self.reads_context]
        return np.asarray(np.isnan(read).any(axis=1) & (not self.handles_missing))
