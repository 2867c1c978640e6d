"""Turn an SQL expression into a formula. sqlglot parses it, and only the operations listed here exist."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import sqlglot
from sqlglot import exp

from onnxplain import limits
from onnxplain.errors import InvalidSpec, suggestion
from onnxplain.model.features import Features
from onnxplain.model.formulas import Compute, Formula, equal, round_half_away


def _at_most(left: Any, right: Any) -> Any:
    return (left < right) | equal(left, right)


_CONDITIONS: dict[type, Callable[..., Any]] = {
    exp.EQ: equal,
    exp.NEQ: lambda left, right: ~equal(left, right),
    exp.LTE: _at_most,
    exp.GTE: lambda left, right: _at_most(right, left),
    exp.LT: lambda left, right: ~_at_most(right, left),
    exp.GT: lambda left, right: ~_at_most(left, right),
    exp.Between: lambda value, low, high: _at_most(low, value) & _at_most(value, high),
    exp.In: lambda value, *choices: reduce(np.logical_or, [equal(value, choice) for choice in choices]),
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
    exp.Round: round_half_away,
    exp.Least: lambda *values: reduce(np.minimum, values),
    exp.Greatest: lambda *values: reduce(np.maximum, values),
    exp.If: np.where,
}
_OPERAND_NAMES = ("this", "expression", "expressions", "low", "high", "decimals", "true", "false")
_SUPPORTED = (
    "Use numbers, features, + - * / %, comparisons, AND, OR, NOT, IN, BETWEEN, CASE, "
    "IF, ABS, LEAST, GREATEST, ROUND, FLOOR, CEIL, POWER, SQRT, EXP and LN."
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
            formula = Formula(self.text, reads, reads_original, type(tree.unnest()) in _CONDITIONS, compute)
            formula(*np.ones((2, 1, len(self.features))))
        except (sqlglot.errors.SqlglotError, RecursionError, TypeError, ValueError):
            raise self._error(_SUPPORTED) from None
        return formula

    def _error(self, advice: str) -> InvalidSpec:
        return InvalidSpec(f"The expression {self.text!r} cannot be used. {advice}")

    def _compile(self, node: Any) -> Compute:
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
