"""Turn an experiment's measurements into checks, and checks into a verdict."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, get_args

import numpy as np

from onnxplain.contract.audit import AuditOptions, Cause, Check, CheckName, Finding, Status, Verdict, WorstRecord
from onnxplain.engine.arrays import Floats, Ints
from onnxplain.reports.audit.experiment import Applicability, Criterion, Experiment, Measurement

_WORST_ROWS = 5
_MAX_LEFT_OUT = 0.05  # of the file's rows, for their faults; with more, the rest may not stand for it
_ROUNDING = 1e-5  # a smaller distance is no disagreement
_MIN_CAUSE_SHARE = 0.005  # a cause with a smaller share is not listed

# Each block of rows with its measurement. A block appears once for each variant.
Measurements = Sequence[tuple[range, Measurement]]


def checks_of(
    experiment: Experiment,
    applicability: Applicability,
    measurements: Measurements,
    *,
    options: AuditOptions,
    numbers: Ints,
    slices: Mapping[str, Ints],
) -> list[Check]:
    """Compare an experiment's figures with their limits. `numbers` holds each audited row's place in the file."""
    error = next((measurement.error for _, measurement in measurements if measurement.error), None)
    totals = sum_totals(measurements)
    checks = []
    for criterion in experiment.criteria:
        waived = criterion.name in options.skip
        limit = options.limits.get(criterion.name, criterion.limit)
        figures = _row_figures(criterion.name, [] if waived else measurements, len(numbers))
        overall, *by_slice = (
            _finding(name, figures[rows], numbers[rows], criterion, limit, is_partial=error is not None)
            for name, rows in [(criterion.name, np.arange(len(numbers))), *slices.items()]
        )
        notes = [applicability.note, error]
        if measurements and not error:
            if experiment.remark:
                notes.append(experiment.remark(totals))
            if not overall.rows:
                notes.append("No row gave this check anything to judge.")
        evidence = _shares_of_causes(totals) if (overall.figure or 0) > _ROUNDING else {}
        checks.append(
            Check(
                **dict(overall),
                measure=criterion.measure,
                passes_if=criterion.passes_if,
                limit=limit,
                default_limit=criterion.limit,
                applies=applicability.applies,
                waived=waived,
                note="Waived in `skip`." if waived else _joined(notes),
                cause=max(evidence, key=evidence.__getitem__, default=None),
                evidence=evidence,
                slices=by_slice if overall.rows else [],
            )
        )
    return checks


def sum_totals(measurements: Measurements) -> dict[str, Any]:
    totals: dict[str, Any] = {}
    for _, measurement in measurements:
        for name, total in measurement.totals.items():
            totals[name] = totals.get(name, 0) + np.array(total, float)
    return totals


def verdict_of(checks: Sequence[Check], share_left_out: float) -> Verdict:
    statuses = {check.status for check in checks if check.applies and not check.waived}
    if "fail" in statuses:
        return "fail"
    return "pass" if statuses == {"pass"} and share_left_out <= _MAX_LEFT_OUT else "incomplete"


def _row_figures(name: CheckName, measurements: Measurements, rows: int) -> Floats:
    """Return each row's mean figure over the variants, or NaN where it has none."""
    sums = np.zeros(rows)
    counts = np.zeros(rows)
    for block, measurement in measurements:
        if name in measurement.figures:
            sums[block] += np.array(measurement.figures[name], float)
            counts[block] += 1
    return np.asarray(sums / np.where(counts > 0, counts, np.nan))


def _finding(
    name: str, figures: Floats, numbers: Ints, criterion: Criterion, limit: float, *, is_partial: bool
) -> Finding:
    measured = np.flatnonzero(~np.isnan(figures))
    if not len(measured):
        return Finding(name=name, status="not_run", rows=0, figure=None, worst=[])
    sign = 1 if criterion.passes_if == ">=" else -1
    worst = measured[np.argsort(sign * figures[measured], kind="stable")[:_WORST_ROWS]]
    figure = figures[worst[0]] if criterion.by_worst_row else figures[measured].mean()
    status: Status = "pass"
    if sign * figure < sign * limit:
        status = "fail"
    elif is_partial:  # Rows that could not be measured might have been the ones to fail.
        status = "not_run"
    records = [WorstRecord(row=numbers[at], figure=figures[at]) for at in worst]
    return Finding(name=name, status=status, rows=len(measured), figure=figure, worst=records)


def _shares_of_causes(totals: Mapping[str, Any]) -> dict[Cause, float]:
    parts = {cause: float(totals[cause]) for cause in get_args(Cause) if totals.get(cause, 0) > 0}
    whole = sum(parts.values())
    return {cause: part / whole for cause, part in parts.items() if part > whole * _MIN_CAUSE_SHARE}


def _joined(notes: Iterable[str | None]) -> str | None:
    return " ".join(filter(None, notes)) or None
