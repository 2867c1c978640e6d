"""Each continuous operator's value and derivative, written as ONNX.

A rule takes the operator's arguments. On a kink, its derivative is the mean of those on the two sides.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import combinations
from typing import NamedTuple

import numpy as np

from onnxplain.engine.model.differentiation.tensors import Tensor


class Applied(NamedTuple):
    value: Tensor
    # From the output's derivative by this value, to its derivative by each argument that may vary.
    backward: Callable[[Tensor], Sequence[Tensor]]
    kinks: Sequence[Tensor] = ()  # the derivative jumps where one of these is zero
    bends: Sequence[Tensor] = ()  # it changes within a few units of where one of these is zero


def _elementwise(value: Tensor, *slopes: Tensor, kinks: Sequence[Tensor] = (), bends: Sequence[Tensor] = ()) -> Applied:
    return Applied(value, lambda adjoint: [adjoint * slope for slope in slopes], kinks, bends)


def _step(x: Tensor) -> Tensor:
    """0 below zero, 1 above it, and a half at it."""
    if x.writer.port.dtype == np.float32:  # One pass in place of three, but onnxruntime lacks it in float64.
        return x.writer.apply("HardSigmoid", x, alpha=1e38, beta=0.5)
    return x.apply("Sign") * 0.5 + 0.5


def _abs(x: Tensor) -> Applied:
    return _elementwise(x.apply("Abs"), x.apply("Sign"), kinks=[x])


def _relu(x: Tensor) -> Applied:
    return _elementwise(x.apply("Relu"), _step(x), kinks=[x])


def _leaky_relu(x: Tensor, slope: Tensor) -> Applied:
    below = x.apply("Min", 0)
    return _elementwise(x.apply("Relu") + below * slope, _step(x) * (1 - slope) + slope, below, kinks=[x])


def _clip(x: Tensor, low: Tensor, high: Tensor) -> Applied:
    raised = x.apply("Max", low)
    above_low = _step(x - low)
    below_high = _step(high - raised)
    slopes = [above_low * below_high, (1 - above_low) * below_high, 1 - below_high]
    return _elementwise(raised.apply("Min", high), *slopes, kinks=[x - low, high - raised])


def _extreme(name: str, *terms: Tensor) -> Applied:
    """Terms that tie share the derivative."""
    value = terms[0].apply(name, *terms[1:])
    wins = [1 - (term - value).apply("Sign").apply("Abs") for term in terms]
    winners = reduce(Tensor.__add__, wins)
    gaps = [one - other for one, other in combinations(terms, 2)]
    return _elementwise(value, *(win / winners for win in wins), kinks=gaps)


def _elu(x: Tensor, alpha: Tensor, gamma: Tensor | float = 1) -> Applied:
    curve = x.apply("Min", 0).apply("Exp") * alpha
    slope = _step(x) * (1 - curve) + curve
    return _elementwise((x.apply("Relu") + (curve - alpha)) * gamma, slope * gamma, kinks=[x])


def _sigmoid(x: Tensor) -> Applied:
    """σ(1 − σ) would lose the slope in the tails, where σ rounds to 0 or 1."""
    tail = (-x.apply("Abs")).apply("Exp")
    total = tail + 1
    return _elementwise(x.apply("Sigmoid"), tail / (total * total), bends=[x])


def _tanh(x: Tensor) -> Applied:
    value = x.apply("Tanh")
    return _elementwise(value, 1 - value * value, bends=[x])


def _softplus(x: Tensor) -> Applied:
    value = x.apply("Softplus")
    return _elementwise(value, (x - value).apply("Exp"), bends=[x])


def _erf(x: Tensor) -> Applied:
    return _elementwise(x.apply("Erf"), (-(x * x)).apply("Exp") * (2 / math.sqrt(math.pi)), bends=[x])


def _gelu(x: Tensor) -> Applied:
    share = (x * math.sqrt(0.5)).apply("Erf") * 0.5 + 0.5
    density = (x * x * -0.5).apply("Exp") * (1 / math.sqrt(2 * math.pi))
    return _elementwise(x * share, share + x * density, bends=[x])


def _gelu_by_tanh(x: Tensor) -> Applied:
    scale = math.sqrt(2 / math.pi)
    cubic = x * x * (0.044715 * scale)
    tanh = (x * (cubic + scale)).apply("Tanh")
    share = tanh * 0.5 + 0.5
    return _elementwise(x * share, share + x * share * (1 - tanh) * (cubic * 3 + scale), bends=[x])


def _exp(x: Tensor) -> Applied:
    return _elementwise(x.apply("Exp"), x.apply("Exp"), bends=[x])


def _log(x: Tensor) -> Applied:
    return _elementwise(x.apply("Log"), x.apply("Reciprocal"))


def _sqrt(x: Tensor) -> Applied:
    return _elementwise(x.apply("Sqrt"), (x.apply("Sqrt") * 2).apply("Reciprocal"))


def _product(left: Tensor, right: Tensor) -> Applied:
    return _elementwise(left * right, right, left)


def _quotient(numerator: Tensor, denominator: Tensor) -> Applied:
    value = numerator / denominator
    return _elementwise(value, denominator.apply("Reciprocal"), -value / denominator)


def _power(base: Tensor, exponent: Tensor) -> Applied:
    value = base.apply("Pow", exponent)
    return _elementwise(value, base.apply("Pow", exponent - 1) * exponent, value * base.apply("Log"))


def _log_sum_exp(*terms: Tensor) -> Applied:
    largest = terms[0].apply("Max", *terms[1:])
    weights = [(term - largest).apply("Exp") for term in terms]
    total = reduce(Tensor.__add__, weights)
    return _elementwise(largest + total.apply("Log"), *(weight / total for weight in weights))


def _layer_normalization(x: Tensor, scale: Tensor, bias: Tensor, epsilon: Tensor) -> Applied:
    centred = x - x.mean()
    deviation = ((centred * centred).mean() + epsilon).apply("Sqrt")
    standard = centred / deviation

    def backward(adjoint: Tensor) -> list[Tensor]:
        scaled = adjoint * scale
        by_x = (scaled - scaled.mean() - standard * (scaled * standard).mean()) / deviation
        return [by_x, adjoint * standard, adjoint]

    return Applied(standard * scale + bias, backward)


RULES: dict[str, Callable[..., Applied]] = {
    "Abs": _abs,
    "Clip": _clip,
    "Div": _quotient,
    "Elu": _elu,
    "Erf": _erf,
    "Exp": _exp,
    "Gelu": _gelu,
    "GeluByTanh": _gelu_by_tanh,
    "LayerNormalization": _layer_normalization,
    "LeakyRelu": _leaky_relu,
    "Log": _log,
    "LogSumExp": _log_sum_exp,
    "Max": partial(_extreme, "Max"),
    "Min": partial(_extreme, "Min"),
    "Mul": _product,
    "Pow": _power,
    "Relu": _relu,
    "Selu": _elu,
    "Sigmoid": _sigmoid,
    "Softplus": _softplus,
    "Sqrt": _sqrt,
    "Tanh": _tanh,
}
