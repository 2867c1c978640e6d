"""One record's offers.

Every span's last multiple is tried in onnxruntime, and only such a try can accept a value. Bounds on the formulas and
the model serve only to skip the rest of a span, where they prove that it holds nothing that is looked for.
"""

from typing import NamedTuple

import numpy as np

from onnxplain.contract.offers import MAX_TRIES
from onnxplain.engine.arrays import Bools, Floats, Ints, Rows
from onnxplain.engine.counterfactual.derived import Derived, rounded
from onnxplain.engine.decision.policy import knockout_truths
from onnxplain.engine.model.function import predict_or_nan
from onnxplain.engine.model.model import Model
from onnxplain.engine.offers.formula_bounds import Bounds, formula_bounds, is_whole
from onnxplain.engine.offers.grid import Grid
from onnxplain.engine.offers.model_bounds import Proof
from onnxplain.engine.offers.spans import NONE, Finding, Spans, largest_passing


class TooManyTries(Exception):
    """The bounds proved too little, and the search reached its limit."""


class Found(NamedTuple):
    """Each array has an entry for each combination that has an offer."""

    combinations: Ints
    rows: Rows  # the changed record and its context
    outputs: Floats
    holds_below: Bools
    model_rows: int


class _Tried(NamedTuple):
    rows: Rows
    outputs: Floats  # NaN where the row is no valid record, or the model gives no number
    meets_threshold: Bools
    approved: Bools


