"""A model on one scale for one class, as the methods see it.

Where the graph shows that the output is a sum of trees or of weighted columns, that sum is the function's body. Each
method keeps a table from a body's type to its exact algorithm, and treats a body that is not there as a black box.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from onnxplain.engine.arrays import Columns, Floats, Ints, Predict, Rows
from onnxplain.engine.trees.ensemble import Trees, reach_leaves
from onnxplain.errors import Fault, InvalidRecords, ModelFailed


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The output is `offset` plus one leaf of each tree."""

    trees: Trees
    offset: float

    def predict(self, columns: Columns) -> Floats:
        leaves = reach_leaves(self.trees, self.trees.roots, np.ascontiguousarray(columns, np.float64))
        return np.asarray(self.offset + self.trees.value[leaves].sum(axis=1))

    def size(self, columns: Columns) -> float:
        """How large the numbers being summed are, which sets how far float32 can drift."""
        return self._size

    @cached_property
    def _size(self) -> float:
        return float(abs(self.offset) + np.maximum.reduceat(np.abs(self.trees.value), self.trees.roots).sum())


class Additive(NamedTuple):
    """The output is `offset` plus a weighted sum of the columns."""

    weights: Floats
    offset: float

    def predict(self, columns: Columns) -> Floats:
        return np.asarray(self.offset + (columns * self.weights).sum(axis=1))

    def size(self, columns: Columns) -> Floats:
        return np.asarray(abs(self.offset) + np.abs(columns * self.weights).sum(axis=1))


Body = Ensemble | Additive


@dataclass(frozen=True, eq=False)
class Function:
    """`predict` runs the uploaded graph. Cut in two, that is `preprocess` and then `predict_preprocessed`.

    Each preprocessed column depends on one feature alone, `feature_of_column[column]`, or on none (-1). So columns of
    different rows can be mixed by feature without preprocessing them again.
    """

    predict: Predict
    preprocess: Callable[[Rows], Columns]
    predict_preprocessed: Callable[[Columns], Floats]
    feature_of_column: Ints
    body: Body | None = None  # None for an opaque function, and behind a link: see `Head.body_and_link`
    monotone: frozenset[int] = frozenset()  # the features whose columns each move one way as they rise

    @classmethod
    def opaque(cls, predict: Predict, features: int) -> "Function":
        """Wrap a function of which nothing is known."""
        return cls(predict, lambda rows: rows, predict, np.arange(features))

    def outputs(self, rows: Rows) -> Floats:
        """Predict for users' records, naming any that the model gives no number for."""
        values = predict_or_nan(self.predict, rows)
        if not np.isfinite(values).all():
            message = "The model gives no finite output on this scale. Check for extreme values, or use another scale."
            raise InvalidRecords([Fault(message, row) for row in np.flatnonzero(~np.isfinite(values)).tolist()])
        return values


def predict_or_nan(predict: Predict, rows: Rows) -> Floats:
    """Predict, with NaN for each row that makes the graph fail."""
    if len(rows) == 0:
        return np.empty(0)
    try:
        return predict(rows)
    except ModelFailed:
        if len(rows) == 1:
            return np.array([np.nan])
        return np.concatenate([predict_or_nan(predict, half) for half in np.array_split(rows, 2)])
