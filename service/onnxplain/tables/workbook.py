"""Excel workbooks."""

import io
import re
import zipfile
import zlib
from collections.abc import Collection
from typing import IO

import fastexcel
import polars as pl

from onnxplain.contract import limits
from onnxplain.errors import InvalidTable, OverLimit, listing
from onnxplain.tables.header import SEARCHED_ROWS, Header, check_header, find_header, name_columns
from onnxplain.tables.table import STORED

_UNCALCULATED = rb'<c r="(\w+)"(?![^<>]*t="str")[^<>]*><f[^<]*(?:</f>|/>)(?:<v ?/>|<v>%b</v>)?</c>'
_PREFIX = re.compile(rb"(</?)\w+:")


def read_workbook(file: IO[bytes], expected: Collection[str]) -> pl.DataFrame:
    """Read the one visible sheet that holds the records."""
    try:
        book = fastexcel.read_excel(_checked(zipfile.ZipFile(file)))
    except zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, RuntimeError, ValueError:
        raise InvalidTable("The workbook is damaged, or locked with a password. Save it again.") from None
    sheets = (book.load_sheet(name, header_row=None, dtypes="string") for name in book.sheet_names)
    grids = {sheet.name: sheet.to_polars() for sheet in sheets if sheet.visible == "visible"}
    heads = {name: grid.head(SEARCHED_ROWS).fill_null("").rows() for name, grid in grids.items()}
    name, header = _choose_sheet(heads, expected)
    numbers = book.load_sheet(name, header_row=None, dtypes="float").to_polars()
    # Read as numbers, a text cell that looks like one gives its number too. Read as truths, it gives nothing.
    truths = book.load_sheet(name, header_row=None, dtypes="boolean").to_polars()
    texts, numbers, truths = (grid.slice(header.row + 1) for grid in (grids[name], numbers, truths))
    filled = {place for place, cells in enumerate(texts) if cells.str.contains(r"\S").any()}
    columns = {}
    for place, column in enumerate(name_columns(heads[name][header.row], expected, filled)):
        if column:
            columns[column] = _unrounded(texts.to_series(place), numbers.to_series(place))
            columns[STORED + column] = truths.to_series(place).is_not_null()
    return pl.DataFrame(columns)


def _choose_sheet(heads: dict[str, list[tuple[str, ...]]], expected: Collection[str]) -> tuple[str, Header]:
    """Return the sheet with the likeliest header, and that header. `heads` has each sheet's first rows."""
    headers = {name: find_header(head, expected) for name, head in heads.items()}
    if not headers:
        raise InvalidTable("The workbook has no visible sheet. Unhide the one that holds the records.")
    best = max(header.merit for header in headers.values())
    name, *others = [name for name, header in headers.items() if header.merit == best]
    check_header(headers[name])
    if others:
        raise InvalidTable(f"The sheets {listing([name, *others])} could each hold the records. Keep only one.")
    return name, headers[name]


def _unrounded(texts: pl.Series, numbers: pl.Series) -> pl.Series:
    """Restore the digits of numbers, which fastexcel rounds to nine decimals when it gives them as text."""
    rounded = texts.cast(pl.Float64, strict=False) != numbers
    return numbers.cast(pl.String).zip_with(rounded.fill_null(False), texts)


def _checked(archive: zipfile.ZipFile) -> bytes:
    """Return the workbook with its error values, such as #REF!, as text; they would otherwise read as missing."""
    if sum(part.file_size for part in archive.infolist()) > limits.WHOLE_BYTES:
        raise OverLimit(f"The workbook unpacks to over {limits.WHOLE_BYTES >> 20} MiB. Send CSV or Parquet.")
    # A library that cannot calculate writes 0 as each formula's value, and asks Excel to calculate on opening.
    placeholder = b"0?" if b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml") else b""
    cells = 0
    copy = io.BytesIO()
    with zipfile.ZipFile(copy, "w") as rewritten:
        for part in archive.infolist():
            xml = archive.open(part).read(part.file_size)
            if b"sheetData>" in xml:
                sheet = _PREFIX.sub(rb"\1", xml) if b":sheetData>" in xml else xml
                cells += _area(sheet)
                if b"</f>" in sheet and (formula := re.search(_UNCALCULATED % placeholder, sheet)):
                    cell = formula[1].decode()
                    raise InvalidTable(f"The formula in {cell} has no value. Open the workbook and save it again.")
                xml = xml.replace(b' t="e"', b' t="str"')
            rewritten.writestr(part.filename, xml)
    if cells > limits.WORKBOOK_CELLS:
        raise OverLimit(f"The workbook spans over {limits.WORKBOOK_CELLS:,} cells. Clear stray cells, or send CSV.")
    return copy.getvalue()


def _area(sheet: bytes) -> int:
    """Bound the rectangle round a sheet's filled cells, all of which is held in memory however empty it is."""
    filled = rb'<c r="%b"[^<>/]*>'
    letters = max(set(re.findall(filled % rb"([A-Z]{2,3})\d+", sheet)), key=lambda x: (len(x), x), default=b"Z")
    width = sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters)))
    last = re.search(filled % rb"[A-Z]+(\d{1,9})", sheet[sheet.rfind(b"<c ", 0, sheet.rfind(b"</c>")) :])
    return int(last[1]) * width if last else 0
