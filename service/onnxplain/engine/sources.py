"""What an explainer is loaded from, kept so that it can be written out as an upload's files."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from onnxplain.contract.spec import Spec
from onnxplain.engine.arrays import Rows
from onnxplain.engine.model.features.columns import settled
from onnxplain.engine.model.model import Model
from onnxplain.engine.model.onnx.files import read_uploaded, simplified
from onnxplain.engine.model.onnx.graph import Graph
from onnxplain.engine.model.onnx.inputs import read_inputs
from onnxplain.engine.model.onnx.outputs import find_tensors
from onnxplain.errors import InvalidSpec, InvalidTable, listing
from onnxplain.python.files import UploadFiles
from onnxplain.python.inputs import as_table, holds_numbers, is_file, named, read_file
from onnxplain.tables import read_table
from onnxplain.tables.writing import as_parquet


@dataclass(frozen=True, kw_only=True, repr=False)
class Sources:
    """The tables are whatever `read_table` takes, or None."""

    model: bytes
    weights: Mapping[str, bytes]
    spec: Spec
    background: Any
    check: Any

    def files(self, loaded: Model) -> UploadFiles:
        """Return files that load as the same model. The tables keep only the columns that it reads."""
        return UploadFiles(
            model=self.model,
            weights=self.weights,
            spec=self.spec.as_file(),
            background=_table_file(self.background, loaded, None, []),
            check=_table_file(self.check, loaded, loaded.background, ["prediction"]),
        )


def snapshot(table: Any, role: str) -> Any:
    """Return a table that stays as it is when the caller's frame, records or file change."""
    if is_file(table):
        return read_file(table, role, InvalidTable)
    return list(map(copy.copy, table)) if isinstance(table, list) else copy.deepcopy(table)


def as_background(background: Any, file: bytes, weights: Mapping[str, bytes], spec: Spec) -> Any:
    table = None if background is None else as_table(background, "background")
    if not isinstance(table, np.ndarray):
        return table
    graph = Graph(simplified(read_uploaded(file, weights)))
    inputs = read_inputs(graph, find_tensors(graph, spec.output).output, spec, None)
    if not spec.inputs and (unknown := sorted({*spec.features, *spec.derived}.difference(inputs.names))):
        raise InvalidSpec(
            f"The background is an array, so nothing says which columns are {listing(unknown)}. "
            "Name its columns in the spec's `inputs`, or give a data frame."
        )
    if holds_numbers(table) and any(dtype.kind == "O" for dtype in inputs.dtypes):
        raise InvalidTable("This model takes text, so its background must name the categories. Give a data frame.")
    return named(table, inputs.names)


def _table_file(source: Any, model: Model, known: Rows | None, others: Sequence[str]) -> bytes | None:
    """Write numbers as loading read them, given the `known` rows. `others` are further columns of numbers."""
    if source is None:
        return None
    encoder = model.encoder
    table = read_table(source, expected=[*model.features.names, *others])
    table = settled(table, model.features, known, model.spec.decimal_mark, others)
    kept = set(map(table.find, [*encoder.fields.names, *encoder.ignored, *others]))
    numeric = set(map(table.find, [*(field.name for field in encoder.fields if field.type != "category"), *others]))
    columns = {name: table.frame[name] for name in table.columns if name in kept}
    for name, cells in columns.items():
        if name in numeric and cells.dtype == pl.String:
            columns[name] = pl.Series(table.numbers(name)[0], nan_to_null=True)
    return as_parquet(pl.DataFrame(columns))
