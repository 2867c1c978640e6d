"""Transformers that do arithmetic on numbers."""

from functools import reduce
from typing import Any

import numpy as np
from numpy.polynomial import polynomial
from numpy.typing import ArrayLike

from onnxplain.convert.builder import Builder, Data, columns_of, dense
from onnxplain.convert.converter import NotConvertible
from onnxplain.convert.graph import Column
from onnxplain.convert.tabulation import answers


def _in_steps(graph: Builder, scaler: Any, data: Data, *steps: tuple[str, ArrayLike | None]) -> list[Column]:
    """Apply operators with a constant each, rounding after each as the scaler does. None skips one."""
    dtype = dense(scaler.transform(data.sample)).dtype
    tensor = graph.rounded(graph.numbers(data.columns), dtype)
    for operator, given in steps:
        if given is not None:
            constant = np.asarray(given, np.float64)
            if operator == "Div" and hasattr(data.sample, "toarray"):  # A sparse matrix is scaled by the reciprocal.
                tensor = graph.add("Mul", tensor, 1 / constant)
            else:
                tensor = graph.add(operator, tensor, constant)
            tensor = graph.rounded(tensor, dtype)
    return columns_of(tensor, len(data.columns), dtype)


def standard_scaler(graph: Builder, scaler: Any, data: Data) -> list[Column]:
    dtype = dense(scaler.transform(data.sample)).dtype
    mean = scaler.mean_.astype(dtype) if scaler.with_mean else None
    scale = scaler.scale_.astype(dtype) if scaler.with_std else None
    return _in_steps(graph, scaler, data, ("Sub", mean), ("Div", scale))


def robust_scaler(graph: Builder, scaler: Any, data: Data) -> list[Column]:
    return _in_steps(graph, scaler, data, ("Sub", scaler.center_), ("Div", scaler.scale_))


def min_max_scaler(graph: Builder, scaler: Any, data: Data) -> list[Column]:
    low, high = scaler.feature_range if scaler.clip else (None, None)
    return _in_steps(graph, scaler, data, ("Mul", scaler.scale_), ("Add", scaler.min_), ("Max", low), ("Min", high))


def max_abs_scaler(graph: Builder, scaler: Any, data: Data) -> list[Column]:
    low, high = (-1, 1) if scaler.clip else (None, None)
    return _in_steps(graph, scaler, data, ("Div", scaler.scale_), ("Max", low), ("Min", high))


def power_transformer(graph: Builder, power: Any, data: Data) -> list[Column]:
    def box_cox(positive: str, exponent: float) -> str:
        if abs(exponent) < np.finfo(np.float64).eps:
            return graph.add("Log", positive)
        return graph.add("Div", graph.add("Sub", graph.add("Pow", positive, exponent), 1.0), exponent)

    def yeo_johnson(value: str, exponent: float) -> str:
        above = graph.add("Add", graph.add("Max", value, 0.0), 1.0)
        below = graph.add("Sub", 1.0, graph.add("Min", value, 0.0))
        return graph.add("Sub", box_cox(above, exponent), box_cox(below, 2 - exponent))

    curve = box_cox if power.method == "box-cox" else yeo_johnson
    pairs = zip(data.columns, power.lambdas_.tolist(), strict=True)
    tensor = graph.join([curve(graph.numbers([column]), exponent) for column, exponent in pairs])
    if power.standardize:
        tensor = graph.add("Sub", tensor, power._scaler.mean_.astype(np.float64))
        tensor = graph.add("Div", tensor, power._scaler.scale_.astype(np.float64))
    return columns_of(tensor, len(data.columns))


