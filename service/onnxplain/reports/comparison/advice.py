"""Does the advice that one model gave still lead to an approval by another?"""

from typing import NamedTuple

import numpy as np
import polars as pl

from onnxplain.contract.counterfactuals import AdviceOptions, CounterfactualOptions
from onnxplain.contract.decisions import DecisionOptions
from onnxplain.engine.arrays import Bools, Floats, Ints, Rows
from onnxplain.engine.counterfactual.task import find_counterfactuals
from onnxplain.engine.decision.policy import knockout_truths
from onnxplain.engine.model.features.encoder import category_codes
from onnxplain.engine.model.features.features import Feature
from onnxplain.engine.model.function import predict_or_nan
from onnxplain.reports.comparison.scoring import Scored
from onnxplain.tables import Table
from onnxplain.tables.categories import numbered_names


class FollowedAdvice(NamedTuple):
    advised: Ints  # the rows that have an option
    is_approved: Bools  # for each of those


def follow_advice(this: Scored, other: Scored, table: Table) -> FollowedAdvice:
    """Take the first option that a decision gives each row, and judge the changed record by the other model."""
    declined = np.flatnonzero(~this.verdicts.approved)
    as_in_decisions = DecisionOptions(count=1).resolve(this.model.info)
    options = CounterfactualOptions(**{name: getattr(as_in_decisions, name) for name in AdviceOptions.model_fields})
    asked = this[declined]
    advice = find_counterfactuals(this.model, options.resolve(this.model.info), asked.rows, asked.context).advice
    advised = declined[np.array([bool(each.options) for each in advice], bool)]
    changed = np.array([each.options[0].row for each in advice if each.options]).reshape(-1, this.rows.shape[1])
    return FollowedAdvice(
        advised, _approves(other[advised], _carried_over(this[advised], changed, other[advised], table))
    )


def _carried_over(this: Scored, changed: Rows, other: Scored, table: Table) -> Rows:
    """Return the other model's features and context, with the changes made to the same columns."""
    model = other.model
    original = other.context.beside(other.rows)
    records = original.copy()
    ours = {table.find(name) or name: index for index, name in enumerate(this.model.features.names)}
    for index, field in enumerate(model.encoder.fields):
        source = ours.get(table.find(field.name) or field.name)
        if source is not None:
            is_changed = (changed[:, source] != this.rows[:, source]) & ~np.isnan(changed[:, source])
            records[is_changed, index] = _recoded(changed[is_changed, source], this.model.features[source], field)
    for index, formula in model.formulas.derived.items():
        is_moved = ((records != original) & ~np.isnan(records))[:, formula.reads + formula.reads_context].any(axis=1)
        records[is_moved, index] = formula(records, original)[is_moved]
    return records


def _recoded(values: Floats, source: Feature, target: Feature) -> Floats:
    """A category goes by its name, since two models may number theirs differently."""
    written = [source.value(value) for value in values.tolist()]
    if target.type == "category":
        codes = category_codes(target, pl.Series(list(map(str, written)), dtype=pl.String))
        return codes if target.unseen_code is None else np.where(np.isinf(codes), target.unseen_code, codes)
    numbers = {name: number for number, name in numbered_names(source.codes).items()}
    return np.array([numbers.get(str(name), value) for name, value in zip(written, values.tolist(), strict=True)])


def _approves(other: Scored, records: Rows) -> Bools:
    """A record that the model cannot take is not approved."""
    model = other.model
    assert model.spec.decision
    approved = ~model.encoder.fields.invalid(records).any(axis=1)
    records = records[approved]
    function = model.function(model.decision_scale, model.spec.output.class_)
    outputs = predict_or_nan(function.predict, np.ascontiguousarray(records[:, : len(model.features)]))
    is_clear = ~(knockout_truths(model, records, records) == 1).any(axis=1)
    approved[approved] = is_clear & np.isfinite(outputs) & model.spec.decision.approves(outputs)
    return np.asarray(approved)
