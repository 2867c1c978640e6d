"""Hold the graph that we run, whose functions are expanded and whose shapes are freed, against the uploaded file."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx

from onnxplain.engine.arrays import Floats, Rows
from onnxplain.engine.model.model import Model
from onnxplain.engine.model.onnx.inputs import Inputs
from onnxplain.engine.model.onnx.runtime import Session
from onnxplain.errors import InvalidModel, ModelFailed

_ROWS = 64
_TOLERANCE = 1e-4


def changed_outputs(model: Model, uploaded: onnx.ModelProto, inputs: Inputs) -> Iterator[InvalidModel]:
    rows = model.probes[np.linspace(0, len(model.probes) - 1, _ROWS, dtype=int)]
    ours = model.engine.table(model.head.tensors.output)(rows)
    try:
        theirs = _uploaded_outputs(model, uploaded, inputs, rows)
    except ModelFailed:
        return  # Only the part that we explain has to run: another output may refuse these rows.
    size = np.maximum(np.abs(ours), np.median(np.abs(ours)))
    allowed = max(_TOLERANCE, 4 * model.engine.lineage.rounding) * size + 1e-6
    if theirs.shape != ours.shape or not (np.abs(ours - theirs) <= allowed).all():
        yield InvalidModel(
            "The graph gives other numbers once its functions are expanded and its shapes are freed, so its "
            "explanations would be of another model. Export it again without local functions, with a dynamic batch "
            "axis and one opset.",
            code="unsupported_graph",
        )


def _uploaded_outputs(model: Model, uploaded: onnx.ModelProto, inputs: Inputs, rows: Rows) -> Floats:
    session = Session(uploaded, outputs=[model.head.tensors.name])
    size = inputs.fixed_batch or len(rows)
    placeholders = {port.name: port.filled(size, 0) for port in inputs.unread}
    tables = []
    for start in range(0, len(rows), size):
        batch = rows.take(range(start, start + size), axis=0, mode="clip")
        (output,) = session.run(model.features.feed(batch) | placeholders)
        tables.append(_as_table(output, model, size))
    return np.concatenate(tables)[: len(rows)]


def _as_table(output: Any, model: Model, rows: int) -> Floats:
    if isinstance(output, list):  # a ZipMap gives a dictionary for each row, by class
        output = [[by_class[label] for label in model.head.tensors.labels or by_class] for by_class in output]
    return np.asarray(output, np.float64).reshape(rows, -1)
