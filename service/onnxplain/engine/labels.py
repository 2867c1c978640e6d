"""A file's column of true classes or values."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from onnxplain.contract.base import Label
from onnxplain.contract.models import ModelInfo
from onnxplain.engine.arrays import Floats
from onnxplain.errors import InvalidRequest, listing, suggestion
from onnxplain.tables import Table


def column_for(table: Table, name: str, field: str, others: Iterable[str] = ()) -> str:
    """Return the column that a request's field names."""
    if (column := table.find(name)) is None:
        known = [*table.columns, *others]
        raise InvalidRequest(f"`{field}` cannot be {name[:80]!r}.{suggestion(name, known)} Use {listing(known)}.")
    return column


def classes_of(info: ModelInfo) -> list[Label]:
    """Return the classes that a label may be, or none for a score. A lone probability has a second, unnamed class."""
    classes = info.classes if info.classes and "probability" in info.scales else []
    return [int(not classes[0]), *classes] if len(classes) == 1 else classes


def read_labels(info: ModelInfo, table: Table, column: str) -> tuple[Floats, dict[int, str]]:
    """Return each row's true value, or its class's index in `classes_of`; and by row why one is NaN."""
    if column not in table.frame:
        column = column_for(table, column, "label")
    numbers, unread = table.numbers(column)
    if classes := classes_of(info):
        indices = _class_indices(classes, table.texts(column), numbers)
        return indices, dict.fromkeys(_nan_rows(indices), f"The label must be one of {listing(classes)}.")
    numbers[np.isinf(numbers)] = np.nan
    return numbers, {row: unread.get(row, "The label must be a finite number.") for row in _nan_rows(numbers)}


def _class_indices(classes: list[Label], texts: pl.Series, numbers: Floats) -> Floats:
    """Match a file's cells to classes: in any letter case, and then, overriding that, by exact text or number."""
    by_name = {str(label).lower(): index for index, label in enumerate(classes)}
    in_any_case = texts.str.to_lowercase().replace_strict(by_name, default=None, return_dtype=pl.Float64)
    indices = in_any_case.to_numpy(writable=True)
    for index, label in enumerate(classes):
        indices[(texts == str(label)).fill_null(False).to_numpy()] = index
        if not isinstance(label, str):
            indices[numbers == label] = index
    return indices


def _nan_rows(values: Floats) -> list[int]:
    return list(np.flatnonzero(np.isnan(values)).tolist())


def positive_class(info: ModelInfo) -> int:
    """Return the index of the class that counts as positive: the spec's, or else the last."""
    classes = classes_of(info)
    return classes.index(info.spec.output.class_) if info.spec.output.class_ in classes else len(classes) - 1


def predicts_positive(info: ModelInfo, probabilities: Floats) -> Floats:
    """Return 1 where the positive class is predicted: by the spec's threshold or, without one, as the likelier."""
    if cutoff := info.spec.decision:
        return np.asarray(cutoff.approves(probabilities) == (cutoff.sign > 0), float)
    return np.asarray(probabilities > 0.5, float)
