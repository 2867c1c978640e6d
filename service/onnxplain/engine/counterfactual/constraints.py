"""What follows from a change to one record, and what forbids one: derived features, their bounds, and rules."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from onnxplain.engine.arrays import Bools, Floats, Rows
from onnxplain.engine.counterfactual.derived import Derived
from onnxplain.engine.model.features.formula import Formula
from onnxplain.engine.model.model import Model


class Condition(NamedTuple):
    levers: set[int]  # all that it depends on
    holds: Callable[[Rows], Bools]


@dataclass(frozen=True, eq=False)
class Constraints:
    record: Floats  # its features, and then its context
    levers_by_feature: dict[int, set[int]]  # the levers that move each feature, derived ones too
    derived: list[Derived]
    conditions: list[Condition]
    waived_rules: list[str]  # those that the record breaks, or lacks a value for

    def derive(self, rows: Rows) -> Rows:
        """Recompute, in place, the derived features of changed records."""
        for derived in self.derived:
            derived.recompute(rows)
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
            derived.append(Derived.of(feature, formula, record))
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
