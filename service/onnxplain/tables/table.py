"""A table of users' cells, read by name as numbers or as text."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from onnxplain.errors import InvalidTable, listing
from onnxplain.tables.numbers import Notation

# A column whose name starts with a space is ours, and hidden. This one says why a row could not be split into cells.
BROKEN = " broken"


def fold(name: str) -> str:
    """Return the form in which two spellings of a name are equal."""
    return " ".join(name.replace("_", " ").split()).casefold()


@dataclass(frozen=True)
class Table:
    frame: pl.DataFrame
    notation: Notation = field(default_factory=Notation)

    def __len__(self) -> int:
        return self.frame.height

    @property
    def columns(self) -> list[str]:
        return [name for name in self.frame.columns if not name.startswith(" ")]

    @property
    def broken(self) -> dict[int, str]:
        """The rows that could not be read, each with the cause. Only `read_pieces` lets them through."""
        causes = self.frame.get_column(BROKEN, default=pl.Series(dtype=pl.String))
        return dict(zip(causes.is_not_null().arg_true(), causes.drop_nulls(), strict=True))

    def take(self, rows: slice | list[int] | NDArray[np.integer[Any]]) -> "Table":
        return Table(self.frame[rows], self.notation)

    def find(self, name: str) -> str | None:
        """Return the column of that name, in any letter case or padding, and with spaces for its underscores."""
        found = self._spellings.get(fold(name), [])
        if name in found:
            return name
        if len(found) > 1:
            raise InvalidTable(f"The columns {listing(found)} could each be {name!r}. Rename or remove all but one.")
        return found[0] if found else None

    def numbers(self, column: str) -> tuple[NDArray[np.float64], dict[int, str]]:
        """Return a column's values, with NaN for a missing one, and by row why a cell is no number."""
        cells, faults = self.frame[column], dict[int, str]()
        if not (cells.dtype.is_numeric() or cells.dtype == pl.Boolean):
            cells, faults = self.notation.parse(cells.cast(pl.String))
        return cells.cast(pl.Float64).to_numpy(writable=True), faults

    def texts(self, column: str) -> pl.Series:
        """Return a column's cells without padding, and null for an empty one. A stored 3.0 reads "3"."""
        cells = self.frame[column]
        if cells.dtype.is_float():
            return cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
        return cells.cast(pl.String).str.strip_chars().replace("", None)

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings = defaultdict(list)
        for column in self.columns:
            spellings[fold(column)].append(column)
        return spellings
