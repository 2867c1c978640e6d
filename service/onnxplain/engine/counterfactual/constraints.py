"""What follows from a change to one record, and what forbids one: derived features, their bounds, and rules."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from onnxplain.engine.arrays import Bools, Floats, Rows
from onnxplain.engine.model.features.formula import Formula
from onnxplain.engine.model.model import Model


class Condition(NamedTuple):
    levers: set[int]  # all that it depends on
    holds: Callable[[Rows], Bools]


class _Derived(NamedTuple):
    feature: int
    formula: Formula
    own: float  # what the formula gives for the record


@dataclass(frozen=True, eq=False)
class Constraints:
    record: Floats  # its features, and then its context
    levers_by_feature: dict[int, set[int]]  # the levers that move each feature, derived ones too
    derived: list[_Derived]
    conditions: list[Condition]
    waived_rules: list[str]  # those that the record breaks, or lacks a value for

    def derive(self, rows: Rows) -> Rows:
        """Recompute, in place, the derived features of changed records."""
        for feature, formula, own in self.derived:
            values = _rounded(formula(rows, self.record[None]))
            before = self.record[formula.reads]
            after = rows[:, formula.reads]
            is_untouched = ((after == before) | (np.isnan(after) & np.isnan(before))).all(axis=1)
            # The record may hold its own value with fewer digits, which is no change.
            rows[:, feature] = np.where(is_untouched | (values == own), self.record[feature], values)
        return rows

    def allow(self, rows: Rows) -> Bools:
        allowed = np.ones(len(rows), bool)
        for condition in self.conditions:
            allowed &= condition.holds(rows)
        return allowed


def constraints_on(model: Model, record: Floats, lever_features: Sequence[int], frozen: Sequence[str]) -> Constraints:
    """Collect the formulas that some lever can affect."""
    levers_by_feature = {feature: {lever} for lever, feature in enumerate(lever_features)}

    def levers_of(formula: Formula) -> set[int]:
        return set().union(*(levers_by_feature.get(feature, ()) for feature in formula.reads))

    derived = []
    conditions = []
    for feature, formula in model.formulas.derived.items():
        if levers := levers_of(formula):
            levers_by_feature[feature] = levers
            derived.append(_Derived(feature, formula, _rounded(formula(record[None], record[None]))[0]))
            is_frozen = model.features.names[feature] in frozen
            conditions.append(Condition(levers, partial(_may_follow, model, record, feature, is_frozen)))
    binding = model.formulas.rules_binding(record)
    for rule in binding:
        if levers := levers_of(rule):
            conditions.append(Condition(levers, partial(_obeys, record, rule)))
    return Constraints(
        record=record,
        levers_by_feature=levers_by_feature,
        derived=derived,
        conditions=conditions,
        waived_rules=[rule.text for rule in model.formulas.rules if rule not in binding],
    )


def _obeys(record: Floats, rule: Formula, rows: Rows) -> Bools:
    return np.asarray(rule(rows, record[None]) == 1)


def _may_follow(model: Model, record: Floats, feature: int, is_frozen: bool, rows: Rows) -> Bools:
    """May a derived feature take these values? It may leave its bounds no further than the record has."""
    values = rows[:, feature]
    own = record[feature]
    is_same: Bools = (values == own) | (np.isnan(values) & np.isnan(own))
    if is_frozen:
        return is_same
    spec = model.spec.features[model.features.names[feature]]
    low = -np.inf if spec.min is None else np.fmin(spec.min, own)
    high = np.inf if spec.max is None else np.fmax(spec.max, own)
    may_move = (values >= low) & (values <= high) & ~model.features.invalid(rows)[:, feature]
    return np.asarray(is_same | may_move)


def _rounded(numbers: Floats) -> Floats:
    """Keep 12 significant digits, which drops binary noise such as 3.9999999999999996."""
    with np.errstate(all="ignore"):
        scale = 10.0 ** np.clip(11 - np.floor(np.log10(np.abs(numbers))), 0, 22)
        return np.asarray(np.rint(numbers * scale) / scale)