def quantile_transformer(graph: Builder, fitted: Any, data: Data) -> list[Column]:
    """The output is linear between two quantiles. At one that is repeated it jumps, so the transformer is asked."""
    if fitted.output_distribution != "uniform":
        raise NotConvertible(
            "A QuantileTransformer is converted only with its uniform output. For a bell shape, use a PowerTransformer."
        )
    dtype = dense(fitted.transform(data.sample)).dtype
    columns = []
    for index, (column, quantiles) in enumerate(zip(data.columns, fitted.quantiles_.T, strict=True)):
        knots, first, repeats = np.unique(quantiles.astype(np.float64), return_index=True, return_counts=True)
        after_knot = fitted.references_[first + repeats - 1]
        slopes = (fitted.references_[first[1:]] - after_knot[:-1]) / np.diff(knots)
        at_knot = answers(fitted.transform, data, index, knots.tolist())[:, index]
        # The first two pieces are those of a missing value, and of one below every knot.
        tables = ([0, knots[0], *knots], [np.nan, 0, *after_knot], [0, 0, *slopes, 0], [np.nan, 0, *at_knot])
        piece = graph.bin(column, knots)
        start, level, slope, at_start = (graph.add("Gather", np.array(table)[:, None], piece) for table in tables)
        value = graph.numbers([column])
        between = graph.add("Add", level, graph.add("Mul", slope, graph.add("Sub", value, start)))
        share = graph.add("Where", graph.add("Equal", value, start), at_start, between)
        columns += columns_of(graph.rounded(share, dtype), 1, dtype)
    return columns


def polynomial_features(graph: Builder, features: Any, data: Data) -> list[Column]:
    values = [graph.numbers([column]) for column in data.columns]
    one = graph.add("Add", graph.add("Mul", values[0], 0.0), 1.0)
    columns = []
    for powers in features.powers_:
        factors = [value for value, power in zip(values, powers, strict=True) for _ in range(power)]
        columns += columns_of(reduce(lambda left, right: graph.add("Mul", left, right), factors or [one]), 1)
    return columns


def projection(graph: Builder, fitted: Any, data: Data) -> list[Column]:
    """Convert PCA or TruncatedSVD."""
    weights = fitted.components_.T.astype(np.float64)
    if getattr(fitted, "whiten", False):
        weights = weights / np.sqrt(fitted.explained_variance_)
    mean = getattr(fitted, "mean_", np.zeros(len(weights)))
    return columns_of(graph.affine(graph.numbers(data.columns), weights, -mean @ weights), weights.shape[1])


def spline_transformer(graph: Builder, splines: Any, data: Data) -> list[Column]:
    """Between two knots, and past the ends, each output is a polynomial, which a few of its values determine."""
    degree = splines.degree
    count = splines.n_features_out_ // len(data.columns)
    nodes = (np.arange(degree + 1) + 0.5) / (degree + 1)
    columns = []
    for index, (column, basis) in enumerate(zip(data.columns, splines.bsplines_, strict=True)):
        knots = np.unique(basis.t[degree : len(basis.t) - degree])
        span = np.ptp(knots) or 1.0
        starts = np.append(knots[0] - span, knots)
        widths = np.diff(starts, append=knots[-1] + span)
        points = (starts[:, None] + widths[:, None] * nodes).ravel()
        table = answers(splines.transform, data, index, [*points, np.nan])[:, index * count : (index + 1) * count]
        pieces = table[:-1].reshape(len(starts), len(nodes), count)
        coefficients = np.linalg.solve(polynomial.polyvander(nodes, degree), pieces)
        coefficients[np.abs(coefficients) < 1e-11] = 0  # Far past the ends, rounding would be raised to a power.

        piece = graph.bin(column, knots)
        value = graph.numbers([column])
        value = graph.add("Where", graph.add("IsNaN", value), 0.0, value)
        share = graph.add("Sub", value, graph.add("Gather", np.append(0, starts)[:, None], piece))
        share = graph.add("Div", share, graph.add("Gather", np.append(1, widths)[:, None], piece))
        terms = [graph.add("Gather", np.vstack([table[-1], own]), piece) for own in coefficients.swapaxes(0, 1)]
        total = terms.pop()
        for term in reversed(terms):
            total = graph.add("Add", graph.add("Mul", total, share), term)
        columns += columns_of(total, count)
    return columns
