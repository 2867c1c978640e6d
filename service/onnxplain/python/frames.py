"""Flat tables as data frames, with the caller's index."""

from typing import TYPE_CHECKING, Any

import polars as pl

from onnxplain.tables.records import as_text

if TYPE_CHECKING:
    import pandas as pd


def index_of(table: Any) -> pd.Index | None:
    """Return the index of what `as_table` gave, if that is a pandas frame."""
    return table.index if hasattr(table, "iloc") else None


def to_pandas(table: pl.DataFrame, index: pd.Index | None) -> pd.DataFrame:
    """Convert column by column, since polars' own conversion needs pyarrow."""
    import pandas as pd

    def converted(cells: pl.Series) -> Any:
        if cells.dtype == pl.String:
            return pd.Series(cells.to_numpy(), dtype="str").array
        if cells.dtype == pl.Boolean and cells.has_nulls():
            return pd.array(cells.to_numpy(), "boolean")
        return cells.to_numpy()

    return pd.DataFrame({cells.name: converted(cells) for cells in table}, index=index)


def with_index_columns(table: pl.DataFrame, index: pd.Index | None) -> pl.DataFrame:
    """Put each level of an index before a table's columns. One with a name that is taken becomes `input.NAME`."""
    if index is None:
        return table
    levels: dict[str, pl.Series] = {}
    for place, given in enumerate(index.names):
        unnamed = "index" if index.nlevels == 1 else f"level_{place}"
        name = unnamed if given is None else str(given)
        while name in levels or name in table:
            name = f"input.{name}"
        levels[name] = _level(index.get_level_values(place))
    return pl.DataFrame(levels | table.to_dict())


def _level(labels: pd.Index) -> pl.Series:
    values = labels.to_numpy()
    if values.dtype.kind != "O":
        return pl.Series(values.astype(f"{values.dtype.kind}8[us]") if values.dtype.kind in "mM" else values)
    cells = [None if is_missing else value for value, is_missing in zip(values, labels.isna(), strict=True)]
    if labels.inferred_type in ("date", "datetime64", "integer"):
        return pl.Series(cells)
    return pl.Series(list(map(as_text, cells)), dtype=pl.String)
