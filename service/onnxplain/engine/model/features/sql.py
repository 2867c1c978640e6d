"""Turn an SQL expression into a formula. sqlglot parses it, and only the operations listed here exist."""

from collections.abc import Callable
from functools import partial, reduce
from itertools import product
from typing import Any

import numpy as np
import sqlglot
from sqlglot import TokenType, exp

from onnxplain.contract import limits
from onnxplain.engine.model.features.features import Feature, Features, text_code
from onnxplain.engine.model.features.formula import Compute, Formula, Operation, at_most, equal
from onnxplain.errors import InvalidSpec, suggestion


def _round(to_whole: Callable[[Any], Any], value: Any, decimals: Any = 0) -> Any:
    """Only whole powers of ten are exact in binary, so negative `decimals` divide by one."""
    up = 10.0 ** np.maximum(np.trunc(decimals), 0)
    down = 10.0 ** np.maximum(-np.trunc(decimals), 0)
    scaled = value * up / down
    return np.where(np.abs(scaled) < 2.0**52, to_whole(scaled) * down / up, value)


def _half_away_from_zero(value: Any) -> Any:
    """A half is one as it is written: 0.285 · 100 counts as 28.5, though binary rounding leaves it a hair under."""
    fraction, whole = np.modf(np.abs(value))
    hair = np.minimum(np.abs(value) * 2.0**-50, 1e-3)
    return np.copysign(whole + (fraction >= 0.5 - hair), value)


def _either(deciding: int, left: Any, right: Any) -> Any:
    """AND and OR: one operand that is `deciding` settles it, whether or not the other is missing."""
    truths = np.sign(np.abs(left)), np.sign(np.abs(right))
    return np.where((truths[0] == deciding) | (truths[1] == deciding), deciding, np.maximum(*truths))


def _strict(operation: Callable[..., Any], *operands: Any) -> Any:
    """A missing operand gives a missing value, and so does a result that is not finite."""
    result = operation(*operands) * 1.0
    return np.where(np.isfinite(result) & ~np.isnan(sum(operands)), result, np.nan)


def _between(value: Any, low: Any, high: Any) -> Any:
    return _either(0, _strict(at_most, low, value), _strict(at_most, value, high))


def _is_in(value: Any, *choices: Any) -> Any:
    return reduce(partial(_either, 1), [_strict(equal, value, choice) for choice in choices], np.float64(0))


def _first_true(*operands: Any) -> Any:
    """CASE and IF. The operands are conditions and their results in turn, and last what to give otherwise."""
    *branches, result = operands
    for condition, then in reversed(list(zip(branches[::2], branches[1::2], strict=True))):
        result = np.where(np.abs(condition) > 0, then, result)
    return result


def _first_equal(subject: Any, *operands: Any) -> Any:
    """CASE with a subject: like `_first_true`, with values in place of the conditions."""
    branches = list(operands)
    branches[:-1:2] = [_strict(equal, subject, value) for value in operands[:-1:2]]
    return _first_true(*branches)


_CONDITIONS: dict[type, Callable[..., Any]] = {
    exp.EQ: equal,
    exp.NEQ: lambda left, right: ~equal(left, right),
    exp.LTE: at_most,
    exp.GTE: lambda left, right: at_most(right, left),
    exp.LT: lambda left, right: ~at_most(right, left),
    exp.GT: lambda left, right: ~at_most(left, right),
    exp.Between: _between,
    exp.In: _is_in,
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
    exp.Round: partial(_round, _half_away_from_zero),
    exp.Least: lambda *values: reduce(np.minimum, values),
    exp.Greatest: lambda *values: reduce(np.maximum, values),
    exp.Anonymous: partial(_round, np.rint),  # ROUND_EVEN
    exp.If: lambda condition, then, otherwise=np.nan: _first_true(condition, then, otherwise),
    exp.Coalesce: lambda *values: reduce(lambda first, then: np.where(np.isnan(first), then, first), values),
    exp.Nullif: lambda value, unwanted: np.where(equal(value, unwanted), np.nan, value),
}
_TAKING_MISSING = {exp.And, exp.Or, exp.In, exp.Between, exp.Is, exp.If, exp.Coalesce, exp.Nullif}
_OPERAND_NAMES = ("this", "expression", "expressions", "low", "high", "decimals", "true", "false")
_SUPPORTED = (
    "Use numbers, features, + - * / %, comparisons, AND, OR, NOT, IN, BETWEEN, CASE, IF, IS NULL, COALESCE, NULLIF, "
    "ABS, LEAST, GREATEST, ROUND, ROUND_EVEN, FLOOR, CEIL, POWER, SQRT, EXP and LN."
)

