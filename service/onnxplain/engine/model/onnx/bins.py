"""Prove, from the operators, that a feature is read only by comparing it with constants, as an EBM's bins do.

Then its prepared columns stay the same between two of those constants, whatever is looked up afterwards.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import onnx

from onnxplain.engine.arrays import Floats
from onnxplain.engine.model.onnx.lineage import JOINS, MOVES, Lineage

_COMPARISONS = {"Greater", "GreaterOrEqual", "Less", "LessOrEqual"}


def bin_edges(lineage: Lineage, prepared: Sequence[str]) -> dict[int, Floats]:
    """Return the ascending constants of each feature that reaches the `prepared` tensors through comparisons alone."""
    copies = {value.name for value in lineage.graph.inputs}  # the tensors that may hold a feature's own value
    edges = defaultdict[int, list[Floats]](list)
    unbinned: set[int] = set()
    for node in lineage.graph.ancestors(prepared):
        features = {feature for tensor in copies.intersection(node.input) for feature in lineage.features_in(tensor)}
        if not features:
            continue
        constants = [lineage.values[tensor] for tensor in node.input if tensor and tensor not in lineage.tags]
        if _copies(node, lineage):
            copies.update(node.output)
        elif node.op_type in _COMPARISONS and constants:
            for feature in features:
                edges[feature].append(np.ravel(constants[0]).astype(np.float64))
        else:
            unbinned |= features
    unbinned.update(feature for tensor in copies.intersection(prepared) for feature in lineage.features_in(tensor))
    return {feature: np.unique(np.concatenate(own)) for feature, own in edges.items() if feature not in unbinned}


def _copies(node: onnx.NodeProto, lineage: Lineage) -> bool:
    """Does a node hand values on unchanged, but for rounding them to float32?"""
    if node.op_type == "Cast":
        return lineage.values[node.output[0]].dtype in (np.float32, np.float64)
    return node.op_type in JOINS or (node.op_type in MOVES and lineage.tags.keys().isdisjoint(node.input[1:]))
