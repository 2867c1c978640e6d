"""A small gradient-boosting trainer that writes ONNX, so that the demo needs no training library."""

from collections import defaultdict
from typing import Any

import numpy as np
import polars as pl
from onnx import TensorProto, helper

from onnxplain.engine.arrays import Bools, Floats, Ints

_TREES = 60
_DEPTH = 3
_BINS = 32
_LEARNING_RATE = 0.15
_RIDGE = 20.0
# A split must agree with common sense, so that the demo's advice does: 1 if more is riskier, -1 if it is safer.
_DIRECTIONS = {
    "debt": 1,
    "debt_ratio": 1,
    "loan_amount": 1,
    "card_use": 1,
    "late_payments": 1,
    "income": -1,
    "years_employed": -1,
    "savings": -1,
}


def train_model(applicants: pl.DataFrame, defaulted: Bools) -> bytes:
    """Return a classifier with one input for each column, and categories one-hot encoded inside the graph."""
    inputs = []
    nodes = []
    tensors = []
    columns = []
    directions = []
    for series in applicants:
        name = series.name
        values = series.to_numpy()
        is_text = series.dtype == pl.String
        inputs.append(
            helper.make_tensor_value_info(name, TensorProto.STRING if is_text else TensorProto.FLOAT, [None, 1])
        )
        tensors.append(f"{name}_columns" if is_text else name)
        if is_text:
            categories = sorted(set(values))
            nodes.append(_ml_node("OneHotEncoder", [name], [f"{name}_one_hot"], cats_strings=categories))
            nodes.append(helper.make_node("Flatten", [f"{name}_one_hot"], tensors[-1:]))
        own = [values == category for category in categories] if is_text else [values]
        columns += own
        directions += [_DIRECTIONS.get(name, 0)] * len(own)
    trees = _boost(np.array(columns, float), np.array(directions), defaulted)
    nodes.append(helper.make_node("Concat", tensors, ["columns"], axis=1))
    nodes.append(_ml_node("TreeEnsembleClassifier", ["columns"], ["label", "probabilities"], **trees))
    outputs = [
        helper.make_tensor_value_info("label", TensorProto.INT64, [None]),
        helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, [None, 2]),
    ]
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", 3)]
    model = helper.make_model(helper.make_graph(nodes, "demo", inputs, outputs), opset_imports=opsets, ir_version=8)
    return bytes(model.SerializeToString())


def _ml_node(operator: str, inputs: list[str], outputs: list[str], **attributes: Any) -> Any:
    return helper.make_node(operator, inputs, outputs, domain="ai.onnx.ml", **attributes)


def _boost(columns: Floats, directions: Ints, defaulted: Bools) -> dict[str, Any]:
    """Fit trees by Newton boosting on binned columns, and return them as a TreeEnsembleClassifier's attributes."""
    edges = np.quantile(columns, np.arange(1, _BINS) / _BINS, axis=1, method="lower").T
    bins = np.array([np.searchsorted(own, column) for own, column in zip(edges, columns, strict=True)])
    base = round(float(np.log(defaulted.mean() / (1 - defaulted.mean()))), 4)
    log_odds = np.full(len(defaulted), base)
    attributes = defaultdict(list)
    for tree in range(_TREES):
        probability = 1 / (1 + np.exp(-log_odds))
        residual = defaulted - probability
        hessian = probability * (1 - probability)
        waiting = [(0, np.arange(len(defaulted)))]  # node n's children are 2n + 1 and 2n + 2
        for node, rows in waiting:
            split = None
            if node < 2**_DEPTH - 1:
                split = _best_split(bins[:, rows], residual[rows], hessian[rows], directions)
            column, edge = split or (0, 0)
            entry = {
                "nodes_treeids": tree,
                "nodes_nodeids": node,
                "nodes_modes": "BRANCH_LEQ" if split else "LEAF",
                "nodes_featureids": column,
                "nodes_values": float(edges[column, edge]),
                "nodes_truenodeids": 2 * node + 1 if split else 0,
                "nodes_falsenodeids": 2 * node + 2 if split else 0,
            }
            if split:
                low = bins[column, rows] <= edge
                waiting += [(2 * node + 1, rows[low]), (2 * node + 2, rows[~low])]
            else:
                value = round(float(_LEARNING_RATE * residual[rows].sum() / (hessian[rows].sum() + _RIDGE)), 4)
                log_odds[rows] += value
                entry |= {"class_treeids": tree, "class_nodeids": node, "class_ids": 0, "class_weights": value}
            for name, item in entry.items():
                attributes[name].append(item)
    return {**attributes, "base_values": [base], "classlabels_int64s": [0, 1], "post_transform": "LOGISTIC"}


def _best_split(bins: Ints, residual: Floats, hessian: Floats, directions: Ints) -> tuple[int, int] | None:
    """Return the column and edge with the greatest Newton gain, or None if none gains much."""
    low_residual = np.cumsum([np.bincount(column, residual, _BINS) for column in bins], axis=1)
    low_hessian = np.cumsum([np.bincount(column, hessian, _BINS) for column in bins], axis=1)
    low = low_residual / (low_hessian + _RIDGE)
    high = (residual.sum() - low_residual) / (hessian.sum() - low_hessian + _RIDGE)
    gain = low * low_residual + high * (residual.sum() - low_residual) - residual.sum() ** 2 / (hessian.sum() + _RIDGE)
    gain[(high - low) * directions[:, None] < 0] = 0
    column, edge = divmod(int(gain.argmax()), _BINS)
    return (column, edge) if gain[column, edge] > 2 else None
