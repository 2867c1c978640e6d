"""The curved operators that are understood, each working on its arguments element by element."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.special import erf, expit

from onnxplain.engine.arrays import Floats

_TINY = 1e-300
_SPACING = 2.0**-21  # four times float32's
# A forest's probability can be this far below 0.
SLIGHT = 1e-6


class Range(NamedTuple):
    low: float
    high: float

    @property
    def sign(self) -> int | None:
        if self.low >= -SLIGHT:
            return 1
        return -1 if self.high <= SLIGHT else None


# For each argument: 1 if the value never falls as it rises, -1 if it never rises, 0 for a constant, and otherwise None.
type Directions = tuple[int | None, ...]


class Operator(NamedTuple):
    value: Callable[..., Floats]
    directions: Callable[[Sequence[Range]], Directions]
    relative_error: float = _SPACING  # of onnxruntime's version
    absolute_error: float = 0.0


def _rising(ranges: Sequence[Range]) -> Directions:
    return (1,) * len(ranges)


def _unknown(ranges: Sequence[Range]) -> Directions:
    return (None,) * len(ranges)


def _with_parameters(ranges: Sequence[Range]) -> Directions:
    """The other arguments are constants, such as a slope below zero."""
    is_rising = all(one.low == one.high >= 0 for one in ranges[1:])
    return (1 if is_rising else None, *[0] * (len(ranges) - 1))


def _of_product(ranges: Sequence[Range]) -> Directions:
    return ranges[1].sign, ranges[0].sign


def _of_quotient(ranges: Sequence[Range]) -> Directions:
    numerator, denominator = ranges
    if denominator.sign != 1:
        return None, None
    return 1, numerator.sign and -numerator.sign


def _of_power(ranges: Sequence[Range]) -> Directions:
    base, exponent = ranges
    if base.low == base.high > 0:
        return 0, 1 if base.low >= 1 else -1
    return exponent.sign if base.sign == 1 and exponent.low == exponent.high else None, 0


def _gelu_by_tanh(x: Floats) -> Floats:
    return np.asarray(x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))))


def _elu(x: Floats, alpha: Floats) -> Floats:
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0)))


def _log_sum_exp(*terms: Floats) -> Floats:
    largest = reduce(np.maximum, terms)
    return np.asarray(largest + np.log(sum(np.exp(term - largest) for term in terms)))


def _exact(value: Callable[..., Floats], directions: Callable[[Sequence[Range]], Directions] = _rising) -> Operator:
    return Operator(value, directions, relative_error=0)


OPERATORS = {
    "Abs": _exact(np.abs, lambda ranges: (ranges[0].sign,)),
    "Ceil": _exact(np.ceil),
    "Clip": _exact(lambda x, low, high: np.minimum(np.maximum(x, low), high)),
    "Div": Operator(np.divide, _of_quotient),
    "Elu": Operator(_elu, _with_parameters, absolute_error=1e-6),
    "Equal": _exact(lambda left, right: 1.0 * (left == right), _unknown),
    "Erf": Operator(erf, _rising, absolute_error=1e-6),
    "Exp": Operator(np.exp, _rising, relative_error=2e-6),
    "Floor": _exact(np.floor),
    "Gelu": Operator(lambda x: x / 2 * (1 + erf(x / np.sqrt(2))), _unknown, absolute_error=1e-6),
    "GeluByTanh": Operator(_gelu_by_tanh, _unknown, absolute_error=1e-6),
    "Greater": _exact(lambda left, right: 1.0 * (left > right), lambda _: (1, -1)),
    "GreaterOrEqual": _exact(lambda left, right: 1.0 * (left >= right), lambda _: (1, -1)),
    "IsNotZero": _exact(lambda x: 1.0 * (x != 0), lambda ranges: (ranges[0].sign,)),
    "LeakyRelu": Operator(lambda x, slope: np.where(x > 0, x, slope * x), _with_parameters),
    "Less": _exact(lambda left, right: 1.0 * (left < right), lambda _: (-1, 1)),
    "LessOrEqual": _exact(lambda left, right: 1.0 * (left <= right), lambda _: (-1, 1)),
    "Log": Operator(lambda x: np.log(np.maximum(x, _TINY)), _rising, absolute_error=1e-6),
    "LogSumExp": Operator(_log_sum_exp, _rising, absolute_error=1e-6),
    "Max": _exact(lambda *terms: reduce(np.maximum, terms)),
    "Min": _exact(lambda *terms: reduce(np.minimum, terms)),
    "Mul": Operator(np.multiply, _of_product),
    "Pow": Operator(np.power, _of_power, relative_error=2e-6),
    "Relu": _exact(lambda x: np.maximum(x, 0)),
    "Round": _exact(np.round),
    "Selu": Operator(lambda x, alpha, gamma: gamma * _elu(x, alpha), _with_parameters, absolute_error=1e-6),
    "Sigmoid": Operator(expit, _rising, relative_error=0, absolute_error=1e-6),
    "Softplus": Operator(lambda x: np.logaddexp(0, x), _rising, absolute_error=1e-6),
    "Sqrt": Operator(lambda x: np.sqrt(np.maximum(x, 0)), _rising),
    "Tanh": Operator(np.tanh, _rising, absolute_error=1e-6),
    "Trunc": _exact(np.trunc),
}
PIECEWISE_LINEAR = {"Abs", "Clip", "LeakyRelu", "Max", "Min", "Relu"}
CALIBRATORS = {"Interpolation", "Nearest"}  # Each has its own table, so it is not in `OPERATORS`.


@dataclass(frozen=True, eq=False)
class Staircase:
    edges: Floats  # the greatest value that has each level, but for the last
    levels: Floats

    def __call__(self, x: Floats) -> Floats:
        return self.levels[np.searchsorted(self.edges, x)]


@dataclass(frozen=True, eq=False)
class Polyline:
    """Straight between its knots, and level past the first and the last. Its arithmetic is the graph's, bit for bit."""

    knots: Floats
    levels: Floats
    is_single: bool  # The result is rounded to float32.

    def __call__(self, x: Floats) -> Floats:
        x = np.clip(x, self.knots[0], self.knots[-1], dtype=np.float64)
        start = np.searchsorted(self.knots[1:-1], x)
        rise = np.diff(self.levels)[start]
        run = np.diff(self.knots)[start]
        value = self.levels[start] + rise * (x - self.knots[start]) / run
        return np.asarray(value.astype(np.float32) if self.is_single else value, np.float64)


def _normalised(x: Floats, scale: Floats, bias: Floats, epsilon: Floats) -> Floats:
    return np.asarray((x - x.mean(axis=0)) / np.sqrt(x.var(axis=0) + epsilon) * scale + bias)


# It works on a whole layer, (units, rows), so it can be part of a network but never of a link.
LAYER_NORMALIZATION = Operator(_normalised, _unknown)


def nearest(knots: Floats, levels: Floats) -> Operator:
    """Return the look-up of the level at the nearest knot."""
    middles = (knots[:-1] + knots[1:]) / 2
    return _exact(Staircase(middles, levels), lambda _: _along(levels))


def interpolation(polyline: Polyline) -> Operator:
    return _exact(polyline, lambda _: _along(polyline.levels))


def _along(levels: Floats) -> Directions:
    rises = np.diff(levels)
    return (1 if (rises >= 0).all() else -1 if (rises <= 0).all() else None,)
