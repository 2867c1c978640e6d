"""Turn an SQL expression into a formula. sqlglot parses it, and only the operations listed here exist."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import sqlglot
from sqlglot import exp

from onnxplain import limits
from onnxplain.errors import InvalidSpec, suggestion
from onnxplain.model.features import Feature, Features
from onnxplain.model.formulas import Compute, Formula


def _equal(left: Any, right: Any) -> Any:
    """Equal but for binary rounding, so that 3 · 0.1 <= 0.3 holds as its author meant."""
    return (left == right) | (np.abs(left - right) <= 1e-12 * np.minimum(np.abs(left), np.abs(right)))


def _round(value: Any, decimals: Any = 0) -> Any:
    """Halves go away from zero, as in SQL."""
    return np.trunc(value * 10.0**decimals + np.copysign(0.5, value)) / 10.0**decimals


def _either(deciding: int, left: Any, right: Any) -> Any:
    """AND and OR: one operand that is `deciding` settles it, whether or not the other is missing."""
    truths = np.sign(np.abs(left)), np.sign(np.abs(right))
    return np.where((truths[0] == deciding) | (truths[1] == deciding), deciding, np.maximum(*truths))


def _strict(operation: Callable[..., Any], *operands: Any) -> Any:
    """A missing operand gives a missing value, and so does a result that is not finite."""
    result = operation(*operands) * 1.0
    return np.where(np.isfinite(result) & ~np.isnan(sum(operands)), result, np.nan)


def _at_most(left: Any, right: Any) -> Any:
    return (left < right) | _equal(left, right)


_CONDITIONS: dict[type, Callable[..., Any]] = {
    exp.EQ: _equal,
    exp.NEQ: lambda left, right: ~_equal(left, right),
    exp.LTE: _at_most,
    exp.GTE: lambda left, right: _at_most(right, left),
    exp.LT: lambda left, right: ~_at_most(right, left),
    exp.GT: lambda left, right: ~_at_most(left, right),
    exp.Between: lambda value, low, high: _at_most(low, value) & _at_most(value, high),
    exp.In: lambda value, *choices: reduce(np.logical_or, [_equal(value, choice) for choice in choices]),
    exp.And: partial(_either, 0),
    exp.Or: partial(_either, 1),
    exp.Is: lambda value, null: np.isnan(value) * 1.0,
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
    exp.Anonymous: lambda value, decimals=0: np.rint(value * 10.0**decimals) / 10.0**decimals,  # ROUND_EVEN
    exp.If: lambda condition, then, otherwise: np.where(np.abs(condition) > 0, then, otherwise),
    exp.Coalesce: lambda *values: reduce(lambda first, then: np.where(np.isnan(first), then, first), values),
    exp.Nullif: lambda value, unwanted: np.where(_equal(value, unwanted), np.nan, value),
}
_TAKING_MISSING = {exp.And, exp.Or, exp.Is, exp.If, exp.Coalesce, exp.Nullif}
_OPERAND_NAMES = ("this", "expression", "expressions", "low", "high", "decimals", "true", "false")
_SUPPORTED = (
    "Use numbers, features, + - * / %, comparisons, AND, OR, NOT, IN, BETWEEN, CASE, IF, IS NULL, COALESCE, NULLIF, "
    "ABS, LEAST, GREATEST, ROUND, ROUND_EVEN, FLOOR, CEIL, POWER, SQRT, EXP and LN."
)


class Parser:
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
            is_condition, handles_missing = (
                type(tree.unnest()) in _CONDITIONS,
                tree.find(exp.Null, exp.Coalesce, exp.Nullif),
            )
            formula = Formula(self.text, reads, reads_original, is_condition, handles_missing is not None, compute)
            formula(*np.ones((2, 1, len(self.features))))
        except (sqlglot.errors.SqlglotError, RecursionError, TypeError, ValueError):
            raise self._error(_SUPPORTED) from None
        return formula

    def _error(self, advice: str) -> InvalidSpec:
        return InvalidSpec(f"The expression {self.text!r} cannot be used. {advice}")

    def _compile(self, node: Any) -> Compute:
        if isinstance(node, exp.Column):
            index, is_original = self._feature(node), bool(node.table)
            self._check_category(node, self.features[index])
            self.reads[is_original].add(index)
            return lambda rows, original: (original if is_original else rows)[:, index]
        if isinstance(node, exp.Literal | exp.Boolean):
            number = np.float64(self._category(node) if node.is_string else node.this)
            return lambda rows, original: number
        if isinstance(node, exp.Null):
            return lambda rows, original: np.float64(np.nan)
        if isinstance(node, exp.Case) and node.this is None and node.args.get("default"):
            otherwise = node.args["default"]
            for branch in reversed(node.args["ifs"]):
                otherwise = exp.If(this=branch.this, true=branch.args["true"], false=otherwise)
            return self._compile(otherwise)
        is_unknown = isinstance(node, exp.Anonymous) and node.name.upper() != "ROUND_EVEN"
        if type(node) not in _OPERATIONS or is_unknown or (isinstance(node, exp.Is) and node.expression != exp.null()):
            raise self._error(_SUPPORTED)
        if type(node) in _CONDITIONS and isinstance(node, exp.Predicate) and isinstance(node.this, exp.Predicate):
            raise self._error("Join comparisons with AND, or use BETWEEN.")
        found = [node.args[name] for name in _OPERAND_NAMES if isinstance(node.args.get(name), exp.Expr | list)]
        nodes = [item for operand in found for item in (operand if isinstance(operand, list) else [operand])]
        if len(nodes) != len(list(node.iter_expressions())):
            raise self._error(_SUPPORTED)
        operation, operands = _OPERATIONS[type(node)], [self._compile(item) for item in nodes]
        operation = operation if type(node) in _TAKING_MISSING else partial(_strict, operation)
        return lambda rows, original: operation(*(operand(rows, original) for operand in operands))

    def _check_category(self, column: Any, feature: Feature) -> None:
        """Rows hold a category as a number, which for text means nothing outside its own feature."""
        compares = isinstance(column.parent, exp.EQ | exp.NEQ | exp.In | exp.Is)
        beside = list(column.parent.iter_expressions()) if compares else [None]
        for node in beside if feature.codes else ():
            other = self.features[self._feature(node)] if isinstance(node, exp.Column) else None
            if other and other.codes and other.codes != feature.codes:
                raise self._error(
                    f"{feature.name} and {other.name} have different categories. Compare each with names."
                )
            is_name = isinstance(node, exp.Null) or (isinstance(node, exp.Literal) and node.is_string)
            if feature.is_text and not (is_name or (other and other.codes)):
                raise self._error(f"{feature.name} is text, so compare it with names in single quotes, by =, != or IN.")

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
