"""Find how far a graph's preprocessing keeps each column a line in its feature.

Gradients are read from there on, so that a logarithm or a hinge on one feature is a layer like any other.
"""

from collections.abc import Set

import numpy as np
import onnx

from onnxplain.engine.model.onnx.cutting import is_linear
from onnxplain.engine.model.onnx.graph import attributes, reads
from onnxplain.engine.model.onnx.lineage import Lineage


def affine_tensors(lineage: Lineage, sloped: Set[int]) -> set[str]:
    """Return the tensors whose every column is affine in one `sloped` feature, or any function of one other feature.

    Whether a value is missing does not change as it moves, so imputers and their indicators count as affine.
    """
    found = {value.name for value in lineage.graph.inputs} & lineage.tags.keys()
    for node in lineage.nodes:
        reads_affine = all(name in found for name in reads(node) if name in lineage.tags)
        for name in filter(lineage.is_separable, node.output):
            if sloped.isdisjoint(lineage.features_in(name)) or (reads_affine and _keeps_affine(lineage, node)):
                found.add(name)
    return found


def _keeps_affine(lineage: Lineage, node: onnx.NodeProto) -> bool:
    """A condition that is affine in a feature is constant in it."""
    if node.op_type == "Imputer":
        return bool(np.isnan(attributes(node).get("replaced_value_float", 0.0)))
    return node.op_type in ("IsNaN", "Not", "Where") or is_linear(lineage, node)
