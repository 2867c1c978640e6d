"""Find how far a graph's preprocessing keeps each column a line in its feature.

Gradients are read from there on, so that a logarithm or a hinge on one feature is a layer like any other.
"""

from collections.abc import Iterator, Set

import numpy as np
import onnx

from onnxplain.engine.model.onnx.boundary import PreprocessingBoundary, find_boundary
from onnxplain.engine.model.onnx.cutting import is_linear
from onnxplain.engine.model.onnx.graph import attributes, reads
from onnxplain.engine.model.onnx.lineage import Lineage


def affine_boundaries(lineage: Lineage, tensor: str, sloped: Set[int]) -> Iterator[PreprocessingBoundary]:
    """Yield the last boundary whose columns are affine, which rounds as the graph does, and then the first.

    At the first, a feature is one column. Only there can `Where(x < 1, 1 - x, x - 1)` be seen to be continuous.
    """
    tensors = _affine_tensors(lineage, sloped)
    last = find_boundary(lineage.graph, lineage, tensor, tensors)
    if last is not None:
        yield last
    inputs = {value.name for value in lineage.graph.inputs}
    earliest = (name for name in tensors if name in inputs or sloped.isdisjoint(lineage.features_in(name)))
    first = find_boundary(lineage.graph, lineage, tensor, earliest)
    if first is not None and any(node.op_type == "Where" for node in lineage.nodes):
        yield first


def _affine_tensors(lineage: Lineage, sloped: Set[int]) -> set[str]:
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
