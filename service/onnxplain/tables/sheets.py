"""The rows of a spreadsheet that are no records."""

from collections.abc import Iterator

import polars as pl

from onnxplain.tables.table import BROKEN

_TOTAL = r"(?i)^\s*((grand )?totals?|sum|合计|总计)\s*[:：]?\s*$"


def records_only(pieces: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Drop empty rows, and mark a closing row of totals as broken: it would pass for a very rich applicant."""
    filled = (piece.filter(pl.any_horizontal(pl.all().str.contains(r"\S"))) for piece in pieces)
    last = next(filled)
    for piece in filled:
        if piece.height:
            yield last
            last = piece
    yield _with_totals_marked(last)


def _with_totals_marked(piece: pl.DataFrame) -> pl.DataFrame:
    for cells in piece.drop(BROKEN, strict=False):
        if piece.height and cells[-1] is not None:
            if cells.str.contains(_TOTAL).arg_true().to_list() != [piece.height - 1]:
                break
            cause = f"The last row starts with {cells[-1].strip()!r}, so it seems to hold totals. Remove or rename it."
            causes = piece.get_column(BROKEN, default=cells.clear(piece.height).rename(BROKEN))
            return piece.with_columns(causes.scatter(piece.height - 1, cause))
    return piece