class Search:
    def __init__(self, model: Model, grid: Grid, record: Floats) -> None:
        """`record` holds the features, and then the context."""
        assert model.spec.decision
        self._model = model
        self._grid = grid
        self._original = record[None]
        self._cutoff = model.spec.decision
        self._predict = model.function(model.decision_scale, model.spec.output.class_).predict
        self._derived = [Derived.of(feature, model.formulas.derived[feature], record) for feature in grid.derived]
        self._width = len(model.features)
        self._model_rows = 0
        self._tries_left = MAX_TRIES

    def run(self) -> Found:
        spans = self._grid.spans
        count = len(self._grid.combinations)
        largest = largest_passing(spans, count, self._find_offers)
        self._tries_left = MAX_TRIES
        refused_below = largest_passing(spans.below(largest[spans.combination]), count, self._find_refusals)
        offered = np.flatnonzero(largest != NONE)
        confirmed = self._try(offered, largest[offered])
        assert confirmed.approved.all()
        return Found(
            combinations=offered,
            rows=confirmed.rows,
            outputs=confirmed.outputs,
            holds_below=refused_below[offered] == NONE,
            model_rows=self._model_rows,
        )

    def _find_offers(self, spans: Spans) -> Finding:
        last = self._try_last(spans)
        formulas = self._model.formulas
        is_offer = last.approved.copy()
        for rule in formulas.rules:
            is_offer &= rule(last.rows, self._original) != 0
        if (spans.sizes == 1).all():
            return Finding(last_passes=is_offer, none_passes=~is_offer)
        box = self._box(spans, last.rows)
        proof = self._prove(box)
        is_barred = proof.misses | (proof.is_constant & ~last.meets_threshold & ~np.isnan(last.outputs))
        for rule in formulas.rules:
            is_barred |= formula_bounds(rule, box, self._original).is_false
        for knockout in formulas.knockouts:
            is_barred |= formula_bounds(knockout, box, self._original).is_true
        return Finding(last_passes=is_offer, none_passes=is_barred)

    def _find_refusals(self, spans: Spans) -> Finding:
        last = self._try_last(spans)
        if (spans.sizes == 1).all():
            return Finding(last_passes=~last.approved, none_passes=last.approved)
        box = self._box(spans, last.rows)
        proof = self._prove(box)
        is_approved = (proof.meets | proof.is_constant) & last.approved & self._stays_valid(box)
        for knockout in self._model.formulas.knockouts:
            is_approved &= formula_bounds(knockout, box, self._original).is_never_true
        return Finding(last_passes=~last.approved, none_passes=is_approved)

    def _try_last(self, spans: Spans) -> _Tried:
        self._tries_left -= len(spans.last)
        if self._tries_left < 0:
            raise TooManyTries
        return self._try(spans.combination, spans.last)

    def _try(self, combinations: Ints, multiples: Ints) -> _Tried:
        rows = self._grid.rows(self._original[0], combinations, multiples)
        for derived in self._derived:
            derived.recompute(rows)
        is_valid = self._is_valid(rows)
        outputs = np.full(len(rows), np.nan)
        outputs[is_valid] = predict_or_nan(self._predict, rows[is_valid, : self._width])
        outputs[np.isinf(outputs)] = np.nan
        self._model_rows += int(is_valid.sum())
        meets_threshold = self._cutoff.approves(outputs)
        is_knocked_out = (knockout_truths(self._model, rows, self._original) == 1).any(axis=1)
        return _Tried(rows, outputs, meets_threshold=meets_threshold, approved=meets_threshold & ~is_knocked_out)

    def _is_valid(self, rows: Rows) -> Bools:
        """Would a decision take these records? It refuses a derived feature that divides by zero, for one."""
        is_valid = np.asarray(~self._model.features.invalid(rows[:, : self._width]).any(axis=1))
        for derived in self._derived:
            if not derived.formula.handles_missing:
                lacks_a_value = (
                    derived.formula.lacks_a_value(rows) | np.isnan(derived.record[derived.formula.reads_original]).any()
                )
                is_valid &= ~np.isnan(rows[:, derived.feature]) | lacks_a_value
        return is_valid

    def _box(self, spans: Spans, last_rows: Rows) -> Bounds:
        """Bound each feature over each span."""
        box = Bounds(self._grid.rows(self._original[0], spans.combination, spans.first), last_rows.copy())
        for derived in self._derived:
            is_fixed = Bounds(box.low[:, derived.formula.reads], box.high[:, derived.formula.reads]).is_constant
            value = last_rows[:, derived.feature]
            for side, bound in zip(box, _derived_bounds(derived, box), strict=True):
                side[:, derived.feature] = np.where(is_fixed.all(axis=1), value, bound)
        return box

    def _prove(self, box: Bounds) -> Proof:
        if self._grid.prover is None:
            return Proof.of_nothing(len(box.low))
        return self._grid.prover.prove(Bounds(box.low[:, : self._width], box.high[:, : self._width]))

    def _stays_valid(self, box: Bounds) -> Bools:
        """Is every row of each box a valid record, given that one of them is?"""
        stays_valid = np.ones(len(box.low), bool)
        for derived in self._derived:
            bounds = Bounds(box.low[:, derived.feature], box.high[:, derived.feature])
            domain = self._model.features[derived.feature].domain
            has_no_holes = not domain.members and (not domain.is_whole or is_whole(derived.formula))
            stays_valid &= bounds.is_constant | (
                has_no_holes & (bounds.low >= domain.low) & (bounds.high <= domain.high)
            )
        return stays_valid


def _derived_bounds(derived: Derived, box: Bounds) -> Bounds:
    """Bound what `Derived.recompute` gives. That is the record's value wherever the formula gives its own."""
    low, high = map(rounded, formula_bounds(derived.formula, box, derived.record[None]))
    held = derived.record[derived.feature]
    if np.isnan(derived.own) and not np.isnan(held):
        reads = derived.formula.reads
        is_elsewhere = ((box.low[:, reads] > derived.record[reads]) | (box.high[:, reads] < derived.record[reads])).any(
            axis=1
        )
        return Bounds(np.where(is_elsewhere, low, -np.inf), np.where(is_elsewhere, high, np.inf))
    is_always_own = (low == derived.own) & (high == derived.own)
    may_be_own = (low <= derived.own) & (derived.own <= high)
    return Bounds(
        low=np.select([is_always_own, may_be_own], [held, np.minimum(low, held)], low),
        high=np.select([is_always_own, may_be_own], [held, np.maximum(high, held)], high),
    )
