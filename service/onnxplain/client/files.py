"""Tables as the files of an upload or a job."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import polars as pl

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


def _parquet(table: Any) -> bytes:
    frames = []
    for piece in read_pieces(table):
        # Under this notation, a number in a column of text is written so that it reads only one way.
        unsettled = replace(piece, notation=Notation(point=None))
        frames.append(pl.DataFrame({name: unsettled.cells(name) for name in piece.columns}))
    return as_parquet(pl.concat(frames, how="diagonal"))
