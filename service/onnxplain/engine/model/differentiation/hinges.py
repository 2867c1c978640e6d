"""Every piecewise-linear operator as a chain of hinges."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from onnxplain.engine.arrays import Floats
from onnxplain.engine.model.form.circuit import AffineMap, Step

BELOW = -1
ABOVE = 1


class Hinge(NamedTuple):
    """It leaves a value as it is on one side of its knot, and goes on from the knot with its own slope on the other."""

    knot: AffineMap
    side: int  # where the slope applies: BELOW or ABOVE the knot
    slope: Floats  # by unit


class Chain(NamedTuple):
    value: AffineMap
    hinges: list[Hinge]  # applied to it in turn


def as_hinges(step: Step) -> Chain | None:
    """Return None unless the step is piecewise linear in all that varies."""
    value, *others = step.arguments
    flat = np.zeros(len(value.offsets))
    zero = AffineMap(csr_array(value.weights.shape), flat)
    match step.name, others:
        case "Relu", []:
            return Chain(value, [Hinge(zero, BELOW, flat)])
        case "Abs", []:
            return Chain(value, [Hinge(zero, BELOW, flat - 1)])
        case "LeakyRelu", [slope] if is_constant(slope):
            return Chain(value, [Hinge(zero, BELOW, slope.offsets)])
        case "Clip", [low, high]:
            return Chain(value, [Hinge(low, BELOW, flat), Hinge(high, ABOVE, flat)])
        case "Max" | "Min", _:
            # A term that varies comes first: a huge constant there would swallow the others.
            value, *others = sorted(step.arguments, key=is_constant)
            return Chain(value, [Hinge(other, BELOW if step.name == "Max" else ABOVE, flat) for other in others])
    return None


def is_constant(affine: AffineMap) -> bool:
    return not affine.weights.count_nonzero()
