"""One end of `Link.bounds` as a flat program, for the kernels that need it at every node of a search.

A link never falls as a sum rises. So one end of its output's bound needs just one end of each curve's, and which end
is known beforehand. That end's sign is folded into each allowance for rounding.
"""

import math
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxplain.engine.arrays import Floats
from onnxplain.engine.jit import inline_kernel, lean_kernel
from onnxplain.engine.model.form.link import LARGEST, Curve, Link
from onnxplain.engine.model.form.operators import OPERATORS, Polyline, Staircase

_TINY = 1e-300


class Opcode(IntEnum):
    """The operators that can move one way, by their names in `OPERATORS`."""

    Abs = 0
    Ceil = 1
    Clip = 2
    Div = 3
    Elu = 4
    Erf = 5
    Exp = 6
    Floor = 7
    Greater = 8
    GreaterOrEqual = 9
    IsNotZero = 10
    LeakyRelu = 11
    Less = 12
    LessOrEqual = 13
    Log = 14
    LogSumExp = 15
    Max = 16
    Min = 17
    Mul = 18
    Nearest = 19
    Pow = 20
    Relu = 21
    Round = 22
    Selu = 23
    Sigmoid = 24
    Softplus = 25
    Sqrt = 26
    Tanh = 27
    Trunc = 28
    Interpolation = 29


_CURVE = np.dtype(
    [(name, np.int64) for name in ("opcode", "arguments_from", "arguments_to", "stairs_from", "stairs_to")]
    + [("is_single", np.int64)]
    + [(name, np.float64) for name in ("end", "relative_error", "absolute_error")]
)
_ARGUMENT = np.dtype(
    [(name, np.int64) for name in ("terms_from", "terms_to")]
    + [(name, np.float64) for name in ("offset", "rounding", "least", "most")]
)
_TERM = np.dtype([("variable", np.int64), ("factor", np.float64)])
_STAIR = np.dtype([("up_to", np.float64), ("level", np.float64)])


class LinkProgram(NamedTuple):
    curves: NDArray[Any]  # the last one gives the output
    arguments: NDArray[Any]
    terms: NDArray[Any]
    stairs: NDArray[Any]  # of the calibrators; for an interpolation, its knots


def compile_link(link: Link, sums: int, end: int) -> LinkProgram:
    """Return the program for the high end (1) or the low end (-1) of a link's bound."""
    output = Curve("Max", OPERATORS["Max"], (link.output,), (1,))  # the greatest of one number
    curves = [*link.curves, output]
    ends = _ends(curves, sums, end)
    instructions = []
    arguments: list[tuple[float, ...]] = []
    terms: list[tuple[int, float]] = []
    stairs: list[tuple[float, float]] = []
    for curve, own_end in zip(curves, ends, strict=True):
        arguments_from = len(arguments)
        stairs_from = len(stairs)
        for argument, direction, domain in zip(curve.arguments, curve.directions, curve.domains, strict=True):
            rounding = own_end * (direction or 0) * argument.rounding
            offset = argument.offset + rounding * abs(argument.offset)
            arguments.append((len(terms), len(terms) + len(argument.terms), offset, rounding, *domain))
            terms += argument.terms
        operator = curve.operator
        if isinstance(operator.value, Staircase):
            stairs += zip([*operator.value.edges, np.inf], operator.value.levels, strict=True)
        is_single = False
        if isinstance(operator.value, Polyline):
            stairs += zip(operator.value.knots, operator.value.levels, strict=True)
            is_single = operator.value.is_single
        places = arguments_from, len(arguments), stairs_from, len(stairs)
        errors = own_end * operator.relative_error, own_end * operator.absolute_error
        instructions.append((Opcode[curve.name], *places, is_single, own_end, *errors))
    return LinkProgram(
        curves=np.array(instructions, _CURVE),
        arguments=np.array(arguments, _ARGUMENT),
        terms=np.array(terms, _TERM),
        stairs=np.array(stairs, _STAIR),
    )


def _ends(curves: list[Curve], sums: int, end: int) -> list[int]:
    """Return which end of each curve's bound is needed for one end of the last curve's."""
    ends = [end] * (sums + len(curves))
    for place, curve in reversed(list(enumerate(curves, sums))):
        for argument, direction in zip(curve.arguments, curve.directions, strict=True):
            for variable, factor in argument.terms:
                ends[variable] = ends[place] * (direction or 0) * (1 if factor > 0 else -1)
    return ends[sums:]


@lean_kernel
def run_link(program: LinkProgram, variables: Floats) -> float:
    """Return the program's end of the bound. `variables` starts with the sums, and has room for each curve's value."""
    sums = len(variables) - len(program.curves)
    value = 0.0
    for place in range(len(program.curves)):
        curve = program.curves[place]
        value = _apply(program, curve, variables)
        if np.isnan(value):
            value = curve["end"] * LARGEST
        value = min(max(value, -LARGEST), LARGEST)
        value += curve["relative_error"] * abs(value) + curve["absolute_error"]
        variables[sums + place] = value
    return value


