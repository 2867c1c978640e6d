"""Check advice, as an applicant would read it, against the spec and the graph. No code of the search takes part."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from onnxplain.contract.base import Value
from onnxplain.contract.counterfactuals import CounterfactualOptions, Option, has_actions
from onnxplain.contract.spec import FeatureSpec
from onnxplain.engine.arrays import Floats
from onnxplain.engine.decision.policy import knockout_truths
from onnxplain.engine.model.features.context import Context
from onnxplain.engine.model.function import predict_or_nan
from onnxplain.engine.model.model import Model
from onnxplain.errors import NotApplicable
from onnxplain.reports.audit.context import AuditContext
from onnxplain.reports.audit.experiment import Applicability, Criterion, Experiment, Measurement, not_applicable

_SLACK = 1e-6  # of a step, for decimals that binary numbers cannot hold


def _applicability(context: AuditContext) -> Applicability:
    if not has_actions(context.model.info):
        return not_applicable("The spec has no actions.")
    formulas = context.model.formulas
    reads_context = any(
        each.reads_context for each in [*formulas.rules, *formulas.knockouts, *formulas.derived.values()]
    )
    if reads_context and context.record_context is None:
        return Applicability((), "Advice depends on the spec's context fields, which some of these rows lack.")
    try:
        context.options.counterfactuals.resolve(context.model.info)
    except NotApplicable as error:
        return Applicability((), error.detail)
    return Applicability()


def _measure(context: AuditContext, _: int, block: range) -> Measurement:
    model = context.model
    rows = context.rows[block]
    options = context.options.counterfactuals.resolve(model.info)
    fields = context.record_context or Context.missing(len(context.rows), len(model.spec.context))
    fields = fields[np.array(block)]
    originals = fields.beside(rows)
    declined = np.flatnonzero(~_meets_target(model, options, rows) | _is_knocked_out(model, rows, originals))
    validity, coverage = np.full((2, len(rows)), np.nan)
    statuses = Counter[str]()
    results = context.explainer.run_rows(options, rows[declined], fields[declined])
    for at, result in zip(declined, results, strict=True):
        valid = [_is_valid(model, options, originals[at], option) for option in result.options]
        validity[at] = np.mean(valid) if valid else np.nan
        coverage[at] = any(valid)
        statuses[result.status] += 1
    return Measurement({"counterfactual_validity": validity, "counterfactual_coverage": coverage}, statuses)


def _meets_target(model: Model, options: CounterfactualOptions, rows: Floats) -> Any:
    assert options.target is not None
    predict = model.engine.predictor(model.head.reading(model.decision_scale, options.class_))
    return options.target.approves(predict_or_nan(predict, rows))


def _is_knocked_out(model: Model, rows: Floats, originals: Floats) -> Any:
    return (knockout_truths(model, rows, originals) == 1).any(axis=1)


def _is_valid(model: Model, options: CounterfactualOptions, fields: Floats, option: Option) -> bool:
    """`fields` holds the record's features, and then its context."""
    row = fields[: len(model.features)]
    record = model.features.record(row)
    specs = model.spec.features
    chosen = {change.feature: change.to for change in option.changes if change.feature not in model.spec.derived}
    if len(chosen) > options.max_changes or not all(map(options.may_change, chosen)):
        return False
    if not all(name in specs and _is_allowed(specs[name], record[name], value) for name, value in chosen.items()):
        return False
    original = fields[None]
    changed = row[None].copy()
    for name, value in chosen.items():
        at = model.features.position[name]
        changed[0, at] = model.features[at].codes[value] if isinstance(value, str) else value
    moved = {model.features.position[name] for name in chosen}
    for at, formula in model.formulas.derived.items():
        if moved.intersection(formula.reads):  # the others stay as the record gave them
            changed[:, at] = formula(changed, original)
            moved.add(at)
    breaks = any(rule(changed, original)[0] == 0 for rule in model.formulas.rules)
    breaks = breaks or _is_knocked_out(model, changed, original)[0]
    return not breaks and not model.features.invalid(changed).any() and bool(_meets_target(model, options, changed)[0])


def _is_allowed(spec: FeatureSpec, old: Value, new: Value) -> bool:
    action = spec.action
    if action is None:
        return False
    if action.to is not None:
        return new in action.to
    if not (isinstance(old, int | float) and isinstance(new, int | float) and action.step):
        return False
    slack = _SLACK * action.step
    steps = new / action.step
    return (
        {"increase": new > old, "decrease": new < old}.get(action.direction or "any", True)
        and math.isclose(steps, round(steps), rel_tol=1e-12, abs_tol=_SLACK)
        and abs(new - old) <= (action.max_change or math.inf) + slack
        and (spec.min is None or new >= spec.min - slack)
        and (spec.max is None or new <= spec.max + slack)
    )


def _remark(statuses: Mapping[str, Any]) -> str:
    counts = ", ".join(f"{count:,.0f} {status}" for status, count in sorted(statuses.items()))
    return f"The search's statuses for the declined rows: {counts}." if counts else "No audited row is declined."


RECOURSE = Experiment(
    criteria=[
        Criterion(
            name="counterfactual_validity",
            measure="The least share of a row's options that keep to the spec and meet the target.",
            passes_if=">=",
            limit=1,
            by_worst_row=True,
        ),
        Criterion(
            name="counterfactual_coverage",
            measure="The share of the declined rows that have a valid option.",
            passes_if=">=",
            limit=0.5,
        ),
    ],
    applicability=_applicability,
    measure=_measure,
    remark=_remark,
    max_rows=25,
)
