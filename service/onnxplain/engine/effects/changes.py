"""Set one feature of some records to other values."""

from dataclasses import dataclass

import numpy as np

from onnxplain.engine.arrays import Columns, Floats, Ints, Rows
from onnxplain.engine.model.features.context import Context
from onnxplain.engine.model.features.formulas import Formulas
from onnxplain.engine.model.function import Function
from onnxplain.engine.model.model import Model


@dataclass(frozen=True, eq=False)
class Records:
    """Rows of a file. Without their context, a feature that is derived from it keeps its value."""

    rows: Rows
    context: Context | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Ints | slice) -> Records:
        return Records(self.rows[which], self.context and self.context[which])

    def with_values(self, model: Model, feature: int, values: Floats) -> Rows:
        """Return each row with each value, row after row. What is derived from the feature follows it."""
        rows = self.rows.repeat(len(values), axis=0)
        rows[:, feature] = np.tile(values, len(self))
        formulas = model.formulas if self.context else model.formulas.without_context()
        if following := followers(formulas, feature):
            original = (self.context.beside(self.rows) if self.context else self.rows).repeat(len(values), axis=0)
            for index in following:
                rows[:, index] = formulas.derived[index](rows, original)
        return rows


def followers(formulas: Formulas, feature: int) -> list[int]:
    """Return the features that are derived from one, directly or not, each after those that it reads."""
    moved = [feature]
    for index, formula in formulas.derived.items():
        if index != feature and not set(moved).isdisjoint(formula.reads):
            moved.append(index)
    return moved[1:]


def any_rows_with(model: Model, feature: int, values: Floats) -> Rows:
    """Return a row for each value. Its other cells may be the background's, so they must never be shown."""
    rows = model.probes[:1].repeat(len(values), axis=0)
    rows[:, feature] = values
    return rows


def columns_at(model: Model, function: Function, feature: int, values: Floats) -> Columns:
    """Return (values, the feature's own preprocessed columns)."""
    columns = function.preprocess(any_rows_with(model, feature, values))
    return np.ascontiguousarray(columns[:, function.feature_of_column == feature], np.float64)
