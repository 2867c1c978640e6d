"""Tables as the files of an upload or a job."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import polars as pl

from onnxplain.python import inputs
from onnxplain.tables import read_pieces
from onnxplain.tables.numbers import Notation
from onnxplain.tables.writing import as_parquet


@contextmanager
def table_file(table: Any) -> Iterator[IO[bytes]]:
    """Open what `as_named_table` gave. A file stays as it is, and anything else becomes Parquet."""
    if isinstance(table, str | os.PathLike):
        with Path(table).open("rb") as file:
            yield file
    else:
        yield io.BytesIO(table if isinstance(table, bytes) else _parquet(table))


def upload_parts(*, spec: Any, background: Any, dictionary: Any, check: Any) -> dict[str, bytes]:
    """Return those of a model's further files that are given, by the name of their part in a form."""
    parts = {} if spec is None else {"spec": inputs.as_spec(spec).as_file()}
    for part, table in {"background": background, "dictionary": dictionary, "check": check}.items():
        if table is not None:
            with table_file(inputs.as_named_table(table, f"{part} file")) as file:
                parts[part] = file.read()
    return parts


def _parquet(table: Any) -> bytes:
    frames = []
    for piece in read_pieces(table):
        # Under this notation, a number in a column of text is written so that it reads only one way.
        unsettled = replace(piece, notation=Notation(point=None))
        frames.append(pl.DataFrame({name: unsettled.cells(name) for name in piece.columns}))
    return as_parquet(pl.concat(frames, how="diagonal"))
