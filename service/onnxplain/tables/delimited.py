"""CSV and TSV, with any of the usual separators."""

import csv
from collections.abc import Collection, Iterator
from itertools import islice

import polars as pl

from onnxplain.errors import InvalidTable
from onnxplain.tables.header import SEARCHED_ROWS, check_header, find_header, name_columns
from onnxplain.tables.table import BROKEN
from onnxplain.tables.text import Lines

_SEPARATORS = ",;\t|"


def find_separator(lines: Lines, expected: Collection[str]) -> str:
    """Return the separator under which the first lines make the likeliest header."""
    head = list(islice(lines, SEARCHED_ROWS))
    # The last field is left out: a header is no likelier for being further down.
    return max(_SEPARATORS, key=lambda separator: find_header(_split_loosely(head, separator), expected)[:-1])


def read_delimited(lines: Lines, separator: str, expected: Collection[str]) -> Iterator[pl.DataFrame]:
    head = _split_loosely(list(islice(lines, SEARCHED_ROWS)), separator)
    header = find_header(head, expected)
    check_header(header)
    names = name_columns(head[header.row], expected)
    named = [place for place, name in enumerate(names) if name]
    rows = _split(lines, separator, head[header.row], header.row, named[-1] + 1)
    for piece in lines.pieces(rows, names.__len__):
        columns = list(zip(*piece, strict=True)) or [()] * (len(names) + 1)
        cells = {names[place]: columns[place] for place in named} | {BROKEN: columns[-1]}
        yield pl.DataFrame(cells, dict.fromkeys(cells, pl.String)).select(pl.all().replace("", None))


def _split_loosely(head: list[str], separator: str) -> list[list[str]]:
    rows: list[list[str]] = []
    try:
        rows.extend(csv.reader(head, delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return rows  # reading the rows will name the fault, if this is the separator
    return rows


def _split(lines: Lines, separator: str, header: list[str], header_row: int, width: int) -> Iterator[list[str]]:
    """Yield each row's first `width` cells, and then what is wrong with the row or ""."""
    source = iter(lines)
    for _ in islice(csv.reader(source, delimiter=separator, skipinitialspace=True), header_row + 1):
        pass
    last_line = lines.number
    try:
        # Strict, or else a quote that is never closed would swallow the rows after it.
        for cells in csv.reader(source, delimiter=separator, skipinitialspace=True, strict=True):
            last_line = lines.number
            if len(cells) == width and cells != header:
                cells.append("")
                yield cells
            elif cells != header and any(map(str.strip, cells)) and not cells[0].startswith("#"):
                fits = len(cells) > width and not any(map(str.strip, cells[len(header) :]))
                cause = (
                    f"Line {last_line} has {len(cells)} cells and the header has {len(header)}. "
                    f"Give each column one cell, and put quotes round a cell that holds {separator!r}."
                )
                yield [*(cells + [""] * width)[:width], "" if fits else cause]
    except csv.Error as error:
        raise InvalidTable(
            f"The row that starts on line {last_line + 1} cannot be read ({error}). "
            "Check that each quoted cell ends with a quote, and that quotes inside it are doubled."
        ) from None
