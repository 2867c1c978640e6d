"""Flat tables out."""

from pathlib import Path
from typing import Literal

import polars as pl

# A spreadsheet would run a cell that starts so. A plain negative number is left as it is.
_FORMULA = r"^(\s*[=+\-@＝＋－＠]|[\t\r])"
_NUMBER = r"^[+-]?\d+([.,]\d+)*([eE][+-]?\d+)?$"


def scan_parts(paths: list[Path]) -> pl.LazyFrame:
    """Read Parquet files as one table. A column may be absent from some, or hold nothing but nulls."""
    schemas = (pl.DataFrame(schema=pl.read_parquet_schema(path)) for path in paths)
    schema = pl.concat(schemas, how="diagonal_relaxed").schema
    return pl.scan_parquet(paths, schema=schema, missing_columns="insert", glob=False, hive_partitioning=False)


def write_table(table: pl.LazyFrame, path: Path, kind: Literal["csv", "tsv", "parquet"]) -> None:
    """Write a table piece by piece. In text, what a spreadsheet would take for a formula gets an apostrophe."""
    if kind == "parquet":
        table.sink_parquet(path, compression="snappy", row_group_size=50_000)
        return
    names = pl.DataFrame({"name": table.collect_schema().names()})
    header = dict(zip(names["name"], names.select(_as_text(pl.col("name"))).to_series(), strict=True))
    safe = table.with_columns(_as_text(pl.col(pl.String)).name.keep()).rename(header)
    safe.sink_csv(path, separator="\t" if kind == "tsv" else ",")


def _as_text(cells: pl.Expr) -> pl.Expr:
    is_formula = cells.str.contains(_FORMULA) & ~cells.str.contains(_NUMBER)
    return pl.when(is_formula).then("'" + cells).otherwise(cells)
