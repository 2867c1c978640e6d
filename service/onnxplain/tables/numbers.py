"""Numbers as people write them: with either decimal mark, and with or without thousands marks."""

from dataclasses import dataclass
from typing import Literal, Self

import polars as pl

_MISSING = ["", "na", "n/a", "<na>", "nan", "null", "none", "?"]
_WITH_POINT = r"^[+-]?(\d*|[1-9]\d{0,2}((,\d{2,3})*,\d{3}|([ ']\d{3})+))(\.\d*)?(e[+-]?\d+)?$"
_WITH_COMMA = r"^[+-]?(\d*|[1-9]\d{0,2}((\.\d{3})+|([ ']\d{3})+))(,\d+)?(e[+-]?\d+)?$"
_EITHER = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_LOOKALIKES = dict(zip("０１２３４５６７８９．，－−’\u00a0\u202f\u2009", "0123456789.,--'   ", strict=True))
# One mark is the file's when it is this many times as common as the other, so that a typo spoils only its own row.
_MAJORITY = 10
# Nor may a typo settle the cells that read both ways: so many clear cells are needed for them, or one for each.
_LEAST_CLEAR, _UNCLEAR_FOR_EACH = 3, 20

Meaning = Literal["decimal", "thousands"] | None


@dataclass(frozen=True)
class Notation:
    """What the mark means in a number that reads both ways, such as 1.234 or 1,234. None where nothing shows it."""

    point: Meaning = "decimal"
    comma: Meaning = None

    @classmethod
    def of(cls, cells: pl.DataFrame, separator: str | None) -> Self:
        """Go by the cells that read only one way. `separator` is None where the format has numbers of its own."""
        point_is_native = separator in (None, ",")
        if pl.String not in cells.dtypes:
            return cls("decimal" if point_is_native else None)
        texts = pl.concat(cells.select(pl.col(pl.String)))
        marked = _tidy(texts.filter(texts.str.contains("[.,]")))
        with_point, with_comma = marked.str.contains(_WITH_POINT), marked.str.contains(_WITH_COMMA)
        points, commas = int((with_point & ~with_comma).sum()), int((with_comma & ~with_point).sum())
        unclear = int(marked.str.contains(_EITHER).sum())
        enough = min(unclear, max(_LEAST_CLEAR, unclear / _UNCLEAR_FOR_EACH))
        if points > _MAJORITY * commas and points >= enough:
            return cls("decimal", "thousands" if separator else None)
        if commas > _MAJORITY * points and commas >= enough:
            return cls(None if point_is_native else "thousands", "decimal")
        return cls("decimal" if point_is_native and not commas else None, None)

    def parse(self, cells: pl.Series) -> tuple[pl.Series, dict[int, str]]:
        """Return text cells as floats, null where they are missing or wrong, and what is wrong by row."""
        values = cells.cast(pl.Float64, strict=False)
        if self.point == "decimal" and values.null_count() == cells.null_count():  # the usual case
            return values, {}
        unsure = values.is_null() & cells.is_not_null()
        if self.point != "decimal":
            unsure |= cells.str.contains(_EITHER)
        rows = unsure.arg_true()
        if rows.is_empty():
            return values, {}
        texts = _tidy(cells.gather(rows))
        numbers = texts.to_frame("text").select(self._number(pl.col("text"))).to_series()
        wrong = numbers.is_null() & ~texts.is_in(_MISSING)
        found = zip(rows.filter(wrong), texts.filter(wrong).str.contains(_EITHER), strict=True)
        return values.scatter(rows, numbers), {row: _complaint(cells[row].strip(), either) for row, either in found}

    def _number(self, text: pl.Expr) -> pl.Expr:
        meant = {"decimal": text.str.replace(",", "."), "thousands": text.str.replace("[.,]", ""), None: pl.lit(None)}
        return (
            pl.when(text.str.contains(_EITHER))
            .then(pl.when(text.str.contains(",")).then(meant[self.comma]).otherwise(meant[self.point]))
            .when(text.str.contains(_WITH_POINT))
            .then(text.str.replace_all("[, ']", ""))
            .when(text.str.contains(_WITH_COMMA))
            .then(text.str.replace_all("[. ']", "").str.replace(",", "."))
            .otherwise(text.replace({"true": "1", "false": "0"}))
            .cast(pl.Float64, strict=False)
        )


def _tidy(cells: pl.Series) -> pl.Series:
    return cells.str.strip_chars().str.to_lowercase().str.replace_many(_LOOKALIKES)


def _complaint(cell: str, reads_both_ways: bool) -> str:
    if not reads_both_ways:
        return f"{cell[:60]!r} is not a number. Write digits with no unit, or leave the cell empty if it is missing."
    whole, decimal = cell.replace(",", "").replace(".", ""), cell.replace(",", ".")
    return f"{cell!r} may be {whole} or {decimal}, and the file does not show which. Write {whole} or {decimal}0."
