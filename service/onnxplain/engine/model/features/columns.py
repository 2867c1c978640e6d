"""What a model's features say about a file's columns as a whole, before any row is answered."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from onnxplain.engine.arrays import Rows
from onnxplain.engine.model.features.features import Features
from onnxplain.errors import Fault, InvalidRequest, InvalidTable, listing
from onnxplain.tables import DecimalMark, Table
from onnxplain.tables.marks import Numeric, Survey
from onnxplain.tables.numbers import Notation

# Fewer cells of text than this are each reported by their row.
_MIN_TEXTS = 10
_SHOWN_TEXTS = 5


def settle_notation(
    tables: Iterable[Table],
    features: Features,
    background: Rows | None,
    decimal_mark: DecimalMark | None,
    others: Iterable[str] = (),
) -> Notation:
    """Return the one way to read a file's numbers, or refuse it. `others` are further columns of numbers."""
    if decimal_mark not in (None, ".", ","):
        raise InvalidRequest("`decimal_mark` must be '.' or ','.")
    if decimal_mark:
        return Notation().stating(decimal_mark)
    numeric = dict.fromkeys(others, Numeric())
    for index, feature in enumerate(features):
        if feature.type != "category":
            values = None if background is None or feature.is_context else background[:, index]
            numeric[feature.name] = Numeric(is_whole=feature.type == "integer", values=values)
    return Survey(tables).settle(numeric)


def settled(
    table: Table,
    features: Features,
    background: Rows | None,
    decimal_mark: DecimalMark | None,
    others: Iterable[str] = (),
    *,
    is_stored: bool = False,
) -> Table:
    """Return a whole table, ready to be encoded. `is_stored` marks a file of a model that the service holds."""
    try:
        notation = settle_notation([table], features, background, decimal_mark, others)
    except InvalidTable:
        if not is_stored:
            raise
        # Version 0.1.0 took a point in a workbook's text cell as decimal, and its models must still open.
        notation = replace(table.notation, point=table.notation.point or "decimal")
    table = replace(table, notation=notation)
    refuse_text_columns(table, features)
    return table


def refuse_text_columns(table: Table, features: Features) -> None:
    """Raise one error for the columns that hold mostly text where the model takes numbers, not one for each cell."""
    faults = []
    for feature in features:
        column = None if feature.type == "category" else table.find(feature.name)
        if column is None:
            continue
        values, unread = table.numbers(column)
        if len(unread) < max(_MIN_TEXTS, np.isfinite(values).sum()):
            continue
        texts = table.texts(column).gather(list(unread)).unique(maintain_order=True).str.head(40)
        cause = f"{feature.name} is a number to the model, but its column holds {listing(texts, _SHOWN_TEXTS)}."
        faults.append(Fault(cause, feature=feature.name))
    if faults:
        raise InvalidTable(
            f"There is text in place of numbers in {listing(fault.feature for fault in faults)}. For a category, give "
            'each name the number that it had in training, in the spec\'s `codes`, such as {"rent": 0, "own": 1}. '
            "For an amount, write digits with no unit, and leave a missing cell empty.",
            faults,
        )
