"""The one Python entry point, used by workers, the command line and notebooks."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from onnxplain.arrays import Rows
from onnxplain.attribution.batch import Attributions
from onnxplain.batch import Batch
from onnxplain.contract.attributions import AttributionOptions
from onnxplain.contract.base import parse
from onnxplain.contract.counterfactuals import CounterfactualOptions
from onnxplain.contract.decisions import DecisionOptions
from onnxplain.contract.options import Options
from onnxplain.contract.predictions import PredictionOptions
from onnxplain.contract.spec import Spec
from onnxplain.counterfactual.batch import Counterfactuals
from onnxplain.decision.batch import Decisions
from onnxplain.errors import Fault, InvalidRecords, InvalidRequest, InvalidSpec
from onnxplain.model.columns import settled
from onnxplain.model.files import weights_beside
from onnxplain.model.load import load_model
from onnxplain.prediction import Predictions
from onnxplain.tables import DecimalMark, Source, few_records, read_table

File = str | os.PathLike[str] | bytes
# One record, a list of them, an array of rows, or a table: a data frame, a path or a file's bytes.
Records = Mapping[str, Any] | Sequence[Mapping[str, Any]] | Rows | Source

_BATCHES: dict[str, type[Batch[Any, Any]]] = {
    PredictionOptions.task: Predictions,
    AttributionOptions.task: Attributions,
    CounterfactualOptions.task: Counterfactuals,
    DecisionOptions.task: Decisions,
}


class Explainer:
    """An ONNX model with its background and spec. Loading runs every check that an upload gets.

    It keeps what it has worked out between calls, so give each thread its own.
    """

    def __init__(
        self,
        model: File,
        background: Source | None = None,
        spec: File | Mapping[str, Any] | Spec | None = None,
        *,
        weights: Mapping[str, bytes] | None = None,
        check: Source | None = None,
    ) -> None:
        """`weights` maps external data files' names to their bytes; for a path, they are read from beside it."""
        if weights is None:
            weights = {} if isinstance(model, bytes) else weights_beside(Path(model))
        given = _read(spec) if isinstance(spec, str | os.PathLike | bytes) else spec
        parsed = parse(Spec, {} if given is None else given, InvalidSpec)
        self.model = load_model(_read(model), weights, parsed, background, check)
        self.info = self.model.info

    def predict(self, records: Records, *, decimal_mark: DecimalMark | None = None, **options: Any) -> Predictions:
        return cast(Predictions, self.run(parse(PredictionOptions, options), records, decimal_mark))

    def attribute(self, records: Records, *, decimal_mark: DecimalMark | None = None, **options: Any) -> Attributions:
        return cast(Attributions, self.run(parse(AttributionOptions, options), records, decimal_mark))

    def counterfactuals(
        self, records: Records, *, decimal_mark: DecimalMark | None = None, **options: Any
    ) -> Counterfactuals:
        return cast(Counterfactuals, self.run(parse(CounterfactualOptions, options), records, decimal_mark))

    def decide(self, records: Records, *, decimal_mark: DecimalMark | None = None, **options: Any) -> Decisions:
        return cast(Decisions, self.run(parse(DecisionOptions, options), records, decimal_mark))

    def run(self, options: Options, records: Records, decimal_mark: DecimalMark | None = None) -> Batch[Any, Any]:
        """Do the task that `options` belongs to."""
        options = options.resolve(self.info)
        rows, faults = self.encode(records, decimal_mark)
        if faults:
            raise InvalidRecords(faults)
        for name in options.per_record:
            if (given := getattr(options, name)) is not None and len(given) != len(rows):
                raise InvalidRequest(f"`{name}` needs one entry for each of the {len(rows)} records, not {len(given)}.")
        return _BATCHES[options.task](self.model, options, rows)

    def encode(self, records: Records, decimal_mark: DecimalMark | None = None) -> tuple[Rows, list[Fault]]:
        """Return a row for every record, and the faults of those whose rows must not be used."""
        encoder = self.model.encoder
        if isinstance(records, np.ndarray):
            return encoder.from_array(records)
        if isinstance(records, Mapping):
            return encoder.from_records([records])
        if isinstance(records, list | tuple):
            return encoder.from_records(records)
        if (few := few_records(records)) and not (plain := encoder.from_records(few))[1]:
            return plain
        table = read_table(records, expected=encoder.required)
        return encoder.from_table(settled(table, encoder.features, self.model.background, decimal_mark))


def _read(file: File) -> bytes:
    return file if isinstance(file, bytes) else Path(file).read_bytes()
