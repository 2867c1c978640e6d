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
    column = column if column in table.frame else column_for(table, column, "label")
    values, faults = table.numbers(column)
    texts = table.texts(column)
    if not (classes := classes_of(info)):
        values[np.isinf(values)] = np.nan
        cause = "The label must be a finite number."
    else:
        names = [str(label) for label in classes]
        by_name = {name.lower(): place for place, name in enumerate(names)}
        named = texts.str.to_lowercase().replace_strict(by_name, default=None, return_dtype=pl.Float64)
        places = named.to_numpy(writable=True)
        for place, label in enumerate(classes):
            places[(texts == names[place]).fill_null(False).to_numpy()] = place
            if not isinstance(label, str):
                places[values == label] = place
        values, faults, cause = places, {}, f"The label must be one of {listing(classes)}."
    return values, {row: faults.get(row, cause) for row in np.flatnonzero(np.isnan(values)).tolist()}


def positive_class(info: ModelInfo) -> int:
    """Return the index of the class that counts as positive: the spec's, or else the last."""
    classes = classes_of(info)
    return classes.index(info.spec.output.class_) if info.spec.output.class_ in classes else len(classes) - 1


def predicts_positive(info: ModelInfo, probabilities: Floats) -> Floats:
    """Return 1 where the positive class is predicted: by the spec's threshold or, without one, as the likelier."""
    if cutoff := info.spec.decision:
        return np.asarray(cutoff.approves(probabilities) == (cutoff.sign > 0), float)
    return np.asarray(probabilities > 0.5, float)
