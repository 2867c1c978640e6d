"""A table's rows, each with its result or its own error."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from pydantic_core import to_json

from onnxplain.aggregate.labels import classes_of, read_labels
from onnxplain.aggregate.study import encode_table
from onnxplain.contract.options import Options
from onnxplain.contract.problems import ProblemDetails
from onnxplain.errors import Fault, InvalidRecords, OnnxplainError
from onnxplain.explainer import Explainer
from onnxplain.tables import Table


class Answers:
    def __init__(
        self, explainer: Explainer, options: Options, table: Table, start: int, per_record: Mapping[str, str]
    ) -> None:
        """`start` numbers the first row. `per_record` gives the column for each list beside the records."""
        self._table, self._start = table, start
        self._references = table.texts(per_record["references"]) if "references" in per_record else None
        features = {table.find(name) for name in explainer.model.features.names}
        self._passed = [column for column in table.columns if column not in features]
        self.errors: dict[int, OnnxplainError] = {}
        rows, faults = encode_table(explainer.model, table)
        lists = {}
        for name in per_record.keys() - {"references"}:
            lists[name], unread = _values(explainer, table, name, per_record[name])
            faults += [Fault(f"{per_record[name].strip()}: {cause}", row) for row, cause in unread.items()]
        self._good = np.arange(len(table))
        self._set_aside(InvalidRecords(faults))
        while True:
            try:
                chosen = {name: [values[row] for row in self._good] for name, values in lists.items()}
                self.batch = explainer.run(options.replace(**chosen), rows[self._good])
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
        passed = self._table.frame.select(self._passed).to_dicts()
        for row in range(len(self._table)):
            head = {"row": self._start + row} | ({"columns": passed[row]} if passed else {})
            reference = None if self._references is None else self._references[row]
            if error := self.errors.get(row):
                yield to_json(head | {"reference": reference, "error": ProblemDetails.of(error)}, inf_nan_mode="null")
            else:
                result = next(results)
                result.reference = reference
                yield to_json(head, inf_nan_mode="null")[:-1] + b"," + to_json(result)[1:]

    def _set_aside(self, failure: OnnxplainError) -> None:
        """Give each record that a fault names its own copy of the error."""
        by_row = defaultdict(list)
        for fault in failure.faults:
            row = int(self._good[fault.record])
            by_row[row].append(replace(fault, record=self._start + row))
        for row, faults in by_row.items():
            self.errors[row] = OnnxplainError(failure.detail, faults, code=failure.code)
            self.errors[row].status = failure.status
        self._good = self._good[~np.isin(self._good, list(by_row))]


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