@lean_kernel
def _argument(program: LinkProgram, place: int, variables: Floats) -> float:
    argument = program.arguments[place]
    total = argument["offset"]
    for at in range(argument["terms_from"], argument["terms_to"]):
        term = program.terms[at]["factor"] * variables[program.terms[at]["variable"]]
        total += term + argument["rounding"] * abs(term)
    return float(min(max(total, argument["least"]), argument["most"]))


@inline_kernel
def _apply(program: LinkProgram, curve: Any, variables: Floats) -> float:
    """An operator of several arguments takes them in one at a time."""
    opcode = curve["opcode"]
    first = curve["arguments_from"]
    value = _argument(program, first, variables)
    if opcode == Opcode.Nearest:
        return float(program.stairs[_stair(program.stairs, curve["stairs_from"], curve["stairs_to"], value)]["level"])
    if opcode == Opcode.Interpolation:
        value = _interpolate(program.stairs, curve["stairs_from"], curve["stairs_to"], value)
        return float(np.float64(np.float32(value))) if curve["is_single"] else value
    for place in range(first + 1, curve["arguments_to"]):
        value = _combine(opcode, value, _argument(program, place, variables), place == first + 1)
    return _of_one(opcode, value) if curve["arguments_to"] == first + 1 else value


@lean_kernel
def _interpolate(knots: NDArray[Any], low: int, high: int, value: float) -> float:
    value = min(max(value, knots[low]["up_to"]), knots[high - 1]["up_to"])
    after = _stair(knots, low + 1, high, value)
    start = knots[after - 1]
    rise = knots[after]["level"] - start["level"]
    run = knots[after]["up_to"] - start["up_to"]
    return float(start["level"] + rise * (value - start["up_to"]) / run)


@lean_kernel
def _stair(stairs: NDArray[Any], low: int, high: int, value: float) -> int:
    """Return the first stair that reaches up to the value, or else the last."""
    while high - low > 1:
        middle = (low + high) // 2
        if value <= stairs[middle - 1]["up_to"]:
            high = middle
        else:
            low = middle
    return low


@lean_kernel
def _combine(opcode: int, left: float, right: float, is_second: bool) -> float:
    if opcode == Opcode.LogSumExp:
        value = np.logaddexp(left, right)
    elif opcode == Opcode.Mul or (opcode == Opcode.Selu and not is_second):
        value = left * right
    elif opcode == Opcode.Div:
        value = left / right
    elif opcode == Opcode.Max or (opcode == Opcode.Clip and is_second):
        value = max(left, right)
    elif opcode in (Opcode.Min, Opcode.Clip):
        value = min(left, right)
    elif opcode == Opcode.Pow:
        value = np.power(left, right)
    elif opcode == Opcode.LeakyRelu:
        value = left if left > 0 else right * left
    elif opcode in (Opcode.Elu, Opcode.Selu):
        value = left if left > 0 else right * math.expm1(left)
    elif left == right:
        value = 1.0 if opcode in (Opcode.GreaterOrEqual, Opcode.LessOrEqual) else 0.0
    else:
        value = 1.0 if (left > right) == (opcode in (Opcode.Greater, Opcode.GreaterOrEqual)) else 0.0
    return float(value)


@lean_kernel
def _of_one(opcode: int, value: float) -> float:
    if opcode == Opcode.Sigmoid:
        value = 1 / (1 + np.exp(-value))
    elif opcode == Opcode.Exp:
        value = np.exp(value)
    elif opcode == Opcode.Log:
        value = np.log(max(value, _TINY))
    elif opcode == Opcode.Softplus:
        value = np.logaddexp(0.0, value)
    elif opcode == Opcode.Sqrt:
        value = np.sqrt(max(value, 0.0))
    elif opcode == Opcode.Tanh:
        value = np.tanh(value)
    elif opcode == Opcode.Erf:
        value = math.erf(value)
    else:
        value = _exactly(opcode, value)
    return value


@lean_kernel
def _exactly(opcode: int, value: float) -> float:
    """The operators of one argument that need no rounding. Max, Min and LogSumExp leave a lone one as it is."""
    if opcode == Opcode.Abs:
        value = abs(value)
    elif opcode == Opcode.Relu:
        value = max(value, 0.0)
    elif opcode == Opcode.IsNotZero:
        value = 1.0 if value != 0 else 0.0
    elif opcode == Opcode.Round:
        value = np.rint(value)
    elif opcode == Opcode.Floor:
        value = np.floor(value)
    elif opcode == Opcode.Ceil:
        value = np.ceil(value)
    elif opcode == Opcode.Trunc:
        value = np.trunc(value)
    return value
