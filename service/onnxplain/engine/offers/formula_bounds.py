"""Interval arithmetic on formulas: what one can give while the features move between two rows.

An operation that moves one way in each operand is bounded by running it on its operands' ends. Rounding keeps order,
so the bounds hold for the numbers as computed. Where nothing is proved, the bounds are unknown.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from onnxplain.engine.arrays import Bools, Floats, Rows
from onnxplain.engine.model.features.formula import Compute, Formula, Operation, at_most

# numpy's exp, log and power are not correctly rounded, so they may break order by about this share.
_LIBRARY_ERROR = 2.0**-48


class Bounds(NamedTuple):
    """Every value lies from `low` to `high`.

    Both are NaN where every value is NULL. Both are infinite where nothing is known, not even that none is NULL.
    """

    low: Floats
    high: Floats

    @property
    def is_null(self) -> Bools:
        return np.isnan(self.low)

    @property
    def is_unknown(self) -> Bools:
        return np.isinf(self.low)

    @property
    def is_constant(self) -> Bools:
        return np.asarray((self.low == self.high) | self.is_null)

    @property
    def is_true(self) -> Bools:
        return np.asarray((self.low > 0) | (self.high < 0))

    @property
    def is_false(self) -> Bools:
        return np.asarray((self.low == 0) & (self.high == 0))

    @property
    def is_never_true(self) -> Bools:
        return self.is_false | self.is_null


_UNKNOWN = Bounds(np.array(-np.inf), np.array(np.inf))
_NULL = Bounds(np.array(np.nan), np.array(np.nan))
_TRUE = Bounds(np.array(1.0), np.array(1.0))
_FALSE = Bounds(np.array(0.0), np.array(0.0))
_TRUE_OR_FALSE = Bounds(_FALSE.low, _TRUE.high)


def formula_bounds(formula: Formula, box: Bounds, original: Rows) -> Bounds:
    """`box` bounds the rows, feature by feature."""
    with np.errstate(all="ignore"):
        low, high = _bounds(formula.compute, box, original)
    return Bounds(np.broadcast_to(low, len(box.low)), np.broadcast_to(high, len(box.low)))


def is_whole(formula: Formula) -> bool:
    """Does its last operation give whole numbers?"""
    last = formula.compute
    return isinstance(last, Operation) and last.name in _ROUNDINGS and len(last.operands) == 1


def _bounds(compute: Compute, box: Bounds, original: Rows) -> Bounds:
    if not isinstance(compute, Operation):
        return Bounds(compute(box.low, original), compute(box.high, original))
    operands = [_bounds(operand, box, original) for operand in compute.operands]
    is_constant = _all([operand.is_constant for operand in operands])
    value = compute.function(*(operand.low for operand in operands))
    if is_constant.all():
        return Bounds(value, value)
    rule = _RULES.get(compute.name)
    return _where(is_constant, Bounds(value, value), rule(compute.function, operands) if rule else _UNKNOWN)


def _all(flags: Sequence[Bools]) -> Bools:
    return reduce(np.logical_and, flags)


def _any(flags: Sequence[Bools]) -> Bools:
    return reduce(np.logical_or, flags)


def _where(chosen: Bools, then: Bounds, otherwise: Bounds) -> Bounds:
    return Bounds(np.where(chosen, then.low, otherwise.low), np.where(chosen, then.high, otherwise.high))


Function = Callable[..., Any]
Operands = Sequence[Bounds]


def _strictly(operands: Operands, bounds: Bounds) -> Bounds:
    """A NULL operand gives NULL, and an unknown one may be NULL."""
    bounds = _where(_any([operand.is_unknown for operand in operands]), _UNKNOWN, bounds)
    return _where(_any([operand.is_null for operand in operands]), _NULL, bounds)


def _monotone(function: Function, operands: Operands) -> Bounds:
    return _between_corners([function(*corner) for corner in product(*operands)], operands)


def _rising(function: Function, operands: Operands) -> Bounds:
    return _between_corners([function(*ends) for ends in zip(*operands, strict=True)], operands)


def _between_corners(corners: Sequence[Floats], operands: Operands) -> Bounds:
    hull = Bounds(reduce(np.minimum, corners), reduce(np.maximum, corners))
    return _strictly(operands, _where(hull.is_null, _UNKNOWN, hull))


def _nearly_monotone(function: Function, operands: Operands) -> Bounds:
    low, high = _monotone(function, operands)
    return Bounds(low - np.abs(low) * _LIBRARY_ERROR, high + np.abs(high) * _LIBRARY_ERROR)


def _division(function: Function, operands: Operands) -> Bounds:
    divisor = operands[1]
    return _where(divisor.is_true | divisor.is_null, _monotone(function, operands), _UNKNOWN)


def _power(function: Function, operands: Operands) -> Bounds:
    return _where(operands[0].low > 0, _nearly_monotone(function, operands), _strictly(operands, _UNKNOWN))


def _rounding(function: Function, operands: Operands) -> Bounds:
    has_fixed_decimals = _all([np.array(True), *(decimals.is_constant for decimals in operands[1:])])
    return _where(has_fixed_decimals, _monotone(function, operands), _UNKNOWN)


def _absolute(function: Function, operands: Operands) -> Bounds:
    (value,) = operands
    ends = _monotone(function, operands)
    crosses_zero = ~value.is_true & ~value.is_null & ~value.is_unknown
    return _where(crosses_zero, Bounds(_FALSE.low, ends.high), ends)


def _not(function: Function, operands: Operands) -> Bounds:
    (value,) = operands
    return _strictly(operands, _where(value.is_true, _FALSE, _TRUE_OR_FALSE))


def _is_null(function: Function, operands: Operands) -> Bounds:
    return _where(operands[0].is_unknown, _TRUE_OR_FALSE, _FALSE)


def _are_apart(left: Bounds, right: Bounds) -> Bools:
    return np.asarray(~at_most(left.low, right.high) | ~at_most(right.low, left.high))


def _equality(function: Function, operands: Operands) -> Bounds:
    """=, != and IN give one answer throughout if the subject is apart from all that it is compared with."""
    subject, *others = operands
    is_settled = _all([_are_apart(subject, other) for other in others])
    is_known = ~_any([operand.is_unknown | operand.is_null for operand in operands])
    value = function(*(operand.low for operand in operands))
    bounds = _where(is_known, _where(is_settled, Bounds(value, value), _TRUE_OR_FALSE), _UNKNOWN)
    return _where(subject.is_null, _NULL, bounds)


def _between(function: Function, operands: Operands) -> Bounds:
    value, least, greatest = operands
    from_least = _monotone(lambda left, right: at_most(left, right) * 1.0, [least, value])
    to_greatest = _monotone(lambda left, right: at_most(left, right) * 1.0, [value, greatest])
    return _and(function, [from_least, to_greatest])


def _connective(operands: Operands, decides: Bools, decided: Bounds, is_neutral: Sequence[Bools]) -> Bounds:
    """AND and OR. One operand can decide them; a neutral one leaves the truth of the other."""
    left, right = (_truth(operand) for operand in operands)
    may_be_null = _any([operand.is_unknown | operand.is_null for operand in operands])
    bounds = _where(left.is_null & right.is_null, _NULL, _where(may_be_null, _UNKNOWN, _TRUE_OR_FALSE))
    bounds = _where(is_neutral[0], right, _where(is_neutral[1], left, bounds))
    return _where(decides, decided, bounds)


def _truth(value: Bounds) -> Bounds:
    return _strictly([value], _where(value.is_true, _TRUE, _where(value.is_false, _FALSE, _TRUE_OR_FALSE)))


def _and(function: Function, operands: Operands) -> Bounds:
    left, right = operands
    return _connective(operands, left.is_false | right.is_false, _FALSE, [left.is_true, right.is_true])


def _or(function: Function, operands: Operands) -> Bounds:
    left, right = operands
    return _connective(operands, left.is_true | right.is_true, _TRUE, [left.is_false, right.is_false])


def _first_true(function: Function, operands: Operands) -> Bounds:
    """CASE and IF. The operands are conditions and their results in turn, and perhaps what to give otherwise."""
    bounds = operands[-1] if len(operands) % 2 else _NULL
    for condition, then in reversed(list(zip(operands[::2], operands[1::2], strict=False))):
        bounds = _where(condition.is_true, then, _where(condition.is_never_true, bounds, _UNKNOWN))
    return bounds


def _first_equal(function: Function, operands: Operands) -> Bounds:
    """CASE with a subject, which picks one branch throughout if neither it nor the values move."""
    is_settled = _all([operand.is_constant for operand in (operands[0], *operands[1:-1:2])])
    low, high = (function(*ends) for ends in zip(*operands, strict=True))
    return _where(is_settled, Bounds(low, high), _UNKNOWN)


def _coalesce(function: Function, operands: Operands) -> Bounds:
    return reduce(lambda first, then: _where(first.is_null, then, first), operands)


def _null_if(function: Function, operands: Operands) -> Bounds:
    value, unwanted = operands
    return _where(_are_apart(value, unwanted) & ~unwanted.is_unknown, value, _UNKNOWN)


_ROUNDINGS = ("floor", "ceil", "round", "anonymous")  # The last is ROUND_EVEN.
_RULES: dict[str, Callable[[Function, Operands], Bounds]] = {
    **dict.fromkeys(("paren", "neg", "add", "sqrt", "least", "greatest"), _rising),
    **dict.fromkeys(("sub", "mul", "lt", "lte", "gt", "gte"), _monotone),
    **dict.fromkeys(("exp", "ln"), _nearly_monotone),
    **dict.fromkeys(_ROUNDINGS, _rounding),
    **dict.fromkeys(("eq", "neq", "in"), _equality),
    "div": _division,
    "pow": _power,
    "abs": _absolute,
    "not": _not,
    "is": _is_null,
    "between": _between,
    "and": _and,
    "or": _or,
    "if": _first_true,
    "case": _first_equal,
    "coalesce": _coalesce,
    "nullif": _null_if,
}
