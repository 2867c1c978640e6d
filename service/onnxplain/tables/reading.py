"""The one reader of users' tables. A file's format is told from its content."""

import io
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Protocol

import fastexcel
import polars as pl

from onnxplain.errors import Fault, InvalidTable, OverLimit
from onnxplain.tables import limits
from onnxplain.tables.delimited import find_separator, read_delimited
from onnxplain.tables.header import name_columns
from onnxplain.tables.numbers import Notation
from onnxplain.tables.records import as_text, is_json_lines, read_json_lines, read_records, records_in
from onnxplain.tables.sheets import records_only
from onnxplain.tables.table import BROKEN, Table, fold
from onnxplain.tables.text import Lines
from onnxplain.tables.workbook import read_workbook

_FEW_ROWS = 64
_FORMATS = "CSV, TSV, JSON, JSON Lines, Parquet or xlsx"
# JSON under a comment or a code fence is not valid, but should be told so as JSON.
_JSON_START = re.compile(r'\s*((//|#|```).*\n)?(\[\s*[{\[\]]|\{\s*["}])')


class PandasFrame(Protocol):
    def items(self) -> Any: ...


Source = str | os.PathLike[str] | bytes | pl.DataFrame | PandasFrame | Sequence[Mapping[str, Any]]
# The pieces of a table, and its separator if it has one.
Frames = tuple[Iterator[pl.DataFrame], str | None]


def read_table(source: Source | Table, *, expected: Collection[str] = ()) -> Table:
    """Read a whole table. `expected` names the columns that the caller needs, which mark the header under a title."""
    if isinstance(source, Table):
        return source
    pieces = list(read_pieces(source, expected=expected, most_bytes=limits.WHOLE_BYTES))
    table = Table(pl.concat((piece.frame for piece in pieces), how="diagonal"), pieces[0].notation)
    if broken := table.broken:
        raise InvalidTable("Some rows cannot be read.", [Fault(cause, row) for row, cause in broken.items()][:100])
    return Table(table.frame.drop(BROKEN, strict=False), table.notation)


def read_pieces(
    source: Source, *, expected: Collection[str] = (), most_bytes: int = limits.STREAMED_BYTES
) -> Iterator[Table]:
    """Read a table in one or more pieces of bounded size. A row that cannot be read stays, in its piece's `broken`."""
    try:
        if isinstance(source, str | os.PathLike | bytes):
            with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file:
                yield from _tables(*_read_file(file, expected), expected, most_bytes)
        else:
            yield from _tables(_read_object(source, expected), None, expected, most_bytes)
    except UnicodeDecodeError:
        raise InvalidTable(f"The file is not UTF-8 text. Save it as 'CSV UTF-8', or send {_FORMATS}.") from None
    except RecursionError:
        raise OverLimit("The file's JSON is nested too deeply. A record's values are numbers and text.") from None
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, fastexcel.FastExcelError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise InvalidTable(f"The file is damaged, or is not {_FORMATS}: {cause}") from None


def few_records(source: Any) -> list[dict[str, Any]] | None:
    """Return a short data frame's rows. Reading one as a table takes several times as long as explaining it."""
    if isinstance(source, pl.DataFrame) and len(source) <= _FEW_ROWS:
        return source.to_dicts()
    if hasattr(source, "iloc") and source.ndim == 2 and len(source) <= _FEW_ROWS and source.columns.is_unique:
        names = source.columns.tolist()
        return [dict(zip(names, row, strict=True)) for row in source.astype(object).to_numpy(na_value=None).tolist()]
    return None


def _tables(
    frames: Iterator[pl.DataFrame], separator: str | None, expected: Collection[str], most_bytes: int
) -> Iterator[Table]:
    wanted = set(map(fold, expected))
    notation = None
    rows, size = 0, 0.0
    for frame in frames:
        # The count of cells is there for columns that are all null, which take no room until they are read.
        rows, size = rows + frame.height, size + frame.estimated_size() + frame.height * frame.width
        if rows > limits.ROWS or size > most_bytes:
            raise OverLimit(
                f"The table is over the limit of {limits.ROWS:,} rows or {most_bytes >> 20:,} MiB. Split it."
            )
        notation = notation or Notation.of(
            frame[[c for c in frame.columns if not wanted or fold(c) in wanted]], separator
        )
        yield Table(frame, notation)


def _read_file(file: IO[bytes], expected: Collection[str]) -> Frames:
    magic = file.read(4)
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    if magic == b"PAR1":
        return _read_parquet(file, expected), None
    if magic == b"PK\x03\x04":
        return records_only(_slices(read_workbook(file, expected))), None
    text = io.TextIOWrapper(file, encoding="utf-8-sig", newline="")
    start, lines = text.read(limits.LINE_LENGTH), Lines(text)
    if not _JSON_START.match(start):
        separator = find_separator(lines, expected)
        return records_only(read_delimited(lines, separator, expected)), separator
    if is_json_lines(start):
        return read_json_lines(lines, expected), None
    if size > limits.JSON_BYTES:
        raise OverLimit(f"A JSON file may take {limits.JSON_BYTES >> 20} MiB at most. Send JSON Lines, CSV or Parquet.")
    return read_records(records_in(start + text.read()), expected), None


def _read_parquet(file: IO[bytes], expected: Collection[str]) -> Iterator[pl.DataFrame]:
    scan = pl.scan_parquet(file)
    rows, step = scan.select(pl.len()).collect().item(), _piece_rows(len(scan.collect_schema()))
    if rows > limits.ROWS:
        raise OverLimit(f"The file has {rows:,} rows, and the limit is {limits.ROWS:,}. Split it.")
    for start in range(0, rows or 1, step):
        yield _plain(scan.slice(start, step).collect().get_columns(), expected)


def _read_object(source: Any, expected: Collection[str]) -> Iterator[pl.DataFrame]:
    if isinstance(source, pl.DataFrame):
        return _slices(_plain(source.get_columns(), expected))
    if hasattr(source, "iloc"):
        return _slices(_plain([_from_pandas(str(name), column) for name, column in source.items()], expected))
    if isinstance(source, Sequence):
        return read_records(source, expected)
    raise InvalidTable(f"A {type(source).__name__} is no table. Give a path, a data frame or a list of records.")


def _from_pandas(name: str, column: Any) -> pl.Series:
    if (values := column.to_numpy()).dtype.kind in "biuf":
        return pl.Series(name, values)
    return pl.Series(name, list(map(as_text, column.to_numpy(object, na_value=None))), pl.String)


def _plain(columns: list[pl.Series], expected: Collection[str]) -> pl.DataFrame:
    """Name typed columns, and turn those that a flat file cannot hold into text."""

    def flatten(cells: pl.Series) -> pl.Series:
        if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object, pl.Duration):
            return pl.Series(map(as_text, cells.to_list()), dtype=pl.String)
        return cells.cast(pl.String) if cells.dtype in (pl.Categorical, pl.Enum, pl.Null) else cells

    names = name_columns([cells.name for cells in columns], expected)
    return pl.DataFrame({name: flatten(cells) for name, cells in zip(names, columns, strict=True) if name})


def _slices(frame: pl.DataFrame) -> Iterator[pl.DataFrame]:
    return frame.iter_slices(_piece_rows(frame.width)) if frame.height else iter([frame])


def _piece_rows(width: int) -> int:
    return limits.PIECE_CELLS // max(width, 1)
