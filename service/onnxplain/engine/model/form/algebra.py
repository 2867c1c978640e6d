"""Expressions over a circuit's variables, simplified as they are built.

Exporters spell one function in many ways. Here a share n / (n + r) becomes the sigmoid of log n − log r, and a
logarithm undoes `exp`. So a sigmoid or a softmax that is written out is the same expression as the operator.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from onnxplain.engine.model.form.link import Affine, Curve, single
from onnxplain.engine.model.form.operators import OPERATORS, SLIGHT, Operator, Range

_MAX_TERMS = 100_000
_LARGEST = 1e38
_TINY = 1e-300
_NEGLIGIBLE = 1e-30  # beside any calibrated probability but 0, and still a float32
ONE = Affine(offset=1.0)


class Unreadable(Exception):
    """The graph has no form that is known. The argument names what stopped the reading, as a sentence's subject."""


class Algebra:
    """Variables below `first_curve` are atoms, of which at most a range is known. Each later one is a curve's value."""

    def __init__(self, first_curve: int, ranges: dict[int, Range]) -> None:
        self.curves: dict[int, Curve] = {}
        self._first_curve = first_curve
        self._ranges = dict(ranges)
        self._known: dict[tuple[Operator, tuple[Affine, ...]], int] = {}
        self._terms = 0
        self._wholes: set[frozenset[int]] = set()  # of variables that sum to 1

    def combine(self, parts: Iterable[tuple[float, Affine]], offset: float = 0.0) -> Affine:
        """Return a weighted sum of expressions. Terms that cancel but for rounding are dropped."""
        factors = defaultdict[int, float](float)
        sizes = defaultdict[int, float](float)
        for weight, part in parts:
            offset += weight * part.offset
            for variable, factor in part.terms:
                kept = variable
                product = weight * factor
                if (mirror := self._mirror(variable)) in factors:  # σ(−a) is 1 − σ(a)
                    kept = mirror
                    offset += product
                    product = -product
                factors[kept] += product
                sizes[kept] += abs(product)
        for shares in self._wholes:
            if shares <= factors.keys() and np.ptp([factors[one] for one in shares]) == 0:
                offset += factors[min(shares)]
                factors.update(dict.fromkeys(shares, 0.0))
        terms = ((variable, factor) for variable, factor in factors.items() if abs(factor) > SLIGHT * sizes[variable])
        return Affine(tuple(sorted(terms)), offset)

    def difference(self, left: Affine, right: Affine) -> Affine:
        return self.combine([(1, left), (-1, right)])

    def range_of(self, affine: Affine) -> Range:
        low = affine.offset
        high = affine.offset
        for variable, factor in affine.terms:
            ends = [factor * end for end in self._ranges.get(variable, (-math.inf, math.inf))]
            low += min(ends)
            high += max(ends)
        return Range(low, high)

    def apply(self, name: str, *arguments: Affine) -> Affine:
        """Return the value of an operator of `OPERATORS`, or of Where."""
        if name == "Trunc" and self._may_wrap(arguments[0]):
            raise Unreadable("Cast to a whole number of a logarithm that may be infinite, with no Clip before it,")
        return self._simplified(name, arguments) or self.curve(name, OPERATORS[name], arguments)

    def curve(self, name: str, operator: Operator, arguments: Sequence[Affine]) -> Affine:
        if not any(argument.terms for argument in arguments):
            with np.errstate(all="ignore"):
                return Affine(offset=float(operator.value(*(np.float64(one.offset) for one in arguments))))
        key = operator, tuple(arguments)
        if key not in self._known:
            self._terms += sum(len(argument.terms) for argument in arguments)
            if self._terms > _MAX_TERMS:
                raise Unreadable(f"{name} in a link of more than {_MAX_TERMS:,} terms")
            ranges = [self.range_of(argument) for argument in arguments]
            curve = Curve(name, operator, tuple(arguments), operator.directions(ranges))
            variable = self._first_curve + len(self.curves)
            self._known[key] = variable
            self.curves[variable] = curve
            self._ranges[variable] = _range_of_curve(curve, ranges)
        return single(self._known[key])

    def log_odds(self, scores: Sequence[Affine], chosen: int) -> Affine:
        """Return the log-odds of one class of a softmax."""
        others = [score for index, score in enumerate(scores) if index != chosen]
        return self.difference(scores[chosen], self.apply("LogSumExp", *others)) if others else Affine(offset=math.inf)

    def softmax(self, scores: Sequence[Affine]) -> list[Affine]:
        shares = [self.apply("Sigmoid", self.log_odds(scores, chosen)) for chosen in range(len(scores))]
        variables = frozenset(variable for share in shares for variable, _ in share.terms)
        if len(variables) == len(scores):
            self._wholes.add(variables)
        return shares

    def logit(self, probability: Affine) -> Affine:
        rest = self.difference(ONE, probability)
        for sign, share in ((1, probability), (-1, rest)):
            if argument := self._argument_of("Sigmoid", share):
                return self.combine([(sign, argument)])
        return self.difference(self.apply("Log", probability), self.apply("Log", rest))

    def _simplified(self, name: str, arguments: Sequence[Affine]) -> Affine | None:
        match name, arguments:
            case "Abs", [value] if sign := self.range_of(value).sign:
                return self.combine([(sign, value)])
            case "Mul", ([value, Affine((), factor)] | [Affine((), factor), value]):
                return self.combine([(factor, value)])
            case "Div", [numerator, denominator]:
                return self._guarded_share(numerator, denominator) or self._quotient(numerator, denominator)
            case "Tanh", [value]:
                return self.combine([(2, self.apply("Sigmoid", self.combine([(2, value)])))], -1)
            case "Log", [value]:
                return self._logarithm(value)
            case "LogSumExp", [value]:
                return value
            case "Equal", [left, right] if self._is_never_zero(self.difference(left, right)):
                return Affine()
            case "IsNotZero", [value] if self._is_never_zero(value):
                return ONE
            case "Where", [condition, if_true, if_false]:
                gain = self.apply("Mul", condition, self.difference(if_true, if_false))
                return self.combine([(1, if_false), (1, gain)])
        return None

    def _is_never_zero(self, value: Affine) -> bool:
        """Float32 can close a slight gap: leaves that add up to just under 1 may still give a probability of 1."""
        low, high = self.range_of(value)
        return max(low, -high) > SLIGHT * abs(value.offset)

    def _may_wrap(self, value: Affine) -> bool:
        """A probability can round to 0 or 1, and a cast makes either infinite log-odds the lowest integer."""
        logarithms = (self._ranges[variable] for variable, curve in self.curves.items() if curve.name == "Log")
        return _is_unbounded(self.range_of(value)) and any(map(_is_unbounded, logarithms))

    def _quotient(self, numerator: Affine, denominator: Affine) -> Affine | None:
        if not denominator.terms:
            return self.combine([(1 / denominator.offset, numerator)]) if denominator.offset else None
        # The denominator must hold the numerator, or some multiple of it.
        if numerator.terms:
            variable, factor = numerator.terms[0]
            multiple = dict(denominator.terms).get(variable, 0) / factor
        else:
            multiple = denominator.offset / numerator.offset if numerator.offset else 0
        part = self.combine([(multiple, numerator)])
        rest = self.difference(denominator, part)
        if not multiple or self.range_of(part).sign != 1 or self.range_of(rest).sign != 1:
            return None
        log_odds = self.difference(self.apply("Log", part), self.apply("Log", rest))
        return self.combine([(1 / multiple, self.apply("Sigmoid", log_odds))])

    def _guarded_share(self, numerator: Affine, denominator: Affine) -> Affine | None:
        """scikit-learn shares k classes equally where their sum s is 0: (n + z) / (s + k·z), with z = 1 if s = 0.

        A negligible constant in place of z gives the same shares, and they visibly rise with n and fall with the rest.
        Shares of exactly 0 and 1 are common, and the clip shows that rounding takes none further.
        """
        for variable, _ in numerator.terms:
            curve = self.curves.get(variable)
            if curve is None or curve.name != "Equal" or curve.arguments[1] != Affine():
                continue
            total = self._argument_of("IsNotZero", curve.arguments[0])
            part, whole = (_substituted(one, variable, _NEGLIGIBLE) for one in (numerator, denominator))
            is_a_share = min(self.range_of(part).low, self.range_of(self.difference(whole, part)).low) > 0
            if is_a_share and total == _substituted(denominator, variable, 0.0):
                share = self._quotient(part, whole)
                return share and self.apply("Clip", share, Affine(), ONE)
        return None

    def _logarithm(self, value: Affine) -> Affine | None:
        """The logarithm of a sum of exponentials."""
        exponents = [Affine(offset=math.log(value.offset))] if value.offset > 0 else []
        for variable, factor in value.terms:
            argument = self._argument_of("Exp", single(variable))
            if argument is None or factor < 0:
                return None
            exponents.append(self.combine([(1, argument)], math.log(factor)))
        return self.apply("LogSumExp", *exponents) if value.terms and value.offset >= 0 else None

    def _argument_of(self, name: str, affine: Affine) -> Affine | None:
        """Return a, if the expression is the named curve of a and nothing else."""
        if len(affine.terms) == 1 and abs(affine.offset) <= SLIGHT:
            variable, factor = affine.terms[0]
            curve = self.curves.get(variable)
            if curve and curve.name == name and abs(factor - 1) <= SLIGHT:
                return curve.arguments[0]
        return None

    def _mirror(self, variable: int) -> int:
        """Return the variable that is σ(−a), if this one is σ(a), or else -1."""
        curve = self.curves.get(variable)
        if curve is None or curve.name != "Sigmoid":
            return -1
        (argument,) = curve.arguments
        negated = Affine(tuple((one, -factor) for one, factor in argument.terms), -argument.offset)
        return self._known.get((curve.operator, (negated,)), -1)


def _substituted(affine: Affine, variable: int, value: float) -> Affine:
    factors = dict(affine.terms)
    offset = affine.offset + factors.pop(variable, 0.0) * value
    return Affine(tuple(factors.items()), offset)


def _is_unbounded(values: Range) -> bool:
    return max(-values.low, values.high) >= 2**31


def _range_of_curve(curve: Curve, ranges: Sequence[Range]) -> Range:
    if None in curve.directions:
        return Range(-math.inf, math.inf)
    within = [np.clip(one, *domain) for one, domain in zip(ranges, curve.domains, strict=True)]
    ends = [one[::-1] if way == -1 else one for one, way in zip(within, curve.directions, strict=True)]
    with np.errstate(all="ignore"):
        low, high = curve.operator.value(*np.clip(ends, -_LARGEST, _LARGEST))
    if curve.name == "Log":
        low = -_LARGEST if ranges[0].low < SLIGHT else low
        high = _LARGEST if ranges[0].high > 1 / SLIGHT else high
    if curve.name in ("Exp", "Sigmoid"):
        low = max(low, _TINY)
    return Range(float(np.nan_to_num(low, nan=-_LARGEST)), float(np.nan_to_num(high, nan=_LARGEST)))