_EQUALITIES = {TokenType.EQ, TokenType.NEQ}
_ORDERINGS = {TokenType.LT, TokenType.LTE, TokenType.GT, TokenType.GTE}
_TESTS = {TokenType.IS, TokenType.ISNULL, TokenType.NOTNULL, TokenType.IN}
_SEPARATORS = {TokenType.AND, TokenType.OR, TokenType.COMMA, TokenType.WHEN, TokenType.THEN, TokenType.ELSE}
# Which comparison may follow which without brackets, as in `flag = debt > 5` and `debt IS NULL = flag`.
_CLEAR_CHAINS = {*product(_EQUALITIES, _ORDERINGS), *product(_TESTS, _EQUALITIES)}


def _chains_comparisons(text: str) -> bool:
    """Is there a chain such as `1 < a < 4` or `a < b IS NULL`? Databases and people group those in different ways."""
    latest: list[TokenType | None] = [None]  # the last comparison, at each depth of brackets and CASE
    for token in sqlglot.tokenize(text):
        kind = token.token_type
        if kind in (TokenType.L_PAREN, TokenType.CASE):
            latest.append(None)
        elif kind in (TokenType.R_PAREN, TokenType.END) and len(latest) > 1:
            latest.pop()
        elif kind == TokenType.AND and latest[-1] == TokenType.BETWEEN:
            latest[-1] = TokenType.LTE  # what follows is the upper end
        elif kind in _SEPARATORS:
            latest[-1] = None
        elif kind in _EQUALITIES | _ORDERINGS | _TESTS | {TokenType.BETWEEN}:
            if latest[-1] and (latest[-1], kind) not in _CLEAR_CHAINS:
                return True
            latest[-1] = kind
    return False


def _comparison_around(node: Any) -> list[Any]:
    """Return all the sides of the test for equality that a node is one side of, or nothing."""
    parent = node.parent
    if isinstance(parent, exp.EQ | exp.NEQ | exp.In | exp.Is):
        return list(parent.iter_expressions())
    case = parent.parent if isinstance(parent, exp.If) and parent.arg_key == "ifs" else parent
    if isinstance(case, exp.Case) and case.this is not None and node.arg_key == "this":
        return [case.this, *(branch.this for branch in case.args["ifs"])]
    return []


