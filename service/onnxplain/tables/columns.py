"""Find the columns that a model reads, and refuse those that are wrong as a whole."""

from collections.abc import Iterable

import numpy as np

from onnxplain.errors import Fault, InvalidTable, listing, suggestion
from onnxplain.tables.table import Table

# Fewer cells of text than this are each reported by their row.
_MIN_TEXTS = 10
_SHOWN_TEXTS = 5


def find_columns(table: Table, names: Iterable[str], required: Iterable[str]) -> dict[str, str | None]:
    """Return the column of each name, or None for one that is absent and not required."""
    columns = {name: table.find(name) for name in names}
    if absent := [name for name in required if columns[name] is None]:
        spare = [column for column in table.columns if column not in columns.values()]
        faults = [Fault(f"No column is named {name!r}.{suggestion(name, spare)}", feature=name) for name in absent]
        raise InvalidTable(f"The table lacks {listing(absent)}. Its columns are {listing(table.columns)}.", faults)
    return columns


def refuse_texts(table: Table, numeric: Iterable[str]) -> None:
    """Raise one error for the columns that hold mostly text where the model takes numbers, not one for each cell."""
    faults = []
    for name in numeric:
        column = table.find(name)
        if column is None:
            continue
        values, unread = table.numbers(column)
        if len(unread) < max(_MIN_TEXTS, np.isfinite(values).sum()):
            continue
        texts = table.texts(column).gather(list(unread)).unique(maintain_order=True).str.head(40)
        cause = f"{name} is a number to the model, but its column holds {listing(texts, _SHOWN_TEXTS)}."
        faults.append(Fault(cause, feature=name))
    if faults:
        raise InvalidTable(
            f"There is text in place of numbers in {listing(fault.feature for fault in faults)}. For a category, give "
            'each name the number that it had in training, in the spec\'s `codes`, such as {"rent": 0, "own": 1}. '
            "For an amount, write digits with no unit, and leave a missing cell empty.",
            faults,
        )
