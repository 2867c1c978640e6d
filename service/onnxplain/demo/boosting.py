"""A small gradient-boosting trainer that writes ONNX, so that the demo needs no training library."""

from collections import defaultdict
from typing import Any

import numpy as np
import polars as pl
from onnx import TensorProto, helper

from onnxplain.engine.arrays import Bools, Floats, Ints

_TREES, _DEPTH, _BINS, _RATE, _RIDGE = 60, 3, 32, 0.15, 20.0
# A split must agree with common sense, so that the demo's advice does.
_RISKIER = {"debt", "debt_ratio", "loan_amount", "card_use", "late_payments"}
_SAFER = {"income", "years_employed", "savings"}


def train_model(applicants: pl.DataFrame, defaulted: Bools) -> bytes:
    """Return a classifier with one input for each column, and categories one-hot encoded inside the graph."""
    inputs, nodes, tensors, columns, directions = [], [], [], [], []
    for series in applicants:
        name, values, is_text = series.name, series.to_numpy(), series.dtype == pl.String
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
        directions += [(name in _RISKIER) - (name in _SAFER)] * len(own)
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
    edges = np.quantile(columns, np.arange(1, _BINS) / _BINS, axis=1, method="lower").T
    bins = np.array([np.searchsorted(own, column) for own, column in zip(edges, columns, strict=True)])
    base = round(float(np.log(defaulted.mean() / (1 - defaulted.mean()))), 4)
    log_odds, lists = np.full(len(defaulted), base), defaultdict(list)
    for tree in range(_TREES):
        probability = 1 / (1 + np.exp(-log_odds))
        pull, weight = defaulted - probability, probability * (1 - probability)
        waiting = [(0, np.arange(len(defaulted)))]  # node n's children are 2n + 1 and 2n + 2
        for node, rows in waiting:
            split = _best_split(bins[:, rows], pull[rows], weight[rows], directions) if node < 2**_DEPTH - 1 else None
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
                value = round(float(_RATE * pull[rows].sum() / (weight[rows].sum() + _RIDGE)), 4)
                log_odds[rows] += value
                entry |= {"class_treeids": tree, "class_nodeids": node, "class_ids": 0, "class_weights": value}
            for name, item in entry.items():
                lists[name].append(item)
    return {**lists, "base_values": [base], "classlabels_int64s": [0, 1], "post_transform": "LOGISTIC"}


def _best_split(bins: Ints, pull: Floats, weight: Floats, directions: Ints) -> tuple[int, int] | None:
    """Return the column and edge with the greatest Newton gain, or None if none gains much."""
    low_pull, low_weight = (np.cumsum([np.bincount(own, of, _BINS) for own in bins], axis=1) for of in (pull, weight))
    low, high = low_pull / (low_weight + _RIDGE), (pull.sum() - low_pull) / (weight.sum() - low_weight + _RIDGE)
    gain = low * low_pull + high * (pull.sum() - low_pull) - pull.sum() ** 2 / (weight.sum() + _RIDGE)
    gain[(high - low) * directions[:, None] < 0] = 0
    column, edge = divmod(int(gain.argmax()), _BINS)
    return (column, edge) if gain[column, edge] > 2 else None
