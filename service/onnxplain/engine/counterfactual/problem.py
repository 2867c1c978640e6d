"""One record's question, and the one judge of every answer to it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from onnxplain.contract.counterfactuals import CounterfactualOptions
from onnxplain.contract.spec import Cutoff
from onnxplain.engine.arrays import Bools, Floats, Rows
from onnxplain.engine.background.support import support_of
from onnxplain.engine.counterfactual.actions import Lattice, Listing, Points, as_written
from onnxplain.engine.model.features.formula import Formula
from onnxplain.engine.model.function import predict_or_nan
from onnxplain.engine.model.model import Model

# Costs that differ by less than this share are equal but for rounding.
SAME_COST = 1e-9


class Found(NamedTuple):
    point: Points  # one
    cost: float
    output: float


class Condition(NamedTuple):
    levers: set[int]  # all that it depends on
    holds: Callable[[Rows], Bools]


class Problem:
    """Searches propose points to `judge`, which runs the uploaded graph and keeps what it learns.

    `best` is the cheapest answer so far, and `closest` the allowed point that came nearest.
    """

    def __init__(
        self,
        model: Model,
        options: CounterfactualOptions,
        target: Cutoff,
        record: Floats,
        output: float,
        listing: Listing,
    ):
        self.model, self.record, self.label, self.max_changes = model, record, options.class_, options.max_changes
        self.target = target
        aim = as_written(target.threshold) + target.sign * as_written(target.margin)
        self.aim = target.replace(threshold=float(aim), margin=0)
        self.lattice = Lattice(model, record, options.frozen, listing)
        self.origin = Found(np.zeros(len(self.lattice.levers), int), 0, output)
        self.best: Found | None = None
        # By feature, the steps at the ends of a gap that may hold a cheaper first option.
        self.tempting_gaps: dict[int, tuple[int, int]] = {}
        self.solver_error: str | None = None
        self.closest, self.model_rows = self.origin, 1
        self._predict = model.function(model.decision_scale, self.label).predict
        self._answers: list[tuple[Points, Floats, Floats]] = []
        # An answer changes at most limits[i] of the levers in limited[i].
        self.limited, self.limits = np.ones((1, len(self.lattice.levers)), int), np.array([self.max_changes])

        # The levers that move each feature.
        self.movers = {feature: {lever} for lever, feature in enumerate(self.lattice.features)}
        self.conditions: list[Condition] = []
        self._derived: dict[int, tuple[Formula, float]] = {}
        for index, formula in model.formulas.derived.items():
            if levers := self._levers_of(formula):
                self.movers[index] = levers
                self._derived[index] = formula, rounded(formula(record[None], record[None]))[0]
                is_frozen = model.features.names[index] in options.frozen
                self.conditions.append(Condition(levers, partial(_follows, model, record, index, is_frozen)))
        binding = model.formulas.rules_binding(record)
        self.waived = [rule for rule in model.formulas.rules if rule not in binding]
        for rule in binding:
            if levers := self._levers_of(rule):
                self.conditions.append(Condition(levers, partial(_obeys, record, rule)))
        self._support = support_of(model) if options.within_support else None
        self._relative_distance = self._support.relative_distance(record[None])[0] if self._support else np.inf

    @property
    def ceiling(self) -> float:
        """The most that a point may cost, to improve on `best`."""
        return self.best.cost * (1 - SAME_COST) if self.best else np.inf

    def rows(self, points: Points) -> Rows:
        """Return the changed records, with the very numbers that are displayed."""
        rows = np.tile(self.record, (len(points), 1))
        rows[:, self.lattice.features] = self.lattice.values(points)
        return self.derive(rows)

    def derive(self, rows: Rows) -> Rows:
        """Recompute, in place, the derived features of changed records."""
        for index, (formula, own) in self._derived.items():
            derived = rounded(formula(rows, self.record[None]))
            before, after = self.record[formula.reads], rows[:, formula.reads]
            is_untouched = ((after == before) | (np.isnan(after) & np.isnan(before))).all(axis=1)
            # The record may hold its own value with fewer digits, which is no change.
            rows[:, index] = np.where(is_untouched | (derived == own), self.record[index], derived)
        return rows

    def outputs(self, rows: Rows) -> tuple[Floats, Bools]:
        """Return the outputs of changed records (NaN where there is none), and which of them break no rule."""
        allowed = np.ones(len(rows), bool)
        for condition in self.conditions:
            allowed &= condition.holds(rows)
        self.model_rows += len(rows)
        outputs = predict_or_nan(self._predict, np.where(np.isnan(rows), self.record, rows))
        return np.where(np.isfinite(outputs), outputs, np.nan), allowed

    def judge(self, points: Points) -> tuple[Floats, Bools]:
        """Return each point's output, and whether it is an answer. The points must be `within_limits`."""
        outputs, allowed = self.outputs(rows := self.rows(points))
        passes, costs = self.aim.approves(outputs), self.lattice.costs(points)
        gains = self.aim.sign * (outputs - self.closest.output)
        allowed &= passes if self._answers else passes | (gains > 0) | ((gains == 0) & (costs < self.closest.cost))
        if self._support and allowed.any():
            allowed[allowed] = self._support.relative_distance(rows[allowed]) <= self._relative_distance
        if (answers := allowed & passes).any():
            self._answers.append((points[answers], costs[answers], outputs[answers]))
            self._consider(*self._answers[-1])
        elif allowed.any():
            at = np.lexsort((costs, -gains, ~allowed))[0]
            self.closest = Found(points[at], costs[at], outputs[at])
        return outputs, answers

    def within_limits(self, points: Points) -> Bools:
        return np.asarray(((points != 0) @ self.limited.T <= self.limits).all(axis=1))

    def exclude(self, point: Points) -> None:
        """From now on, accept no answer that changes all the levers that this one does."""
        self.limited = np.vstack([self.limited, point != 0])
        self.limits = np.append(self.limits, np.count_nonzero(point) - 1)
        self.best = None
        for points, costs, outputs in self._answers:
            if (kept := self.within_limits(points)).any():
                self._consider(points[kept], costs[kept], outputs[kept])

    def _consider(self, points: Points, costs: Floats, outputs: Floats) -> None:
        """Of answers that cost the same, prefer fewer changes, and then smaller ones."""
        if self.best:
            points, costs, outputs = (
                np.concatenate([[a], b]) for a, b in zip(self.best, (points, costs, outputs), strict=True)
            )
        tied = np.flatnonzero(costs <= costs.min() * (1 + SAME_COST))
        at = tied[np.lexsort((np.abs(points[tied]).sum(axis=1), np.count_nonzero(points[tied], axis=1)))[0]]
        self.best = Found(points[at], costs[at], outputs[at])

    def _levers_of(self, formula: Formula) -> set[int]:
        return set().union(*(self.movers.get(feature, ()) for feature in formula.reads))


def _obeys(record: Floats, rule: Formula, rows: Rows) -> Bools:
    return np.asarray(rule(rows, record[None]) == 1)


def _follows(model: Model, record: Floats, index: int, is_frozen: bool, rows: Rows) -> Bools:
    """May a derived feature take these values? It may leave its bounds no further than the record has."""
    values, own = rows[:, index], record[index]
    spec = model.spec.features[model.features.names[index]]
    low = -np.inf if spec.min is None else np.fmin(spec.min, own)
    high = np.inf if spec.max is None else np.fmax(spec.max, own)
    may_move = (values >= low) & (values <= high) & ~model.features.invalid(rows)[:, index]
    return np.asarray((values == own) | (np.isnan(values) & np.isnan(own)) | (may_move & (not is_frozen)))


def rounded(numbers: Any) -> Floats:
    """Keep 12 significant digits, which drops binary noise such as 3.9999999999999996."""
    with np.errstate(all="ignore"):
        scale = 10.0 ** np.clip(11 - np.floor(np.log10(np.abs(numbers))), 0, 22)
        return np.asarray(np.rint(numbers * scale) / scale)
