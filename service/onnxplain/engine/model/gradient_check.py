"""Hold a graph's gradient against finite differences of the uploaded graph."""

import math

import numpy as np

from onnxplain.engine.arrays import Bools, Floats, Rows
from onnxplain.engine.model.differentiation.graph_gradient import GraphGradient
from onnxplain.engine.model.finite_differences import STEP_SIZES
from onnxplain.engine.model.function import Function

_ROWS = 12
_MAX_CELLS = 1 << 25  # in all the rows that are run, so a very wide model has only some features tried
_ERRORS = 4
_TOLERANCE = 1e-3
# A difference may span a kink that is too near to be seen, so a few may be off.
_AGREEING_SHARE = 0.75


def is_confirmed(graph: GraphGradient, function: Function, probes: Rows, has_slope: Bools) -> bool:
    """Do the outputs agree on the probes, and each feature's slopes on some of them?"""
    outputs = function.predict(probes)
    probes = probes[np.isfinite(outputs)]
    outputs = outputs[np.isfinite(outputs)]
    if len(probes) == 0:
        return False
    columns = graph.columns.of_rows(probes)
    if not np.isfinite(columns).all():  # A missing value that no imputer fills would spread through a matrix product.
        return False
    is_close = np.abs(graph.predict(columns) - outputs) <= _TOLERANCE * np.abs(outputs).max()
    if is_close.mean() < _AGREEING_SHARE:
        return False

    chosen = np.linspace(0, len(probes) - 1, _ROWS).astype(int)
    affordable = max(1, _MAX_CELLS // (2 * STEP_SIZES * _ROWS * columns.shape[1]))
    is_tried = has_slope & (has_slope.cumsum() % math.ceil(has_slope.sum() / affordable) == 0)
    rows = probes[chosen]
    spreads = np.broadcast_to(_spreads(probes), rows.shape)
    differences = function.differences(rows, outputs[chosen], spreads, is_tried)
    gradients, ties = graph.gradient(columns[chosen], "ties")
    is_compared = np.isfinite(differences.values) & np.isfinite(gradients) & ~differences.is_kinked & (ties == 0)
    effects = np.where(is_compared, np.abs(differences.values) * spreads, 0).max(axis=1, keepdims=True)
    allowed = _ERRORS * differences.errors + _TOLERANCE * effects / spreads
    is_off = is_compared & (np.abs(gradients - differences.values) > allowed)
    return bool((is_off.sum(axis=0) <= (1 - _AGREEING_SHARE) * is_compared.sum(axis=0)).all())


def _spreads(probes: Rows) -> Floats:
    """The median distance from the median, since invented probes range over several powers of ten."""
    values = np.ma.masked_invalid(probes)
    spreads = np.ma.median(abs(values - np.ma.median(values, axis=0)), axis=0).filled(0)
    return np.where(spreads > 0, spreads, np.fmax(values.std(axis=0).filled(0), 1))
