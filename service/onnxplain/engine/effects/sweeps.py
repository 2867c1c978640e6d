"""Individual conditional expectations: each row's output with one feature at a time set to each value of its grid.

Their mean over the rows is the partial dependence (Friedman, 2001). They are read from the model's sums where it has
them, and any other graph is run.
"""

from collections.abc import Callable, Mapping

import numpy as np

from onnxplain.engine.arrays import Columns, Floats, Ints
from onnxplain.engine.effects.changes import Records, columns_at, followers
from onnxplain.engine.effects.term_sweep import TermSweep
from onnxplain.engine.effects.tree_sweep import TreeSweep
from onnxplain.engine.model.form.bodies import Additive, Body, Linked, Sum, parts_of
from onnxplain.engine.model.form.link import IDENTITY, SIGMOID
from onnxplain.engine.model.function import Function, predict_or_nan
from onnxplain.engine.model.model import Model

# A sum that lies on one of their edges could round to the other side in onnxruntime.
_JUMPS = {"Ceil", "Equal", "Floor", "Greater", "GreaterOrEqual", "IsNotZero", "Less", "LessOrEqual", "Nearest"}
_JUMPS |= {"Round", "Trunc"}
_BLOCK_CELLS = 1 << 17  # small enough to stay in the processor's cache
_MIN_BLOCK_ROWS = 64

type _Reader = Callable[[Floats], Floats]  # from rows of columns to (rows, values)


class Sweep:
    """`grids` holds the values of each feature that is swept. They are numbered through all the features, in order."""

    def __init__(self, model: Model, function: Function, grids: Mapping[int, Floats]) -> None:
        self._model = model
        self._function = function
        self._grids = grids
        form = _readable_form(function)
        is_read = {feature: bool(form) and not followers(model.formulas, feature) for feature in grids}
        self._run = [feature for feature in grids if not is_read[feature]]
        self.owners = np.repeat(list(grids), [len(values) for values in grids.values()])  # each value's feature
        self._is_read = ~np.isin(self.owners, self._run)
        self._columns = {feature: columns_at(model, function, feature, values) for feature, values in grids.items()}
        self._reader: _Reader | None = None
        if form and self._is_read.any():
            read = {feature: columns for feature, columns in self._columns.items() if is_read[feature]}
            self._reader = _reader(form, function.feature_of_column, read)

    @property
    def runs_per_row(self) -> int:
        """The number of changed rows that the graph is run on."""
        return int((~self._is_read).sum())

    def blocks(self, rows: int) -> list[slice]:
        """Cut some rows into the blocks to ask for at a time."""
        size = max(_MIN_BLOCK_ROWS, _BLOCK_CELLS // max(1, len(self.owners)))
        return [slice(start, start + size) for start in range(0, rows, size)]

    def outputs(self, records: Records) -> Floats:
        """Return (rows, values). An output is not finite where the model gives none."""
        columns = self._function.preprocess(records.rows)
        if self._reader and not self._run:
            return self._read(columns)
        outputs = np.empty((len(records), len(self.owners)))
        if self._reader:
            outputs[:, self._is_read] = self._read(columns)
        for feature in self._run:
            outputs[:, self.owners == feature] = self._by_running(records, columns, feature)
        return outputs

    def _read(self, columns: Columns) -> Floats:
        assert self._reader
        return self._reader(np.ascontiguousarray(columns, np.float64))

    def _by_running(self, records: Records, columns: Columns, feature: int) -> Floats:
        values = self._grids[feature]
        if not followers(self._model.formulas, feature):
            return self._by_mixing(columns, feature)
        size = max(1, _BLOCK_CELLS // max(1, len(values) * records.rows.shape[1]))
        parts = [records[start : start + size] for start in range(0, len(records), size)]
        outputs = [outputs_with(self._model, self._function, part, feature, values) for part in parts]
        return np.concatenate(outputs)

    def _by_mixing(self, columns: Columns, feature: int) -> Floats:
        """Run what follows the preprocessing, on copies of the rows' columns with the feature's own replaced."""
        own = np.flatnonzero(self._function.feature_of_column == feature)
        at_values = self._columns[feature]
        size = max(1, _BLOCK_CELLS // columns.size)
        outputs = []
        for start in range(0, len(at_values), size):
            chosen = at_values[start : start + size]
            mixed = np.tile(columns, (len(chosen), 1, 1))
            mixed[:, :, own] = chosen[:, None]
            outputs.append(predict_or_nan(self._function.predict_preprocessed, mixed.reshape(-1, columns.shape[1])))
        return np.concatenate(outputs).reshape(len(at_values), len(columns)).T


def outputs_with(model: Model, function: Function, records: Records, feature: int, values: Floats) -> Floats:
    """Run the graph on each row with each value: (rows, values). It is NaN where the model takes no such record."""
    rows = records.with_values(model, feature, values)
    if followers(model.formulas, feature):
        is_valid = ~model.features.invalid(rows).any(axis=1)
        outputs = np.full(len(rows), np.nan)
        outputs[is_valid] = predict_or_nan(function.predict, rows[is_valid])
    else:
        outputs = predict_or_nan(function.predict, rows)
    return outputs.reshape(len(records), len(values))


def _readable_form(function: Function) -> Linked | None:
    form = function.form
    if form is None or not all(isinstance(body, Sum) for body in form.sums):
        return None
    return None if any(curve.name in _JUMPS for curve in form.link.curves) else form


def _reader(form: Linked, feature_of_column: Ints, grids: Mapping[int, Floats]) -> _Reader:
    """`grids` holds (values, own columns) for each feature that is swept."""
    first, *others = form.sums
    is_sigmoid = (form.link.curves, form.link.output) == (SIGMOID.curves, SIGMOID.output)
    if is_sigmoid and isinstance(first, Additive) and not others:
        return TermSweep(first, feature_of_column, grids).probabilities
    sums = [_reader_of_sum(body, feature_of_column, grids) for body in form.sums]
    if form.link is IDENTITY:
        return sums[0]
    return lambda columns: form.link.value(np.array([read(columns) for read in sums]))


def _reader_of_sum(body: Body, feature_of_column: Ints, grids: Mapping[int, Floats]) -> _Reader:
    ensemble, additive = parts_of(body)
    terms = additive and TermSweep(additive, feature_of_column, grids)
    if ensemble is None:
        assert terms
        return terms.sums
    trees = TreeSweep(ensemble.trees, feature_of_column, grids)
    return lambda columns: trees.sums(columns) + (ensemble.offset + (terms.sums(columns) if terms else 0))
