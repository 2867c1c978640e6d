"""The spec's `derived` features and `rules`: SQL expressions, parsed by sqlglot and worked out on rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import sqlglot
from sqlglot import exp

from onnxplain import limits
from onnxplain.arrays import Floats, Rows
from onnxplain.contract.spec import Spec
from onnxplain.errors import Fault, InvalidSpec, listing, suggestion
from onnxplain.model.features import Features

_Compute = Callable[[Rows, Rows], Any]


def _equal(left: Any, right: Any) -> Any:
    """Equal but for binary rounding, so that 3 · 0.1 <= 0.3 holds as its author meant."""
    return (left == right) | (np.abs(left - right) <= 1e-12 * np.minimum(np.abs(left), np.abs(right)))


def _at_most(left: Any, right: Any) -> Any:
    return (left < right) | _equal(left, right)


def _round(value: Any, decimals: Any = 0) -> Any:
    """Halves go away from zero, as in SQL."""
    return np.trunc(value * 10.0**decimals + np.copysign(0.5, value)) / 10.0**decimals


_CONDITIONS: dict[type, Callable[..., Any]] = {
    exp.EQ: _equal,
    exp.NEQ: lambda left, right: ~_equal(left, right),
    exp.LTE: _at_most,
    exp.GTE: lambda left, right: _at_most(right, left),
    exp.LT: lambda left, right: ~_at_most(right, left),
    exp.GT: lambda left, right: ~_at_most(left, right),
    exp.Between: lambda value, low, high: _at_most(low, value) & _at_most(value, high),
    exp.In: lambda value, *choices: reduce(np.logical_or, [_equal(value, choice) for choice in choices]),
    exp.And: np.logical_and,
    exp.Or: np.logical_or,
    exp.Not: np.logical_not,
}
_OPERATIONS: dict[type, Callable[..., Any]] = _CONDITIONS | {
    exp.Paren: np.positive,
    exp.Neg: np.negative,
    exp.Add: np.add,
    exp.Sub: np.subtract,
    exp.Mul: np.multiply,
    exp.Div: np.divide,
    exp.Mod: np.fmod,
    exp.Pow: np.power,
    exp.Abs: np.abs,
    exp.Sqrt: np.sqrt,
    exp.Exp: np.exp,
    exp.Ln: np.log,
    exp.Floor: lambda value: np.floor(value),
    exp.Ceil: lambda value: np.ceil(value),
    exp.Round: _round,
    exp.Least: lambda *values: reduce(np.minimum, values),
    exp.Greatest: lambda *values: reduce(np.maximum, values),
    exp.If: np.where,
}
_OPERAND_NAMES = ("this", "expression", "expressions", "low", "high", "decimals", "true", "false")
_SUPPORTED = (
    "Use numbers, features, + - * / %, comparisons, AND, OR, NOT, IN, BETWEEN, CASE, "
    "IF, ABS, LEAST, GREATEST, ROUND, FLOOR, CEIL, POWER, SQRT, EXP and LN."
)


@dataclass(frozen=True)
class Formula:
    text: str
    reads: list[int]  # features of the row itself
    reads_original: list[int]
    is_condition: bool
    _compute: _Compute

    def __call__(self, rows: Rows, original: Rows) -> Floats:
        """Return a number for each row: 1 or 0 for a condition, and NaN where it reads a missing value or has none.

        `original` holds the unchanged record: one row, or one for each of `rows`.
        """
        with np.errstate(all="ignore"):
            values = np.broadcast_to(self._compute(rows, original), len(rows))
        missing = np.isnan(rows[:, self.reads]).any(axis=1) | np.isnan(original[:, self.reads_original]).any(axis=1)
        return np.where(missing | ~np.isfinite(values), np.nan, values)


class Formulas:
    def __init__(self, spec: Spec, features: Features) -> None:
        self.rules = [_Parser(text, features).formula() for text in spec.rules]
        if vague := [rule.text for rule in self.rules if not rule.is_condition]:
            raise InvalidSpec(f"A rule must be a condition, such as 'debt <= 10 * income': see {listing(vague)}.")
        derived = {features.position[name]: _Parser(text, features).formula() for name, text in spec.derived.items()}
        try:
            order = TopologicalSorter({index: formula.reads for index, formula in derived.items()}).static_order()
            # By feature, each after the ones that it reads.
            self.derived = {index: derived[index] for index in order if index in derived}
        except CycleError as error:
            names = listing(dict.fromkeys(features.names[index] for index in error.args[1]))
            raise InvalidSpec(
                f"{names} cannot be derived from itself. Write original.NAME for its old value."
            ) from None
        self._names = features.names

    def derive(self, rows: Rows, original: Rows) -> None:
        """Recompute, in place, the derived features of rows that were changed from `original`."""
        for index, formula in self.derived.items():
            rows[:, index] = formula(rows, original)

    def complete(self, rows: Rows) -> list[Fault]:
        """Fill in, in place, the derived features that records left out, and report those that they contradict."""
        faults = []
        for index, formula in self.derived.items():
            name, given, computed = self._names[index], rows[:, index], formula(rows, rows)
            agrees = np.isnan(given) | np.isnan(computed) | np.isclose(given, computed, rtol=1e-5, atol=0)
            for decimals in range(2, 7):  # ratios are often stored rounded
                agrees |= _equal(given, _round(computed, decimals))
            for row in np.flatnonzero(~agrees).tolist():
                cause = f"{name} is {given[row]:.10g}, but {formula.text} gives {computed[row]:.10g}."
                faults.append(Fault(f"{cause} Correct it, or leave it out.", row, name))
            rows[:, index] = np.where(np.isnan(given), computed, given)
        return faults


class _Parser:
    """Turns one expression into a function. Only the operations listed above exist for it."""

    def __init__(self, text: str, features: Features) -> None:
        self.text, self.features = text, features
        self.reads: dict[bool, set[int]] = {False: set(), True: set()}

    def formula(self) -> Formula:
        if len(self.text) > limits.EXPRESSION_LENGTH:
            raise InvalidSpec(f"An expression is longer than {limits.EXPRESSION_LENGTH:,} characters.")
        try:
            tree = sqlglot.parse_one(self.text, into=exp.Condition)
            if any(node.comments for node in tree.walk()):
                raise self._error("It holds a comment: write a - (-b) for a--b.")
            compute = self._compile(tree)
            reads, reads_original = sorted(self.reads[False]), sorted(self.reads[True])
            formula = Formula(self.text, reads, reads_original, type(tree.unnest()) in _CONDITIONS, compute)
            formula(*np.ones((2, 1, len(self.features))))
        except (sqlglot.errors.SqlglotError, RecursionError, TypeError, ValueError):
            raise self._error(_SUPPORTED) from None
        return formula

    def _error(self, advice: str) -> InvalidSpec:
        return InvalidSpec(f"The expression {self.text!r} cannot be used. {advice}")

    def _compile(self, node: Any) -> _Compute:
        if isinstance(node, exp.Column):
            index, is_original = self._feature(node), bool(node.table)
            self.reads[is_original].add(index)
            return lambda rows, original: (original if is_original else rows)[:, index]
        if isinstance(node, exp.Literal | exp.Boolean):
            number = np.float64(self._category(node) if node.is_string else node.this)
            return lambda rows, original: number
        if isinstance(node, exp.Case) and node.this is None and node.args.get("default"):
            otherwise = node.args["default"]
            for branch in reversed(node.args["ifs"]):
                otherwise = exp.If(this=branch.this, true=branch.args["true"], false=otherwise)
            return self._compile(otherwise)
        if type(node) not in _OPERATIONS:
            raise self._error(_SUPPORTED)
        if type(node) in _CONDITIONS and isinstance(node, exp.Predicate) and isinstance(node.this, exp.Predicate):
            raise self._error("Join comparisons with AND, or use BETWEEN.")
        found = [node.args[name] for name in _OPERAND_NAMES if node.args.get(name) is not None]
        nodes = [item for operand in found for item in (operand if isinstance(operand, list) else [operand])]
        if len(nodes) != len(list(node.iter_expressions())):
            raise self._error(_SUPPORTED)
        operation, operands = _OPERATIONS[type(node)], [self._compile(item) for item in nodes]
        return lambda rows, original: operation(*(operand(rows, original) for operand in operands)) * 1.0

    def _feature(self, column: exp.Column) -> int:
        if column.table not in ("", "original") or column.db:
            raise self._error("Only `original.` may come before a feature. Put a name with a dot in double quotes.")
        if column.name not in self.features.position:
            hint = suggestion(column.name, self.features.names) or " A category goes in single quotes."
            raise self._error(f"The model has no feature {column.name!r}.{hint}")
        return self.features.position[column.name]

    def _category(self, literal: Any) -> float:
        compares = isinstance(literal.parent, exp.EQ | exp.NEQ | exp.In)
        beside = (
            [node for node in literal.parent.iter_expressions() if isinstance(node, exp.Column)] if compares else []
        )
        if not beside:
            raise self._error("Text may only be compared with a category, by =, != or IN.")
        feature = self.features[self._feature(beside[0])]
        if literal.this not in feature.codes:
            raise self._error(feature.objection(literal.this))
        return float(feature.codes[literal.this])
