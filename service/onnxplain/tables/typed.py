"""Tables whose columns have types: Parquet files and data frames."""

import os
import re
from collections.abc import Collection, Iterator
from typing import IO, Any
from uuid import UUID

import polars as pl

from onnxplain.contract import limits
from onnxplain.errors import OverLimit
from onnxplain.tables.header import name_columns
from onnxplain.tables.records import as_text, text_columns

# Without this, polars panics at a time zone that is an offset, such as +05:30.
os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")

# polars gives a UUID as plain bytes. In the footer's Thrift, this follows the name of a column of UUIDs: its field
# id, if it has one, and then the logical type's member 14.
_UUID_TYPE = rb"(\x55[\x80-\xff]*[\x00-\x7f]\x1c|\x6c)\xec\x00\x00"


def read_parquet(file: IO[bytes], expected: Collection[str]) -> Iterator[pl.DataFrame]:
    scan = pl.scan_parquet(file)
    schema = scan.collect_schema()
    rows = scan.select(pl.len()).collect().item()
    step = limits.piece_rows(len(schema))
    if rows > limits.ROWS:
        raise OverLimit(f"The file has {rows:,} rows, and the limit is {limits.ROWS:,}. Split it.")
    uuids = _uuid_columns(file, [name for name, kind in schema.items() if kind == pl.Binary])
    for start in range(0, rows or 1, step):
        columns = scan.slice(start, step).collect().get_columns()
        yield from_polars([_uuid_texts(cells) if cells.name in uuids else cells for cells in columns], expected)


def from_polars(columns: list[pl.Series], expected: Collection[str]) -> pl.DataFrame:
    names = _names([cells.name for cells in columns], expected)
    return _frame([_flat(name, cells.alias("")) for name, cells in zip(names, columns, strict=True)])


def from_pandas(frame: Any, expected: Collection[str]) -> pl.DataFrame:
    columns = []
    for name, (_, column) in zip(_names(list(map(str, frame.columns)), expected), frame.items(), strict=True):
        values = column.to_numpy()
        if values.dtype.kind in "biuf":
            columns.append([pl.Series(name, values)])
        else:
            columns.append(text_columns(name, _texts(column)))
    return _frame(columns)


def _texts(column: Any) -> list[str | None]:
    if column.dtype != "category":
        return list(map(as_text, column.to_numpy(object, na_value=None)))
    # Beside a missing value, pandas would turn the category (0, 10] into (0.0, 10.0].
    names = [*map(as_text, column.cat.categories), None]
    return [names[code] for code in column.cat.codes.tolist()]


def _names(given: list[str], expected: Collection[str]) -> list[str]:
    return name_columns(given, expected, filled=range(len(given)))


def _frame(columns: list[list[pl.Series]]) -> pl.DataFrame:
    return pl.DataFrame({cells.name: cells for some in columns for cells in some})


def _flat(name: str, cells: pl.Series) -> list[pl.Series]:
    """Turn a column that a flat file cannot hold into text."""
    if isinstance(cells.dtype, pl.BaseExtension):
        cells = cells.ext.storage()
    kind = cells.dtype
    has_offset = isinstance(kind, pl.Datetime) and (kind.time_zone or "").startswith(("+", "-"))
    if kind == pl.Object:
        return text_columns(name, list(map(as_text, cells.to_list())))
    if kind.is_nested() or has_offset or kind in (pl.Binary, pl.Duration):
        return [pl.Series(name, list(map(as_text, cells.to_list())), pl.String)]
    return [(cells.cast(pl.String) if kind in (pl.Categorical, pl.Enum, pl.Null) else cells).alias(name)]


def _uuid_columns(file: IO[bytes], names: list[str]) -> set[str]:
    if not names:
        return set()
    file.seek(-8, os.SEEK_END)
    length = int.from_bytes(file.read(4), "little")
    file.seek(-8 - length, os.SEEK_END)
    footer = file.read(length)
    file.seek(0)
    return {name for name in names if re.search(re.escape(_with_length(name.encode())) + _UUID_TYPE, footer)}


def _with_length(name: bytes) -> bytes:
    """Return a name after the last byte of its length, as Thrift writes it."""
    length = len(name)
    while length > 127:
        length >>= 7
    return bytes([length]) + name


def _uuid_texts(cells: pl.Series) -> pl.Series:
    return pl.Series(cells.name, [value and str(UUID(bytes=value)) for value in cells.to_list()], pl.String)
