"""Prove, from the operators, that a feature's prepared columns each move one way as it rises.

Then a column's values between two values of the feature lie between its values at those two.
"""

from collections.abc import Sequence

import numpy as np
import onnx

from onnxplain.engine.model.onnx.graph import attributes
from onnxplain.engine.model.onnx.lineage import JOINS, MOVES, Lineage

# On floats, with constants for the other inputs. Rounding keeps order, so these are monotone as computed too.
_IN_FIRST_INPUT = {"BatchNormalization", "Cast", "Ceil", "Clip", "Div", "Floor", "Neg", "Relu", "Round", "Scaler"}
_IN_ANY_INPUT = {"Add", "Max", "Min", "Mul", "Sub"}


def monotone_features(lineage: Lineage, prepared: Sequence[str], count: int) -> frozenset[int]:
    """Return those of `count` features that reach the `prepared` tensors through monotone operators alone."""
    others = {
        feature
        for node in lineage.graph.ancestors(prepared)
        if not _is_monotone(node, lineage)
        for tensor in node.output
        for feature in lineage.features_in(tensor)
    }
    return frozenset(range(count)) - others


def _is_monotone(node: onnx.NodeProto, lineage: Lineage) -> bool:
    operator = node.op_type
    varying = [place for place, tensor in enumerate(node.input) if tensor in lineage.tags]
    if not varying or operator in JOINS or (operator in MOVES and varying == [0]):
        return True
    # Whether a value is missing does not change as it rises, so an imputer's Where keeps to one branch.
    condition = lineage.graph.producer(node.input[0]) if operator == "Where" else node
    if condition is not None and condition.op_type == "IsNaN":
        return True
    output = lineage.values.get(node.output[0])
    if not isinstance(output, np.ndarray) or output.dtype.kind != "f":  # an integer can wrap around
        return False
    if operator == "Imputer":
        return bool(np.isnan(attributes(node).get("replaced_value_float", 0.0)))
    return (operator in _IN_FIRST_INPUT and varying == [0]) or (operator in _IN_ANY_INPUT and len(varying) == 1)
