"""One SQL expression, ready to run on rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxplain.engine.arrays import Bools, Floats, Rows

Compute = Callable[[Rows, Rows], Any]


def equal(left: Any, right: Any) -> Any:
    """Equal but for binary rounding, so that 3 · 0.1 <= 0.3 holds as its author meant."""
    return (left == right) | (np.abs(left - right) <= 1e-12 * np.minimum(np.abs(left), np.abs(right)))


def at_most(left: Any, right: Any) -> Any:
    return (left < right) | equal(left, right)


@dataclass(frozen=True)
class Operation:
    """An inner node of an expression. Its leaves are columns and constants."""

    name: str  # as sqlglot calls it, such as "add"
    function: Callable[..., Any]
    operands: tuple[Compute, ...]

    def __call__(self, rows: Rows, original: Rows) -> Any:
        return self.function(*(operand(rows, original) for operand in self.operands))


@dataclass(frozen=True)
class Formula:
    text: str
    reads: list[int]  # features of the row itself
    reads_original: list[int]
    reads_context: list[int]  # places in `original`, after the features
    is_condition: bool
    handles_missing: bool  # it names NULL, or uses COALESCE, NULLIF or a CASE without ELSE
    compute: Compute

    def __call__(self, rows: Rows, original: Rows) -> Floats:
        """Return a number for each row: 1 or 0 for a condition, and NaN for SQL's NULL.

        `original` holds the unchanged record's features and then its context: one row, or one for each of `rows`.
        `rows` have that context too, unless they carry their own after their features.
        """
        with np.errstate(all="ignore"):
            return np.broadcast_to(self.compute(rows, original), len(rows)).copy()

    def lacks_a_value(self, original: Rows) -> Bools:
        """Mark the unchanged records in which it reads a missing value that its author did not provide for."""
        read = original[:, self.reads + self.reads_original + self.reads_context]
        return np.asarray(np.isnan(read).any(axis=1) & (not self.handles_missing))
