"""The one Python entry point, used by workers, the command line and notebooks."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import IO, Any, Self, cast

import numpy as np
import onnx
import polars as pl

from onnxplain.contract.attributions import AttributionOptions
from onnxplain.contract.base import parse
from onnxplain.contract.counterfactuals import CounterfactualOptions
from onnxplain.contract.decisions import DecisionOptions
from onnxplain.contract.options import Options
from onnxplain.contract.predictions import PredictionOptions
from onnxplain.contract.spec import Spec
from onnxplain.engine import python_inputs
from onnxplain.engine.arrays import Rows
from onnxplain.engine.attribution.task import Attributions, attribute
from onnxplain.engine.background.baselines import sound_baseline_rows
from onnxplain.engine.counterfactual.task import Counterfactuals, find_counterfactuals
from onnxplain.engine.decision.task import Decisions, decide
from onnxplain.engine.model.features.columns import settled
from onnxplain.engine.model.load import load_model
from onnxplain.engine.model.model import Model
from onnxplain.engine.prediction import Predictions, predict
from onnxplain.engine.task import Batch
from onnxplain.errors import Fault, InvalidRecords, InvalidRequest
from onnxplain.tables import DecimalMark, Source, few_records, read_table

File = str | os.PathLike[str] | bytes | IO[Any]
# One record, a list of them, an array of rows, or a table: a data frame, a path or a file's bytes.
Records = Mapping[str, Any] | Iterable[Any] | pl.LazyFrame | Source

# Each task is a function of a model, the task's resolved options and valid rows.
_TASKS: dict[str, Callable[[Model, Any, Rows], Batch[Any, Any]]] = {
    PredictionOptions.task: predict,
    AttributionOptions.task: attribute,
    CounterfactualOptions.task: find_counterfactuals,
    DecisionOptions.task: decide,
}


class Explainer:
    """An ONNX model with its background and spec. Loading runs every check that an upload gets.

    It keeps what it has worked out between calls, so give each thread its own.
    """

    def __init__(
        self,
        model: File | onnx.ModelProto,
        background: Records | None = None,
        spec: File | Mapping[str, Any] | Spec | None = None,
        *,
        weights: Mapping[str, bytes] | None = None,
        check: Records | None = None,
    ) -> None:
        """`weights` maps external data files' names to their bytes; for a path, they are read from beside it."""
        file, weights = python_inputs.model_files(model, weights)
        parsed = python_inputs.as_spec(spec)
        background_table = python_inputs.as_background(background, file, weights, parsed)
        check_table = None if check is None else python_inputs.as_named_table(check, "check file")
        self.model = load_model(file, weights, parsed, background_table, check_table)
        self.info = self.model.info

    @classmethod
    def of(cls, model: Model) -> Self:
        """Wrap a model that is loaded already."""
        explainer = cls.__new__(cls)
        explainer.model = model
        explainer.info = model.info
        return explainer

    def predict(self, records: Records, *, decimal_mark: DecimalMark | None = None, **options: Any) -> Predictions:
        return cast(Predictions, self.run(self._parse(PredictionOptions, options), records, decimal_mark))

    def attribute(self, records: Records, *, decimal_mark: DecimalMark | None = None, **options: Any) -> Attributions:
        return cast(Attributions, self.run(self._parse(AttributionOptions, options), records, decimal_mark))

    def counterfactuals(
        self, records: Records, *, decimal_mark: DecimalMark | None = None, **options: Any
    ) -> Counterfactuals:
        return cast(Counterfactuals, self.run(self._parse(CounterfactualOptions, options), records, decimal_mark))

    def decide(self, records: Records, *, decimal_mark: DecimalMark | None = None, **options: Any) -> Decisions:
        return cast(Decisions, self.run(self._parse(DecisionOptions, options), records, decimal_mark))

    def run(self, options: Options, records: Records, decimal_mark: DecimalMark | None = None) -> Batch[Any, Any]:
        """Do the task that `options` belongs to."""
        options = options.resolve(self.info)
        rows, faults = self.encode(records, decimal_mark)
        if faults:
            raise InvalidRecords(faults)
        return self.run_rows(options, rows)

    def run_rows(self, options: Options, rows: Rows) -> Batch[Any, Any]:
        """Do a task on rows that `encode` gave without a fault. `options` are resolved."""
        for name in options.per_record:
            if (given := getattr(options, name)) is not None and len(given) != len(rows):
                raise InvalidRequest(f"`{name}` needs one entry for each of the {len(rows)} records, not {len(given)}.")
        return _TASKS[options.task](self.model, options, rows)

    def encode(self, records: Records, decimal_mark: DecimalMark | None = None) -> tuple[Rows, list[Fault]]:
        """Return a row for every record, and the faults of those whose rows must not be used."""
        encoder = self.model.encoder
        table = python_inputs.as_table(records, "table")
        if isinstance(table, np.ndarray):
            if python_inputs.holds_numbers(table):
                return encoder.from_array(table)
            records_by_name = python_inputs.named(table, self.model.features.names)
            if table.dtype.kind == "O":
                return encoder.from_records(records_by_name)
            table = records_by_name  # numpy has turned its numbers into text, which a table reads back
        elif isinstance(table, list):
            return encoder.from_records(table)
        if (few := few_records(table)) and not (plain := encoder.from_records(few))[1]:
            return plain
        table = read_table(table, expected=encoder.required)
        return encoder.from_table(settled(table, encoder.features, self.model.background, decimal_mark))

    def _parse(self, kind: type[Options], options: Mapping[str, Any]) -> Options:
        return parse(kind, python_inputs.as_options(options, self._baseline_records))

    def _baseline_records(self, baseline: Records) -> list[dict[str, Any]]:
        return [self.model.features.record(row) for row in sound_baseline_rows(*self.encode(baseline))]
