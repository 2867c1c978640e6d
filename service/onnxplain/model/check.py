"""Hold a graph against the training library's own predictions."""

import numpy as np

from onnxplain.arrays import Floats, Rows
from onnxplain.contract.models import match_class
from onnxplain.errors import Fault, InvalidModel, InvalidTable
from onnxplain.model.function import predict_or_nan
from onnxplain.model.model import Model
from onnxplain.tables import Table

# Relative to the outputs' size, and at least 1. Rounding to float32 stays well under it; a wrong branch does not.
_CHECK_TOLERANCE = 1e-4
_WORST_ROWS = 10


def run_check(model: Model, table: Table, rows: Rows) -> None:
    column = table.find("prediction")
    if column is None:
        raise InvalidTable("The check file needs a column `prediction`, holding the training library's own output.")
    theirs = table.numbers(column)[0]
    unread = np.flatnonzero(~np.isfinite(theirs)).tolist()
    if unread:
        faults = [Fault("`prediction` is not a number.", row) for row in unread[:_WORST_ROWS]]
        raise InvalidTable(f"The check file lacks a `prediction` on {len(unread):,} rows, counted from 0.", faults)
    label = match_class(model.spec.output.class_, model.head.classes)
    readings = [model.head.own_output(label)]
    # For a network that ends before its sigmoid, the library may give the logit or the probability.
    if model.head.kind == "logit" and ((theirs >= 0) & (theirs <= 1)).all():
        readings.append(model.head.reading("probability", label))
    outputs = [predict_or_nan(model.engine.predictor(reading), rows) for reading in readings]
    compare_with_library(min(outputs, key=lambda ours: np.nansum(np.abs(ours - theirs))), theirs)


def compare_with_library(ours: Floats, theirs: Floats) -> None:
    """Refuse a graph that disagrees with the training library's own predictions on any row."""
    gaps = np.nan_to_num(np.abs(ours - theirs), nan=np.inf)
    wrong = int((gaps > _CHECK_TOLERANCE * max(1.0, float(np.median(np.abs(theirs))))).sum())
    if wrong:
        worst = np.argsort(-gaps, kind="stable")[: min(wrong, _WORST_ROWS)].tolist()
        faults = [
            Fault(f"The graph gives {ours[row]:.6g}, and `prediction` is {theirs[row]:.6g}.", row) for row in worst
        ]
        causes = (
            "`prediction` seems to be the other class's probability: give that of the spec's output.class."
            if np.allclose(1 - ours, theirs, atol=_CHECK_TOLERANCE)
            else "Check that the background's columns (or the spec's `inputs`) are in the training order. If they "
            "are, the export is wrong, as it is for a forest trained on missing values or, on a few rows, for a "
            "scaler before trees. The manual's page on exporting gives the fixes."
        )
        raise InvalidModel(
            f"The graph disagrees with the check file on {wrong} of {len(ours)} rows; the worst are listed. {causes}",
            faults,
            code="export_mismatch",
        )
