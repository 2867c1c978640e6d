"""A table's rows, each with its result or its own error."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from pydantic_core import to_json

from onnxplain.contract.options import Options
from onnxplain.contract.problems import ProblemDetails
from onnxplain.contract.raw_json import merge_objects
from onnxplain.engine.arrays import Rows
from onnxplain.engine.explainer import Explainer
from onnxplain.engine.labels import classes_of, read_labels
from onnxplain.engine.model.model import Model
from onnxplain.errors import Fault, InvalidRecords, OnnxplainError
from onnxplain.tables import Table

# The column of a chunk that holds each row's JSON, where that is kept.
JSON = " json"


class Inputs(NamedTuple):
    rows: Rows
    lists: dict[str, list[Any]]  # the options that are lists beside the records
    faults: list[Fault]


def encode_table(model: Model, table: Table) -> tuple[Rows, list[Fault]]:
    """Encode every row, with the faults of those that must not be used. A row that could not be read has just one."""
    rows, faults = model.encoder.from_table(table)
    broken = table.broken
    return rows, [Fault(cause, row) for row, cause in broken.items()] + [f for f in faults if f.record not in broken]


def read_inputs(explainer: Explainer, table: Table, per_record: Mapping[str, str]) -> Inputs:
    rows, faults = encode_table(explainer.model, table)
    lists = {}
    for name in per_record.keys() - {"references"}:
        lists[name], unread = _values(explainer, table, name, per_record[name])
        faults += [Fault(f"{per_record[name].strip()}: {cause}", row) for row, cause in unread.items()]
    return Inputs(rows, lists, faults)


class TableResults:
    def __init__(
        self, explainer: Explainer, options: Options, table: Table, start: int, per_record: Mapping[str, str]
    ) -> None:
        """`start` numbers the first row. `per_record` gives the column for each list beside the records."""
        self._table, self._start = table, start
        self._references = table.texts(per_record["references"]) if "references" in per_record else None
        self._passed = _passed_columns(explainer, table)
        self.errors: dict[int, OnnxplainError] = {}
        rows, lists, faults = read_inputs(explainer, table, per_record)
        self._good = np.arange(len(table))
        self._set_aside(InvalidRecords(faults))
        while True:
            try:
                chosen = {name: [values[row] for row in self._good] for name, values in lists.items()}
                self.batch = explainer.run_rows(options.replace(**chosen).resolve(explainer.info), rows[self._good])
                return
            except OnnxplainError as failure:
                if not (failure.faults and all(fault.record in range(len(self._good)) for fault in failure.faults)):
                    raise
                self._set_aside(failure)

    def frame(self) -> pl.DataFrame:
        """Return the flat table: `row`, the passed-through columns, `error`, and the task's own columns."""
        rows = pl.int_range(len(self._table), eager=True)
        messages = [" ".join(fault.message for fault in error.faults) for error in self.errors.values()]
        errors = pl.repeat(None, len(rows), dtype=pl.String, eager=True).scatter(list(self.errors), messages)
        results = pl.DataFrame(self.batch.columns(), strict=False, nan_to_null=True)
        if self.errors:
            places = np.full(len(rows), len(results))
            places[self._good] = np.arange(len(results))
            results = pl.concat([results, results.clear(1)])[places]
        own = {"row": rows + self._start} | ({} if self._references is None else {"reference": self._references})
        taken = {*own, "error", *results.columns}
        passed = {_passed_name(name, taken, self._passed): self._table.frame[name] for name in self._passed}
        return pl.DataFrame(own | passed | {"error": errors} | results.to_dict())

    def lines(self) -> Iterator[bytes]:
        """Yield each row's JSON."""
        results = iter(self.batch)
        passed = _passed_values(self._table, self._passed)
        for row in range(len(self._table)):
            head = {"row": self._start + row} | ({"columns": passed[row]} if passed else {})
            reference = None if self._references is None else self._references[row]
            if error := self.errors.get(row):
                yield to_json(head | {"reference": reference, "error": ProblemDetails.of(error)}, inf_nan_mode="null")
            else:
                result = next(results)
                result.reference = reference
                yield merge_objects(to_json(head, inf_nan_mode="null"), to_json(result))

    def _set_aside(self, failure: OnnxplainError) -> None:
        """Give each record that a fault names its own copy of the error."""
        by_row = defaultdict(list)
        for fault in failure.faults:
            row = int(self._good[fault.record])
            by_row[row].append(replace(fault, record=self._start + row))
        for row, faults in by_row.items():
            self.errors[row] = failure.with_faults(faults)
        self._good = self._good[~np.isin(self._good, list(by_row))]


def failed_rows(explainer: Explainer, table: Table, start: int, faults: list[Fault]) -> pl.DataFrame:
    """Return only the rows that have a fault, as the flat table and the JSON that `TableResults` would give."""
    by_row = defaultdict(list)
    for fault in faults:
        by_row[start + (fault.record or 0)].append(replace(fault, record=start + (fault.record or 0)))
    rows = sorted(by_row)
    failed = table.take(np.array(rows, np.int64) - start)
    names = _passed_columns(explainer, table)
    values = _passed_values(failed, names)
    lines = []
    for place, row in enumerate(rows):
        head = {"row": row} | ({"columns": values[place]} if values else {})
        lines.append(to_json(head | {"error": ProblemDetails.of(InvalidRecords(by_row[row]))}, inf_nan_mode="null"))
    passed = {_passed_name(name, {"row", "error"}, names): failed.frame[name] for name in names}
    messages = [" ".join(fault.message for fault in by_row[row]) for row in rows]
    own = {"error": pl.Series(messages, dtype=pl.String), JSON: pl.Series(lines, dtype=pl.Binary)}
    return pl.DataFrame({"row": pl.Series(rows, dtype=pl.Int64)} | passed | own)


def _passed_columns(explainer: Explainer, table: Table) -> list[str]:
    features = {table.find(name) for name in explainer.model.features.names}
    return [column for column in table.columns if column not in features]


def _passed_values(table: Table, names: list[str]) -> list[dict[str, Any]]:
    """Columns are taken one by one, since `select` reads a name such as * or ^id$ as a pattern."""
    return pl.DataFrame({name: table.frame[name] for name in names}).to_dicts()


def _passed_name(name: str, taken: set[str], others: Iterable[str]) -> str:
    """Keep a passed-through column's name apart from ours."""
    if name not in taken:
        return name
    while (name := f"input.{name}") in others:
        pass
    return name


def _values(explainer: Explainer, table: Table, name: str, column: str) -> tuple[list[Any], dict[int, str]]:
    classes = classes_of(explainer.info)
    if name == "labels":
        labels, faults = read_labels(explainer.info, table, column)
        return [classes[int(at)] for at in np.nan_to_num(labels)] if classes else labels.tolist(), faults
    numbers, faults = table.numbers(column)
    absent = dict.fromkeys(np.flatnonzero(~np.isfinite(numbers)).tolist(), "Give a finite number.")
    return numbers.tolist(), absent | faults