class Parser:
    def __init__(self, text: str, features: Features) -> None:
        """`features` ends with the context fields."""
        self.text = text
        self.features = features
        self.reads: set[int] = set()
        self.reads_original: set[int] = set()
        self.reads_context: set[int] = set()

    def formula(self, *, allow_chains: bool = False) -> Formula:
        if len(self.text) > limits.EXPRESSION_LENGTH:
            raise InvalidSpec(f"An expression is longer than {limits.EXPRESSION_LENGTH:,} characters.")
        try:
            tree = sqlglot.parse_one(self.text, into=exp.Condition)
            if any(node.comments for node in tree.walk()):
                raise self._error("It holds a comment: write a - (-b) for a--b.")
            if not allow_chains and _chains_comparisons(self.text):
                raise self._error("Join comparisons with AND, use BETWEEN, or put one of them in brackets.")
            compute = self._compile(tree)
            lacks_an_else = any(not case.args.get("default") for case in tree.find_all(exp.Case))
            formula = Formula(
                text=self.text,
                reads=sorted(self.reads),
                reads_original=sorted(self.reads_original),
                reads_context=sorted(self.reads_context),
                is_condition=type(tree.unnest()) in _CONDITIONS,
                handles_missing=lacks_an_else or tree.find(exp.Null, exp.Coalesce, exp.Nullif) is not None,
                compute=compute,
            )
            ones = np.ones((1, len(self.features)))
            formula(ones, ones)  # A wrong number of operands shows only when it runs.
        except sqlglot.errors.SqlglotError, RecursionError, TypeError, ValueError:
            raise self._error(_SUPPORTED) from None
        return formula

    def _error(self, advice: str) -> InvalidSpec:
        return InvalidSpec(f"The expression {self.text!r} cannot be used. {advice}")

    def _compile(self, node: Any) -> Compute:
        if isinstance(node, exp.Column):
            return self._compile_column(node)
        if isinstance(node, exp.Literal | exp.Boolean):
            number = np.float64(self._category(node) if node.is_string else node.this)
            return lambda rows, original: number
        if isinstance(node, exp.Null):
            return lambda rows, original: np.float64(np.nan)
        if isinstance(node, exp.Case):
            branches = [part for branch in node.args["ifs"] for part in (branch.this, branch.args["true"])]
            branches.append(node.args.get("default") or exp.null())
            if node.this is None:
                return self._apply("if", _first_true, branches)
            return self._apply("case", _first_equal, [node.this, *branches])
        is_unknown = isinstance(node, exp.Anonymous) and node.name.upper() != "ROUND_EVEN"
        if type(node) not in _OPERATIONS or is_unknown or (isinstance(node, exp.Is) and node.expression != exp.null()):
            raise self._error(_SUPPORTED)
        found = [node.args[name] for name in _OPERAND_NAMES if isinstance(node.args.get(name), exp.Expr | list)]
        nodes = [item for operand in found for item in (operand if isinstance(operand, list) else [operand])]
        if len(nodes) != len(list(node.iter_expressions())) or node.args.get("symmetric"):
            raise self._error(_SUPPORTED)
        operation = _OPERATIONS[type(node)]
        return self._apply(node.key, operation if type(node) in _TAKING_MISSING else partial(_strict, operation), nodes)

    def _compile_column(self, column: exp.Column) -> Compute:
        index = self._feature(column)
        self._check_category(column, self.features[index])
        if self.features[index].is_context:
            self.reads_context.add(index)
            return lambda rows, original: (original if column.table or index >= rows.shape[1] else rows)[:, index]
        if column.table:
            self.reads_original.add(index)
            return lambda rows, original: original[:, index]
        self.reads.add(index)
        return lambda rows, original: rows[:, index]

    def _apply(self, name: str, operation: Callable[..., Any], nodes: list[Any]) -> Compute:
        return Operation(name, operation, tuple(self._compile(node) for node in nodes))

    def _check_category(self, column: Any, feature: Feature) -> None:
        """Rows hold a category as a number, which for text means nothing outside its own feature."""
        if feature.type != "category":
            return
        for node in _comparison_around(column) or [None]:
            other = self.features[self._feature(node)] if isinstance(node, exp.Column) else None
            is_category = other is not None and other.type == "category"
            if other and is_category and other.codes != feature.codes:
                raise self._error(
                    f"{feature.name} and {other.name} have different categories. Compare each with names."
                )
            is_name = isinstance(node, exp.Null) or (isinstance(node, exp.Literal) and node.is_string)
            if not (feature.takes_codes or is_name or is_category or _is_plain_code(node, feature)):
                kind = "text" if feature.is_text else "a category"
                raise self._error(
                    f"{feature.name} is {kind}, so compare it with names in single quotes, by =, != or IN."
                )

    def _feature(self, column: exp.Column) -> int:
        if column.table not in ("", "original") or column.db:
            raise self._error("Only `original.` may come before a feature. Put a name with a dot in double quotes.")
        if column.name not in self.features.position:
            hint = suggestion(column.name, self.features.names) or (
                " A category goes in single quotes, and a field that the model does not see in the spec's `context`."
            )
            raise self._error(f"The model has no feature {column.name!r}.{hint}")
        return self.features.position[column.name]

    def _category(self, literal: Any) -> float:
        beside = [node for node in _comparison_around(literal) if isinstance(node, exp.Column)]
        if not beside:
            raise self._error("Text may only be compared with a category, by =, != or IN.")
        feature = self.features[self._feature(beside[0])]
        if feature.is_free_text:
            if not literal.this.strip():
                raise self._error(f"Blank text is a missing value. Write {feature.name} IS NULL.")
            return text_code(literal.this)
        if literal.this not in feature.codes:
            raise self._error(feature.error_message(literal.this))
        return float(feature.codes[literal.this])


def _is_plain_code(node: Any, feature: Feature) -> bool:
    """Is this a number that can only be one of the feature's codes, and never one of its names?"""
    is_number = isinstance(node, exp.Literal) and not (feature.is_text or feature.has_ambiguous_codes)
    return is_number and float(node.this) in feature.codes.values()
