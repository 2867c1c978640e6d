"""What a model's features say about a file's columns as a whole, before any row is answered."""

from collections.abc import Iterable
from dataclasses import replace

from onnxplain.engine.arrays import Rows
from onnxplain.engine.model.features.encoder import Encoder
from onnxplain.engine.model.features.features import Features
from onnxplain.errors import InvalidTable
from onnxplain.tables import DecimalMark, Table
from onnxplain.tables.columns import refuse_texts
from onnxplain.tables.marks import Numeric, Survey, stated_notation
from onnxplain.tables.numbers import Notation


def settle_notation(
    tables: Iterable[Table],
    features: Features,
    background: Rows | None,
    decimal_mark: DecimalMark | None,
    others: Iterable[str] = (),
) -> Notation:
    """Return the one way to read a file's numbers, or refuse it. `others` are further columns of numbers."""
    if decimal_mark is not None:
        return stated_notation(decimal_mark)
    numeric = dict.fromkeys(others, Numeric())
    for index, feature in enumerate(features):
        if feature.type != "category":
            values = None if background is None or feature.is_context else background[:, index]
            numeric[feature.name] = Numeric(is_whole=feature.type == "integer", values=values)
    return Survey(tables).settle(numeric)


def numeric_names(encoders: Iterable[Encoder]) -> list[str]:
    """Return the columns that further models read as numbers. They too say what a file's decimal mark is."""
    return [field.name for encoder in encoders for field in encoder.fields if field.type != "category"]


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
    refuse_texts(table, [feature.name for feature in features if feature.type != "category"])
