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
from onnxplain.engine.model.form.operators import OPERATORS, SLIGHT, Directions, Operator, Range

LARGEST = 1e38
PROBABILITY_ERROR = 2e-6  # of onnxruntime's
_ROUNDING = 2.0**-24
# A crossing is searched for among all numbers of about this size or less, on a scale that is finest near zero.
FURTHEST_SUM = 1e30
_REACH = np.arcsinh(FURTHEST_SUM)
_SEARCH_POINTS = 257
_SEARCH_ROUNDS = 7
_ANY = Range(-np.inf, np.inf)


class Affine(NamedTuple):
    """A constant plus multiples of numbered variables."""

    terms: tuple[tuple[int, float], ...] = ()
    offset: float = 0.0

    def value(self, variables: Sequence[Floats]) -> Floats:
        total = np.asarray(self.offset)
        for variable, factor in self.terms:
            total = total + factor * variables[variable]
        return total

    @property
    def rounding(self) -> float:
        """The most that float32 can lose in working it out, as a share of what it adds."""
        is_a_copy = self.offset == 0 and [abs(factor) for _, factor in self.terms] == [1]
        return 0 if is_a_copy or not self.terms else _ROUNDING * (len(self.terms) + 4)


class Curve(NamedTuple):
    """One curved operator on its arguments."""

    name: str
    operator: Operator
    arguments: tuple[Affine, ...]
    directions: Directions

    @property
    def domains(self) -> tuple[Range, ...]:
        """Where each argument is known to lie. A bound that strays past that could turn the operator's direction."""
        match self.name, self.directions:
            case "Mul", (int(second_sign), int(first_sign)):
                return _signed(first_sign, SLIGHT), _signed(second_sign, SLIGHT)
            case "Div", (_, direction):
                return _signed(-direction, SLIGHT) if direction else _ANY, Range(1 / LARGEST, np.inf)
            case "Abs" | "IsNotZero", (int(sign),):
                return (_signed(sign, 0),)
            case "Pow", (_, 0):
                return _signed(1, 0), _ANY
        return (_ANY,) * len(self.arguments)


def _signed(sign: int, leeway: float) -> Range:
    return Range(-leeway, np.inf) if sign > 0 else Range(-np.inf, leeway)


class Bounds(NamedTuple):
    low: Floats
    high: Floats


@dataclass(frozen=True, eq=False)
class Link:
    """A function that never falls as any of its sums rises. The variables are the sums, and then each curve's value."""

    curves: tuple[Curve, ...]
    output: Affine
    _crossings: LRUCache[tuple[float, str], float] = field(default_factory=lambda: LRUCache(64), repr=False)

    @property
    def has_steps(self) -> bool:
        """Might it be flat somewhere? Only a curve that onnxruntime works out exactly can show that."""
        return any(curve.operator.relative_error == curve.operator.absolute_error == 0 for curve in self.curves)

    def value(self, sums: Floats) -> Floats:
        """Apply the link to (sums, ...), in float64."""
        variables = list(sums)
        with np.errstate(all="ignore"):
            for curve in self.curves:
                variables.append(curve.operator.value(*(one.value(variables) for one in curve.arguments)))
            return self.output.value(variables)

    def bounds(self, low: Floats, high: Floats) -> Bounds:
        """Return what onnxruntime can make of any sums between `low` and `high`, each (sums, ...), rounding and all."""
        with np.errstate(all="ignore"):
            return _bound_affine(self.output, self._bound_variables(low, high))

    def is_flat(self, low: Floats, high: Floats, is_fixed: Bools | None = None) -> Bools:
        """Does onnxruntime give one output for all sums between `low` and `high`? `is_fixed` marks sums that stay."""
        flags = list(np.zeros(low.shape, bool) if is_fixed is None else is_fixed)

        def reads_only_flat(affines: Sequence[Affine]) -> Bools:
            return np.asarray(np.all([flags[variable] for one in affines for variable, _ in one.terms], axis=0))

        if not self.has_steps:
            return np.asarray(np.all(flags, axis=0))
        with np.errstate(all="ignore"):
            values = self._bound_variables(low, high)[len(low) :]
        for curve, value in zip(self.curves, values, strict=True):
            flags.append(reads_only_flat(curve.arguments) | (value.low == value.high))
        return reads_only_flat([self.output])

    def plateau(self, low: Floats, high: Floats) -> Bounds:
        """Widen one box of sums in which the link is flat, a side at a time, as far as it stays so."""
        box = np.array([low, high])
        for place in range(len(low)):
            for side in (0, 1):
                box[side, place] = self._flat_until(box, side, place)
        return Bounds(*box)

    def _flat_until(self, box: Floats, side: int, place: int) -> float:
        outward = 1 if side else -1
        own = outward * box[side, place]

        def is_bent(ends: Floats) -> Bools:
            boxes = np.repeat(box[:, :, None], len(ends), axis=2)
            boxes[side, place] = outward * np.maximum(ends, own)
            return ~self.is_flat(*boxes)

        return outward * float(np.clip(_bracket(is_bent)[0], own, FURTHEST_SUM))

    def _bound_variables(self, low: Floats, high: Floats) -> list[Bounds]:
        variables = [Bounds(*ends) for ends in zip(low, high, strict=True)]
        for curve in self.curves:
            variables.append(_bound_curve(curve, [_bound_affine(one, variables) for one in curve.arguments]))
        return variables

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
            before, after = _bracket(lambda sums: is_past(self.bounds(sums[None], sums[None])))
            self._crossings[output, side] = before if side == "below" else after
        return self._crossings[output, side]


def _bracket(is_past: Callable[[Floats], Bools]) -> tuple[float, float]:
    """Return two close sums between which `is_past` turns true. They are infinite if it always or never is."""
    before = -_REACH
    after = _REACH
    for _ in range(_SEARCH_ROUNDS):
        points = np.linspace(before, after, _SEARCH_POINTS)
        past = is_past(np.sinh(points))
        if past[0] or not past[-1]:
            end = -np.inf if past[0] else np.inf
            return end, end
        before, after = points[past.argmax() - 1 : past.argmax() + 1]
    return float(np.sinh(before)), float(np.sinh(after))


def _bound_affine(affine: Affine, variables: Sequence[Bounds]) -> Bounds:
    """Each end is moved out by what float32 can lose in working that end out."""
    rounding = affine.rounding
    low = np.asarray(affine.offset - rounding * abs(affine.offset))
    high = np.asarray(affine.offset + rounding * abs(affine.offset))
    for variable, factor in affine.terms:
        least, greatest = variables[variable] if factor > 0 else variables[variable][::-1]
        low = low + factor * least - rounding * np.abs(factor * least)
        high = high + factor * greatest + rounding * np.abs(factor * greatest)
    return Bounds(low, high)


def _bound_curve(curve: Curve, arguments: Sequence[Bounds]) -> Bounds:
    operator = curve.operator
    domains = zip(arguments, curve.domains, strict=True)
    arguments = [one if domain is _ANY else Bounds(*np.clip(one, *domain)) for one, domain in domains]
    ends = [one[::-1] if way == -1 else one for one, way in zip(arguments, curve.directions, strict=True)]
    # fmax and fmin also take NaN to the furthest end.
    low = np.minimum(np.fmax(operator.value(*(end[0] for end in ends)), -LARGEST), LARGEST)
    high = np.maximum(np.fmin(operator.value(*(end[1] for end in ends)), LARGEST), -LARGEST)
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
