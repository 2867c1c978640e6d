"""A piecewise-linear network as one list of units, in the arrays that the kernels read."""

from typing import NamedTuple

import numpy as np

from onnxplain.engine.arrays import Bools, Floats, Ints
from onnxplain.engine.model.differentiation.hinges import BELOW, Hinge, as_hinges, is_constant
from onnxplain.engine.model.form.bodies import Network
from onnxplain.engine.model.form.circuit import AffineMap, Step

_MAX_WEIGHTS = 2**23  # counting the zeros


class Bends(NamedTuple):
    """Each unit's activation. It is the identity between two knots, and goes on from each with a slope of its own."""

    left_knot: Floats
    right_knot: Floats
    left_slope: Floats
    right_slope: Floats
    is_softplus: Floats  # 1 where it is that instead, as in a softmax (see softmax.py)


class Units(NamedTuple):
    """A unit bends a weighted sum of the columns and of earlier units. The last unit is the output, and has no bend."""

    weights: Floats  # (columns + units, units)
    weights_in: Floats  # (units, units): the units' part of `weights`, transposed
    feeds: Ints  # (columns + units, 2): the run of each row of `weights` that is not zero
    reads: Ints  # (units, 2): the same for `weights_in`
    offsets: Floats
    bends: Bends
    rounding: Floats  # how far onnxruntime may be from a unit's sum, as a share of its terms' magnitudes


class _Layer(NamedTuple):
    sums: AffineMap
    bends: tuple[Floats | float, ...]  # in the order of `Bends`


def has_bounds(network: Network) -> bool:
    """Can `units_of` take this network?"""
    variables = network.output.weights.shape[1]
    return variables**2 <= _MAX_WEIGHTS and all(_layer(step) is not None for step in network.layers)


def units_of(network: Network, columns: int) -> Units:
    """The rounding is twice the most that float32 can lose in a dot product, in any order."""
    layers = [*filter(None, map(_layer, network.layers)), _Layer(network.output, (0, 0, 1, 1, 0))]
    variables = np.concatenate([np.arange(columns), *(step.variables for step in network.layers)])
    read = np.vstack([layer.sums.weights[:, variables].toarray() for layer in layers])
    weights_in = np.pad(read, ((0, 0), (0, 1)))  # Nothing reads the output.
    bends = np.hstack([np.broadcast_arrays(layer.sums.offsets, *layer.bends)[1:] for layer in layers])
    return Units(
        weights=np.ascontiguousarray(weights_in.T),
        weights_in=np.ascontiguousarray(weights_in[:, columns:]),
        feeds=_runs(weights_in.T != 0),
        reads=_runs(weights_in[:, columns:] != 0),
        offsets=np.concatenate([layer.sums.offsets for layer in layers]),
        bends=Bends(*bends.astype(np.float64)),
        rounding=2.0**-23 * (np.count_nonzero(weights_in, axis=1) + 4),
    )


def _layer(step: Step) -> _Layer | None:
    """Return None unless the step bends one argument, at constant knots and by constant slopes."""
    if step.name == "Softplus":
        return _Layer(step.arguments[0], (0, 0, 0, 1, 1))
    chain = as_hinges(step)
    if chain is None or not all(is_constant(hinge.knot) for hinge in chain.hinges):
        return None
    match chain.hinges:
        case [Hinge(knot, side, slope)]:
            slopes = (slope, 1) if side == BELOW else (1, slope)
            return _Layer(chain.value, (knot.offsets, knot.offsets, *slopes, 0))
        case [low, high] if low.side != high.side:
            left_knot = np.minimum(low.knot.offsets, high.knot.offsets)
            return _Layer(chain.value, (left_knot, high.knot.offsets, low.slope, high.slope, 0))
    return None


def _runs(is_used: Bools) -> Ints:
    """Return where each row's marks start and stop."""
    stops = np.where(is_used.any(axis=1), is_used.shape[1] - is_used[:, ::-1].argmax(axis=1), 0)
    return np.column_stack([is_used.argmax(axis=1), stops])
