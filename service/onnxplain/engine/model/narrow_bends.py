"""Tell, from the arguments of a graph's curved operators at points along a path, if one may have bent unseen.

An activation does all its bending within a few units of zero. The output can be the same at two points and have a
spike between them, but then some argument goes there and back, and so is both steep and, for its speed, near zero.
"""

import numpy as np

from onnxplain.engine.arrays import Bools, Columns, Floats
from onnxplain.engine.jit import kernel
from onnxplain.engine.model.onnx.lineage import Lineage

_STEEP = np.float32(2)  # from one point to the next
_NEAR = np.float32(4)
_ACTIVATIONS = {
    *("Abs", "Atan", "Celu", "Clip", "Elu", "Erf", "Exp", "Gelu", "Greater", "GreaterOrEqual", "HardSigmoid"),
    *("HardSwish", "LeakyRelu", "Less", "LessOrEqual", "Max", "Min", "Mish", "PRelu", "Relu", "Selu", "Sigmoid"),
    *("Sign", "Softplus", "Softsign", "Tanh"),
}


def activation_inputs(lineage: Lineage, tensor: str) -> list[str]:
    """Return the tensors, with a row for each record, that go into the activations that lead to a tensor."""
    nodes = lineage.graph.ancestors([tensor])
    names = (name for node in nodes if node.op_type in _ACTIVATIONS for name in node.input if name in lineage.tags)
    return [name for name in dict.fromkeys(names) if lineage.values[name].shape[:1] == (lineage.rows,)]


@kernel
def has_narrow_bend(arguments: Columns) -> Bools:
    """`arguments` is (stretches of path, points in order, units). The result has an entry for each stretch."""
    found = np.zeros(len(arguments), np.bool_)
    for stretch in range(len(arguments)):
        narrow = 0
        for point in range(1, arguments.shape[1]):
            before = arguments[stretch, point - 1]
            after = arguments[stretch, point]
            for unit in range(len(before)):
                change = abs(after[unit] - before[unit])
                reach = change + _NEAR
                narrow += (change > _STEEP) & ((abs(before[unit]) < reach) | (abs(after[unit]) < reach))
        found[stretch] = narrow > 0
    return found


@kernel
def turns_unseen(arguments: Floats) -> Bools:
    """A narrower test, for evenly spaced points: does an argument head for zero, and come back within one step?

    It does if the lines through the two points on either side both reach zero inside that step.
    """
    found = np.zeros(len(arguments), np.bool_)
    for stretch in range(len(arguments)):
        points = arguments[stretch]
        for point in range(2, len(points) - 1):
            for unit in range(points.shape[1]):
                before = points[point - 1, unit]
                after = points[point, unit]
                approach = (points[point - 2, unit] - before) * np.sign(before)
                retreat = (points[point + 1, unit] - after) * np.sign(before)
                if before * after > 0 and approach > _STEEP and retreat > _STEEP:
                    found[stretch] |= abs(before) / approach + abs(after) / retreat < 1
    return found
