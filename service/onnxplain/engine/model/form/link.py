"""Links: the functions that lead from a model's sums to its output on a scale.

A target on the output is a target on the sums, so a link keeps the solvers' proofs. It does not keep exact Shapley
values, which do not pass through a curve.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from onnxplain.engine.arrays import Bools, Floats
from onnxplain.engine.model.form.operators import OPERATORS, Directions, Operator

_LARGEST = 1e38
_ROUNDING = 2.0**-24
# A crossing is searched for among all numbers of about this size or less, on a scale that is finest near zero.
_REACH = np.arcsinh(1e30)
_SEARCH_POINTS = 257
_SEARCH_ROUNDS = 7


class Affine(NamedTuple):
    """A constant plus multiples of numbered variables."""

    terms: tuple[tuple[int, float], ...] = ()
    offset: float = 0.0

    def value(self, variables: Sequence[Floats]) -> Floats:
        total = np.asarray(self.offset)
        for variable, factor in self.terms:
            total = total + factor * variables[variable]
        return total


class Curve(NamedTuple):
    """One curved operator on its arguments."""

    name: str
    operator: Operator
    arguments: tuple[Affine, ...]
    directions: Directions


class Bounds(NamedTuple):
    low: Floats
    high: Floats


@dataclass(frozen=True, eq=False)
class Link:
    """A function that never falls as any of its sums rises. The variables are the sums, and then each curve's value."""

    curves: tuple[Curve, ...]
    output: Affine
    _crossings: LRUCache[tuple[float, str], float] = field(default_factory=lambda: LRUCache(64), repr=False)

    def value(self, sums: Floats) -> Floats:
        """Apply the link to (sums, ...), in float64."""
        variables = list(sums)
        with np.errstate(all="ignore"):
            for curve in self.curves:
                variables.append(curve.operator.value(*(one.value(variables) for one in curve.arguments)))
            return self.output.value(variables)

    def bounds(self, low: Floats, high: Floats) -> Bounds:
        """Return what onnxruntime can make of any sums between `low` and `high`, each (sums, ...), rounding and all."""
        variables = [Bounds(*ends) for ends in zip(low, high, strict=True)]
        with np.errstate(all="ignore"):
            for curve in self.curves:
                variables.append(_bound_curve(curve, [_bound_affine(one, variables) for one in curve.arguments]))
            return _bound_affine(self.output, variables)

    def surely_below(self, output: float) -> float:
        """For a link of one sum: wherever the sum is under the result, onnxruntime gives less than `output`."""
        return self._crossing(output, "below", lambda bounds: bounds.high >= output)

    def surely_above(self, output: float) -> float:
        """For a link of one sum: wherever the sum is over the result, onnxruntime gives more than `output`."""
        return self._crossing(output, "above", lambda bounds: bounds.low > output)

    def _crossing(self, output: float, side: str, is_past: Callable[[Bounds], Bools]) -> float:
        if self is IDENTITY:
            return output
        if (output, side) not in self._crossings:
            before, after = self._bracket(is_past)
            self._crossings[output, side] = before if side == "below" else after
        return self._crossings[output, side]

    def _bracket(self, is_past: Callable[[Bounds], Bools]) -> tuple[float, float]:
        """Return two close sums between which `is_past` turns true. They are infinite if it always or never is."""
        before = -_REACH
        after = _REACH
        for _ in range(_SEARCH_ROUNDS):
            points = np.linspace(before, after, _SEARCH_POINTS)
            sums = np.sinh(points)[None]
            past = is_past(self.bounds(sums, sums))
            if past[0] or not past[-1]:
                end = -np.inf if past[0] else np.inf
                return end, end
            before, after = points[past.argmax() - 1 : past.argmax() + 1]
        return float(np.sinh(before)), float(np.sinh(after))


def _bound_affine(affine: Affine, variables: Sequence[Bounds]) -> Bounds:
    """Each end is moved out by what float32 can lose in working that end out."""
    is_a_copy = affine.offset == 0 and [abs(factor) for _, factor in affine.terms] == [1]
    rounding = 0 if is_a_copy or not affine.terms else _ROUNDING * (len(affine.terms) + 4)
    low = np.asarray(affine.offset - rounding * abs(affine.offset))
    high = np.asarray(affine.offset + rounding * abs(affine.offset))
    for variable, factor in affine.terms:
        least, greatest = variables[variable] if factor > 0 else variables[variable][::-1]
        low = low + factor * least - rounding * np.abs(factor * least)
        high = high + factor * greatest + rounding * np.abs(factor * greatest)
    return Bounds(low, high)


def _bound_curve(curve: Curve, arguments: Sequence[Bounds]) -> Bounds:
    operator = curve.operator
    if curve.name == "Div":  # Rounding may take its bound past zero, which the denominator itself never is.
        arguments = [arguments[0], Bounds(*np.maximum(arguments[1], 1 / _LARGEST))]
    ends = [one[::-1] if way == -1 else one for one, way in zip(arguments, curve.directions, strict=True)]
    low = np.nan_to_num(operator.value(*(end[0] for end in ends)), nan=-np.inf).clip(-_LARGEST, _LARGEST)
    high = np.nan_to_num(operator.value(*(end[1] for end in ends)), nan=np.inf).clip(-_LARGEST, _LARGEST)
    return Bounds(
        low - operator.relative_error * np.abs(low) - operator.absolute_error,
        high + operator.relative_error * np.abs(high) + operator.absolute_error,
    )


def single(variable: int) -> Affine:
    return Affine(((variable, 1.0),))


IDENTITY = Link((), single(0))
SIGMOID = Link((Curve("Sigmoid", OPERATORS["Sigmoid"], (single(0),), (1,)),), single(1))


def logit(probability: Floats) -> Floats:
    """Return the log-odds of probabilities, which is infinite at 0 and at 1."""
    with np.errstate(all="ignore"):
        return np.asarray(np.log(probability) - np.log1p(-probability))
