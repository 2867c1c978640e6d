"""Multiples of a feature's step, worked out so that each is the float nearest to its decimal."""

from fractions import Fraction

import numpy as np

from onnxplain.engine.arrays import Floats, Ints

_LARGEST_DIGITS = 10**15


def multiples_of(step: Fraction, multiples: Floats | Ints) -> Floats:
    return np.asarray(multiples * float(step.numerator) / float(step.denominator) + 0.0)


def largest_multiple(step: Fraction) -> int:
    """Return how many multiples of a step a float can tell apart, on each side of zero."""
    return _LARGEST_DIGITS // step.numerator
