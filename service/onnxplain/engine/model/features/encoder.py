"""Turn users' records and tables into rows, reporting every value that does not fit."""

import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np
import polars as pl

from onnxplain.engine.arrays import Floats, Rows
from onnxplain.engine.model.features.features import Feature, Features
from onnxplain.engine.model.features.formulas import Formulas
from onnxplain.errors import Fault, InvalidRecords, InvalidTable, listing, suggestion
from onnxplain.tables import Table

_MAX_UNKNOWN_NAMES = 20


class Encoder:
    def __init__(self, features: Features, formulas: Formulas, ignored: Sequence[str] = ()) -> None:
        """`ignored` names the graph's inputs that are no features. A record may hold them."""
        self.features = features
        self.formulas = formulas
        self.ignored = list(ignored)
        self._numbered = [index for index, feature in enumerate(features) if feature.has_numbered_names]
        computed = {index for index, formula in formulas.derived.items() if index not in formula.reads_original}
        self.required = [name for index, name in enumerate(features.names) if index not in computed]

    def from_records(self, records: Sequence[Mapping[str, Any]]) -> tuple[Rows, list[Fault]]:
        """Records must have the exact names and JSON types: a program wrote them, and a slip there is a bug."""
        rows = np.empty((len(records), len(self.features)))
        faults: list[Fault] = []
        for index, record in enumerate(records):
            if not isinstance(record, Mapping):
                raise InvalidRecords([Fault("A record is an object of values by feature name.", index)])
            if record.keys() != self.features.position.keys():
                faults += self._check_names(index, record)
            rows[index] = [_number(feature, record.get(feature.name)) for feature in self.features]
        return self._finish(rows, faults, lambda row, feature: records[row].get(feature.name))

    def from_table(self, table: Table) -> tuple[Rows, list[Fault]]:
        """Columns and categories match in any letter case, and other columns are left alone."""
        columns = {name: table.find(name) for name in self.features.names}
        if absent := [name for name in self.required if columns[name] is None]:
            spare = [column for column in table.columns if column not in columns.values()]
            faults = [Fault(f"No column is named {name!r}.{suggestion(name, spare)}", feature=name) for name in absent]
            raise InvalidTable(f"The table lacks {listing(absent)}. Its columns are {listing(table.columns)}.", faults)
        rows = np.full((len(table), len(self.features)), np.nan)
        faults = []
        texts = {}
        for index, feature in enumerate(self.features):
            column = columns[feature.name]
            if column is None:
                continue
            if feature.codes:
                texts[feature.name] = table.texts(column, padded=True)
                rows[:, index] = _categories(feature, texts[feature.name])
            else:
                rows[:, index], unread = table.numbers(column)
                faults += [Fault(f"{feature.name}: {why}", row, feature.name) for row, why in unread.items()]
        return self._finish(rows, faults, lambda row, feature: texts[feature.name][row] if feature.codes else None)

    def from_array(self, array: Any) -> tuple[Rows, list[Fault]]:
        rows = np.array(array, np.float64, order="C", ndmin=2)
        if rows.shape[1:] != (len(self.features),):
            raise InvalidTable(f"An array needs one column for each of {listing(self.features.names)}, in that order.")
        sent = rows.copy() if self._numbered else rows
        for index in self._numbered:
            numbers, places = np.unique(rows[:, index], return_inverse=True)
            rows[:, index] = np.array([_number(self.features[index], number) for number in numbers.tolist()])[places]
        return self._finish(rows, [], lambda row, feature: sent[row, self.features.position[feature.name]].item())

    def faults_in(self, rows: Rows) -> list[Fault]:
        """Check rows that are encoded already."""
        return self._finish(rows.copy(), [], lambda row, feature: None)[1]

    def _check_names(self, index: int, record: Mapping[str, Any]) -> list[Fault]:
        absent = [name for name in self.required if name not in record]
        others = [name for name in record if name not in self.features.position and name not in self.ignored]
        unknown = list(map(str, others[:_MAX_UNKNOWN_NAMES]))
        faults = [
            Fault(f"The model has no feature {name!r}.{suggestion(name, absent) or ' Leave it out.'}", index, name)
            for name in unknown
        ]
        for name in absent:
            optional = self.features[self.features.position[name]].takes_missing
            advice = "Give its value, or null if it is missing." if optional else "Give its value."
            faults.append(Fault(f"The record lacks {name!r}. {advice}", index, name))
        return faults

    def _finish(
        self, rows: Rows, faults: list[Fault], as_sent: Callable[[int, Feature], Any]
    ) -> tuple[Rows, list[Fault]]:
        """Fill in derived features, and report each invalid cell. `as_sent` gives a cell as the user wrote it."""
        faults += self.formulas.complete(rows)
        invalid = self.features.invalid(rows)
        if invalid.any():
            reported = {(fault.record, fault.feature) for fault in faults}
            for row, index in np.argwhere(invalid).tolist():
                feature = self.features[index]
                number = rows[row, index].item()
                if (row, feature.name) not in reported:
                    sent = as_sent(row, feature)
                    value = number if sent is None else sent
                    faults.append(Fault(feature.error_message(None if np.isnan(number) else value), row, feature.name))
        return rows, sorted(faults, key=lambda fault: fault.record or 0)


def _number(feature: Feature, value: Any) -> float:
    """Return a record's value as a row holds it. What cannot be read becomes infinity, which no feature takes."""
    if type(value) in (int, float) and not feature.codes and -1e300 < value < 1e300:  # the usual case
        return cast(float, value)
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str):
        return feature.codes.get(value, np.nan if feature.is_text and not value else np.inf)
    if value is None or value != value:
        return np.nan
    if isinstance(value, bool):
        return float(value) if feature.dtype.kind == "b" else feature.codes.get(str(value).lower(), np.inf)
    if not isinstance(value, int | float) or abs(value) > 1e300:
        return np.inf
    if not feature.codes:
        return value
    name = feature.name_of(value)
    return np.inf if name is None else feature.codes[name]


def _plain(text: str) -> str:
    """Drop padding, letter case, and differences of width or of how an accent is composed."""
    return unicodedata.normalize("NFKC", text).strip().casefold()


def _categories(feature: Feature, texts: pl.Series) -> Floats:
    """Match each cell to a name, then to one with other padding or letter case, then to a code."""

    def code(text: str) -> float:
        for name in (text, text.strip()):
            if name in feature.codes:
                return feature.codes[name]
        alike = [code for name, code in feature.codes.items() if _plain(name) == _plain(text)]
        if alike:
            return alike[0] if len(alike) == 1 else np.inf
        if not text.strip():
            return np.nan
        try:
            # A code is whole as a rule, so a comma before zeros is a decimal comma.
            number = float(text.strip().removesuffix(",0").removesuffix(",00"))
        except ValueError:
            return np.inf
        return _number(feature, number)

    codes = {text: code(text) for text in texts.drop_nulls().unique()}
    return texts.replace_strict(codes, default=None, return_dtype=pl.Float64).to_numpy()
