"""What follows from a change to one record, and what forbids one: derived features, rules and knock-outs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from onnxplain.engine.arrays import Bools, Floats, Ints, Rows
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
    conditions: list[Condition]  # all that an option must keep
    barriers: list[Condition]  # those of them that bind the records beyond it too
    broken: list[Condition]  # those of them that the record itself breaks

    def derive(self, rows: Rows) -> Rows:
        """Recompute, in place, the derived features of changed records."""
        for derived in self.derived:
            derived.recompute(rows)
        return rows

    def allow(self, rows: Rows) -> Bools:
        return np.asarray(count_broken(self.conditions, rows) == 0)

    def clear(self, rows: Rows) -> Bools:
        return np.asarray(count_broken(self.barriers, rows) == 0)


def count_broken(conditions: Sequence[Condition], rows: Rows) -> Ints:
    broken = np.zeros(len(rows), int)
    for condition in conditions:
        broken += ~condition.holds(rows)
    return broken


def is_knocked_out(model: Model, record: Floats) -> bool:
    return any(knockout(record[None], record[None])[0] == 1 for knockout in model.formulas.knockouts)


def constraints_on(model: Model, record: Floats, lever_features: Sequence[int], frozen: Sequence[str]) -> Constraints:
    levers_by_feature = {feature: {lever} for lever, feature in enumerate(lever_features)}

    def levers_of(formula: Formula) -> set[int]:
        return set().union(*(levers_by_feature.get(feature, ()) for feature in formula.reads))

    derived = []
    conditions = []
    barriers = []
    for feature, formula in model.formulas.derived.items():
        if levers := levers_of(formula):
            levers_by_feature[feature] = levers
            derived.append(Derived.of(feature, formula, record))
            is_frozen = model.features.names[feature] in frozen
            conditions.append(Condition(levers, partial(_may_follow, model, record, feature, is_frozen)))
            barriers.append(Condition(levers, partial(_can_be_scored, model, record, feature)))
    conditions += [Condition(levers_of(rule), partial(_obeys, record, rule)) for rule in model.formulas.rules]
    barriers += [Condition(levers_of(when), partial(_clears, record, when)) for when in model.formulas.knockouts]
    conditions += barriers
    unchanged = record[None, : len(model.features)]
    return Constraints(
        record=record,
        levers_by_feature=levers_by_feature,
        derived=derived,
        conditions=conditions,
        barriers=barriers,
        broken=[condition for condition in conditions if not condition.holds(unchanged)[0]],
    )


def _obeys(record: Floats, rule: Formula, rows: Rows) -> Bools:
    """A rule binds as SQL's CHECK does: NULL does not break it."""
    return np.asarray(rule(rows, record[None]) != 0)


def _clears(record: Floats, knockout: Formula, rows: Rows) -> Bools:
    """NULL declines nobody. But advice may not make a knock-out NULL from known values, as by dividing by zero."""
    original = record[None]
    values = knockout(rows, original)
    reads_a_blank = np.isnan(record[knockout.reads + knockout.reads_original + knockout.reads_context]).any()
    if reads_a_blank or np.isnan(knockout(original, original)[0]):
        return np.asarray(values != 1)
    return np.asarray(values == 0)


def _can_be_scored(model: Model, record: Floats, feature: int, rows: Rows) -> Bools:
    """Would a record with these values of a derived feature be taken?"""
    return np.asarray(_is_same(rows[:, feature], record[feature]) | ~model.features.invalid(rows)[:, feature])


def _is_same(values: Floats, own: float) -> Bools:
    return np.asarray((values == own) | (np.isnan(values) & np.isnan(own)))


def _may_follow(model: Model, record: Floats, feature: int, is_frozen: bool, rows: Rows) -> Bools:
    """May a derived feature take these values? It may leave its bounds no further than the record has."""
    values = rows[:, feature]
    own = record[feature]
    is_same = _is_same(values, own)
    special = model.features[feature].special_or_suspected
    if is_frozen or own in special:
        return is_same
    spec = model.spec.features[model.features.names[feature]]
    low = -np.inf if spec.min is None else np.fmin(spec.min, own)
    high = np.inf if spec.max is None else np.fmax(spec.max, own)
    may_move = (values >= low) & (values <= high) & ~np.isin(values, special)
    return np.asarray(is_same | may_move)
