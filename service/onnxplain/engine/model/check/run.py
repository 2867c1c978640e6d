"""Hold a graph against the training library's own predictions."""

import numpy as np

from onnxplain.contract.checks import TRAIT_WORDS, CheckFailed, Coverage, Failure, TraitCount, check_tolerance
from onnxplain.contract.models import match_class
from onnxplain.engine.arrays import Floats, Rows
from onnxplain.engine.model.check.causes import find_cause
from onnxplain.engine.model.check.causes.comparison import Cause, Comparison, cells_with
from onnxplain.engine.model.function import predict_or_nan
from onnxplain.engine.model.model import Model
from onnxplain.errors import Fault, InvalidTable
from onnxplain.tables import Table

_WORST_ROWS = 10
# The rows that a later check needs, if the failed one had as many: in all, and with each kind of value that failed.
_MIN_ROWS = 100
_ROWS_WITH_A_TRAIT = 10


def run_check(model: Model, table: Table, rows: Rows) -> None:
    """Refuse a graph that disagrees with the table's `prediction` on any row. `rows` is the table, encoded."""
    comparison = _compare(model, table, rows)
    if comparison.wrong.any():
        raise _refusal(comparison, find_cause(comparison))
    model.check_coverage = _coverage(rows)


def _compare(model: Model, table: Table, rows: Rows) -> Comparison:
    theirs = _read_predictions(table)
    label = match_class(model.spec.output.class_, model.head.classes)
    readings = [model.head.own_output(label)]
    # For a network that ends before its sigmoid, the library may give the logit or the probability.
    if model.head.kind == "logit" and ((theirs >= 0) & (theirs <= 1)).all():
        readings.append(model.head.reading("probability", label))
    tolerance = check_tolerance(theirs, is_score=model.head.kind == "score")
    comparisons = [
        Comparison(model, table.columns, rows, predict, predict_or_nan(predict, rows), theirs, tolerance)
        for predict in map(model.engine.predictor, readings)
    ]
    return min(comparisons, key=lambda comparison: (comparison.wrong.sum(), comparison.gaps(comparison.ours).sum()))


def _read_predictions(table: Table) -> Floats:
    column = table.find("prediction")
    if column is None:
        raise InvalidTable("The check file needs a column `prediction`, holding the training library's own output.")
    predictions = table.numbers(column)[0]
    if unread := np.flatnonzero(~np.isfinite(predictions)).tolist():
        faults = [Fault("`prediction` is not a number.", row) for row in unread[:_WORST_ROWS]]
        raise InvalidTable(f"The check file has no number in `prediction` on {len(unread):,} of its rows.", faults)
    return predictions


def _coverage(rows: Rows) -> Coverage:
    distinct = _distinct(rows)
    traits = [
        TraitCount(trait=trait, position=position, rows=count)
        for trait in TRAIT_WORDS
        for position, count in enumerate(cells_with(trait, rows)[distinct].sum(axis=0).tolist())
        if count
    ]
    return Coverage(rows=len(distinct), traits=traits)


def _distinct(rows: Rows) -> list[int]:
    """Return the index of one of each row. They are told apart by a hash, so that a large file is not copied."""
    return list({hash(row.tobytes()): index for index, row in enumerate(rows)}.values())


def _needed(comparison: Comparison, cause: Cause) -> Coverage:
    """Return what a check must cover to show that this failure was not the graph's.

    That is more rows than agreed, so leaving out the wrong ones is never enough. The same rows, put right, always are.
    """
    agreeing = len(_distinct(comparison.rows[~comparison.wrong]))
    rows = min(max(agreeing + 1, _MIN_ROWS), len(_distinct(comparison.rows)))
    traits = [
        count.model_copy(update={"rows": min(count.rows, _ROWS_WITH_A_TRAIT)})
        for count in _coverage(comparison.rows[comparison.wrong]).traits
        if count.trait == cause.trait and count.position in cause.positions
    ]
    return Coverage(rows=rows, traits=traits)


def _refusal(comparison: Comparison, cause: Cause) -> CheckFailed:
    ours = comparison.ours
    theirs = comparison.theirs
    wrong = np.flatnonzero(comparison.wrong)
    worst = wrong[np.argsort(-comparison.gaps(ours)[wrong], kind="stable")][:_WORST_ROWS].tolist()
    faults = [Fault(f"The graph gives {ours[row]:.7g}, and `prediction` is {theirs[row]:.7g}.", row) for row in worst]
    detail = (
        f"The graph disagrees with the check file on {len(wrong):,} of {len(ours):,} rows. "
        f"{cause.finding} {cause.advice}"
    )
    return CheckFailed(
        Failure(finding=cause.finding, detail=detail, needed=_needed(comparison, cause)), faults, comparison.model.spec
    )
