"""Bound how a network's output can change as its columns do, wherever they start.

An activation's change is its argument's times some slope between its least and its greatest. Intervals of change are
carried through the layers, so the bound holds for all inputs at once, and is loose for the same reason.
"""

import numpy as np

from onnxplain.engine.arrays import Floats
from onnxplain.engine.model.form.bodies import Network
from onnxplain.engine.model.form.circuit import AffineMap, Step
from onnxplain.engine.model.form.link import Bounds
from onnxplain.engine.model.form.operators import LAYER_NORMALIZATION, Range

# The least and the greatest slope, in the one argument that is no constant.
_SLOPES = dict.fromkeys(("Clip", "Max", "Min", "Relu", "Softplus", "Tanh"), (0.0, 1.0)) | {
    "Abs": (-1.0, 1.0),
    "Gelu": (-0.13, 1.13),
    "GeluByTanh": (-0.13, 1.13),
    "Sigmoid": (0.0, 0.25),
}
_BY_DIRECTION = {1: (0.0, np.inf), -1: (-np.inf, 0.0)}


def least_changes(network: Network, changes: Floats) -> Floats:
    """Return a lower bound on the output's change for each row of `changes`, which is (cases, columns)."""
    low = np.zeros((network.output.weights.shape[1], len(changes)))
    low[: changes.shape[1]] = changes.T
    variables = Bounds(low, low.copy())
    for layer in network.layers:
        variables.low[layer.variables], variables.high[layer.variables] = _through(layer, variables)
    return np.asarray(_changes_of(network.output, variables).low[0])


def _changes_of(sums: AffineMap, variables: Bounds) -> Bounds:
    rising = sums.weights.maximum(0)
    falling = sums.weights.minimum(0)
    rising.eliminate_zeros()  # Zero times an unbounded change is no change.
    falling.eliminate_zeros()
    return Bounds(rising @ variables.low + falling @ variables.high, rising @ variables.high + falling @ variables.low)


def _through(layer: Step, variables: Bounds) -> Bounds:
    low = np.zeros((len(layer.variables), variables.low.shape[1]))
    high = low.copy()
    for argument, slopes in zip(layer.arguments, _slopes(layer), strict=True):
        changes = np.array(_changes_of(argument, variables))
        if layer.operator is LAYER_NORMALIZATION:  # Each unit moves all the others.
            changes = np.abs(changes).max(axis=1, keepdims=True)
        with np.errstate(invalid="ignore"):
            corners = np.array(
                [np.where((change == 0) | (slope == 0), 0, change * slope) for change in changes for slope in slopes]
            )
        low += corners.min(axis=0)
        high += corners.max(axis=0)
    return Bounds(low, high)


def _slopes(layer: Step) -> list[tuple[float, float]]:
    """Return the least and the greatest slope in each argument."""
    assert layer.operator
    if layer.name in _SLOPES:
        return [_SLOPES[layer.name]] * len(layer.arguments)
    ranges = [
        Range(-np.inf, np.inf) if one.weights.count_nonzero() else Range(one.offsets.min(), one.offsets.max())
        for one in layer.arguments
    ]
    if layer.name == "LeakyRelu":
        return [(min(ranges[1].low, 1), max(ranges[1].high, 1)), (-np.inf, np.inf)]
    return [_BY_DIRECTION.get(way or 0, (-np.inf, np.inf)) for way in layer.operator.directions(ranges)]
