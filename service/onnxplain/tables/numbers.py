"""Numbers as people write them: with either decimal mark, and with or without thousands marks."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import polars as pl

_MISSING = ["", "na", "n/a", "<na>", "nan", "null", "none", "?"]
WITH_POINT = r"^[+-]?(\d*|[1-9]\d{0,2}((,\d{2,3})*,\d{3}|([ ']\d{3})+))(\.\d*)?(e[+-]?\d+)?$"
WITH_COMMA = r"^[+-]?(\d*|[1-9]\d{0,2}((\.\d{3})+|([ ']\d{3})+))(,\d+)?(e[+-]?\d+)?$"
EITHER = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_LOOKALIKES = dict(zip("０１２３４５６７８９．，－−’\u00a0\u202f\u2009", "0123456789.,--'   ", strict=True))

DecimalMark = Literal[".", ","]
Meaning = Literal["decimal", "thousands"] | None


@dataclass(frozen=True)
class Notation:
    """What the mark means in a number that reads both ways, such as 1.234 or 1,234. None where nothing shows it."""

    point: Meaning = "decimal"
    comma: Meaning = None
    prefers_point: bool = True  # whether the format itself suggests a decimal point, as commas between cells do

    def stating(self, decimal_mark: DecimalMark) -> Self:
        if decimal_mark == ".":
            return replace(self, point="decimal", comma="thousands")
        return replace(self, point="thousands", comma="decimal")

    def parse(self, cells: pl.Series) -> tuple[pl.Series, dict[int, str]]:
        """Return text cells as floats, null where they are missing or wrong, and what is wrong by row."""
        values = cells.cast(pl.Float64, strict=False)
        if self.point == "decimal" and values.null_count() == cells.null_count():  # the usual case
            return values, {}
        unsure = values.is_null() & cells.is_not_null()
        if self.point != "decimal":
            unsure |= cells.str.contains(EITHER)
        rows = unsure.arg_true()
        if rows.is_empty():
            return values, {}
        texts = tidy(cells.gather(rows))
        numbers = texts.to_frame("text").select(self._number(pl.col("text"))).to_series()
        wrong = numbers.is_null() & ~texts.is_in(_MISSING)
        found = zip(rows.filter(wrong), texts.filter(wrong).str.contains(EITHER), strict=True)
        return values.scatter(rows, numbers), {row: _complaint(cells[row].strip(), either) for row, either in found}

    def _number(self, text: pl.Expr) -> pl.Expr:
        meant = {"decimal": text.str.replace(",", "."), "thousands": text.str.replace("[.,]", ""), None: pl.lit(None)}
        return (
            pl.when(text.str.contains(EITHER))
            .then(pl.when(text.str.contains(",")).then(meant[self.comma]).otherwise(meant[self.point]))
            .when(text.str.contains(WITH_POINT))
            .then(text.str.replace_all("[, ']", ""))
            .when(text.str.contains(WITH_COMMA))
            .then(text.str.replace_all("[. ']", "").str.replace(",", "."))
            .otherwise(text.replace({"true": "1", "false": "0"}))
            .cast(pl.Float64, strict=False)
        )


def tidy(cells: pl.Series) -> pl.Series:
    return cells.str.strip_chars().str.to_lowercase().str.replace_many(_LOOKALIKES)


def _complaint(cell: str, reads_both_ways: bool) -> str:
    if not any(map(str.isdigit, cell)):
        return f"{cell[:60]!r} is not a number. Leave a missing cell empty, and name categories in the spec's `codes`."
    if not reads_both_ways:
        return f"{cell[:60]!r} is not a number. Write digits with no unit, or leave the cell empty if it is missing."
    whole = cell.replace(",", "").replace(".", "")
    decimal = cell.replace(",", ".")
    return f"{cell!r} may be {whole} or {decimal}, and the file does not show which. Write {whole} or {decimal}0."
