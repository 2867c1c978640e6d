"""Work out why a check failed. Each search proposes a cause, and states it only if the rows bear it out."""

import numpy as np

from onnxplain.engine.model.check.causes.codes import wrong_codes
from onnxplain.engine.model.check.causes.column_order import wrong_column_order
from onnxplain.engine.model.check.causes.comparison import MANUAL, Cause, Comparison
from onnxplain.engine.model.check.causes.outputs import (
    fitted_change,
    known_function,
    labels,
    other_class,
    rounding,
    shuffled_rows,
)
from onnxplain.engine.model.check.causes.rows import missing_values, near_splits, zeros_as_missing

# The exact and the cheap come first, since the first cause that is confirmed is the one given.
_SEARCHES = (
    other_class,
    known_function,
    labels,
    rounding,
    shuffled_rows,
    fitted_change,
    near_splits,
    zeros_as_missing,
    wrong_codes,
    missing_values,
    wrong_column_order,
)
_NONE_FOUND = Cause(
    "No cause was found in the rows.",
    "See that `prediction` comes from this very model, and that the columns are in the training order, since not "
    f"every order can be tried. If both hold, the export is wrong. {MANUAL}",
)


def find_cause(comparison: Comparison) -> Cause:
    with np.errstate(all="ignore"):  # A guess that does not apply overflows, or gives NaN, and is not confirmed.
        return next((cause for search in _SEARCHES if (cause := search(comparison))), _NONE_FOUND)
