"""A dictionary's cells, read as the values of fields."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from onnxplain.contract import limits
from onnxplain.errors import Fault, InvalidSpec, InvalidTable, OverLimit
from onnxplain.tables.dictionary.cells import read_cell
from onnxplain.tables.dictionary.columns import FEATURE, Leaves, Path, fixed_columns, header_of, path_of, shape_at
from onnxplain.tables.marks import Numeric, Survey
from onnxplain.tables.reading import Source, read_pieces
from onnxplain.tables.sheets import SEEMS_TOTALS
from onnxplain.tables.table import Table, fold, has_header

_EXPECTED = [header_of(path) for path in fixed_columns()]
_NOTES = {"note", "notes", "comment", "comments", "remark", "remarks"}
_MAX_BYTES = 64 * 2**20
_MAX_FAULTS = 100


@dataclass(frozen=True)
class Dictionary:
    columns: frozenset[Path]
    rows: dict[str, Leaves]  # each feature's filled cells, in the table's order


def cell_fault(feature: str, column: str | None, cause: str) -> Fault:
    """A row is named by its feature, which stays true under a title and after sorting."""
    where = f"Row {feature!r}" if column is None else f"Row {feature!r}, column {column!r}"
    return Fault(f"{where}: {cause}", feature=feature)


def refuse(faults: list[Fault]) -> None:
    if faults:
        refusal = InvalidSpec("Some of the dictionary's cells cannot be used.", faults[:_MAX_FAULTS])
        refusal.left_out = len(faults) - len(refusal.faults)
        raise refusal


def read_dictionary(source: Source) -> Dictionary:
    table = _read(source)
    headers = _read_header(table)
    numeric = {header: Numeric() for path, header in headers.items() if shape_at(path).kind == "number"}
    table = replace(table, notation=Survey([table]).notation(numeric))
    features = _read_features(table, headers.pop((FEATURE,)))
    rows: dict[str, Leaves] = {feature: {} for feature in features}
    faults = []
    for path, header in headers.items():
        values, causes = _read_numbers(table, header) if header in numeric else _read_others(table, header, path)
        faults += [cell_fault(features[row], header, cause) for row, cause in causes.items()]
        for row, value in values.items():
            rows[features[row]][path] = value
    refuse(faults)
    return Dictionary(frozenset(headers), rows)


def _read(source: Source) -> Table:
    try:
        pieces = list(read_pieces(source, expected=_EXPECTED, max_bytes=_MAX_BYTES))
    except InvalidTable as error:
        raise InvalidTable(f"The dictionary cannot be read. {error.detail}", error.faults, code=error.code) from None
    table = Table(pl.concat((piece.frame for piece in pieces), how="diagonal"), pieces[0].notation)
    if len(table) > limits.FIELDS:
        raise OverLimit(f"The dictionary has more than {limits.FIELDS:,} rows. Keep one for each feature.")
    # The last feature may well be named "total".
    if broken := [Fault(cause) for cause in table.broken.values() if SEEMS_TOTALS not in cause]:
        raise InvalidTable("Some of the dictionary's rows cannot be read.", broken[:_MAX_FAULTS])
    return table


def _read_header(table: Table) -> dict[Path, str]:
    """Return each column's name in the file, by its path."""
    if table.find(FEATURE) is None:
        raise InvalidTable("The dictionary has no column 'feature'. Add one, with a feature's name in each row.")
    headers: dict[Path, str] = {}
    faults = []
    for header in table.columns:
        if not has_header(header) or fold(header) in _NOTES:
            continue
        try:
            path = path_of(header)
        except ValueError as error:
            faults.append(Fault(f"Column {header[:100]!r}: {error}"))
            continue
        if path in headers:
            faults.append(Fault(f"Column {header!r}: it is the same field as {headers[path]!r}. Remove one."))
        headers[path] = header
    if faults:
        advice = "Name each after a feature's field, such as 'action.step', and keep your own remarks in 'notes'."
        raise InvalidSpec(f"Some of the dictionary's columns are not known. {advice}", faults[:_MAX_FAULTS])
    return headers


def _read_features(table: Table, header: str) -> list[str]:
    features: dict[str, None] = {}
    faults = []
    for cell in table.texts(header):
        if cell is None:
            row = f"The row after {next(reversed(features))!r}" if features else "The first row"
            faults.append(Fault(f"{row}, column {header!r}: it is empty. Name the feature, or remove the row."))
            continue
        feature = read_cell(cell, (FEATURE,))
        if feature in features:
            faults.append(cell_fault(feature, header, "An earlier row has this feature. Keep one of them."))
        features[feature] = None
    refuse(faults)
    return list(features)


def _read_numbers(table: Table, header: str) -> tuple[dict[int, object], dict[int, str]]:
    """Return a column's values, and why a cell has none, by row."""
    numbers, causes = table.numbers(header)
    for row, cause in causes.items():
        if " is not a number" in cause:  # The advice for a record's cell does not suit a dictionary's.
            causes[row] = f"{table.texts(header)[row][:60]!r} is not a number. Write digits with no unit."
    return {row: float(numbers[row]) for row in np.flatnonzero(~np.isnan(numbers)).tolist()}, causes


def _read_others(table: Table, header: str, path: Path) -> tuple[dict[int, object], dict[int, str]]:
    cells = table.texts(header)
    values = {}
    causes = {}
    for row, cell in zip(cells.is_not_null().arg_true(), cells.drop_nulls(), strict=True):
        try:
            values[row] = read_cell(cell, path)
        except ValueError as error:
            causes[row] = str(error)
    return values, causes
