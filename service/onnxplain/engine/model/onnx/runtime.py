"""Run graphs in onnxruntime so that a row's output never depends on the rows around it."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

from onnxplain.engine.model.onnx.graph import attributes
from onnxplain.errors import ModelFailed

Feed = dict[str, NDArray[Any]]

# Small enough for a network's activations to stay in the processor's cache.
_CHUNK_ROWS = 2_048

_NEWER_OPSET = re.compile(r"Opset (\d+) is under development.*for domain (\S+) is till opset (\d+)", re.DOTALL)
_NEWER_FORMAT = re.compile(r"Unsupported model IR version: (\d+), max supported IR version: (\d+)")
# What onnxruntime puts before a cause: its status, and perhaps a place in its source with a C++ signature.
_PREAMBLE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(?:cc|h):\d+ [^(]*\([^)]*\)(?: const)?(?: \[with .*?\])? "
)


class Session:
    def __init__(self, model: onnx.ModelProto, *, optimise: bool = True, outputs: Sequence[str] = ()) -> None:
        """`outputs` are those to fetch: by default, all."""
        options = onnxruntime.SessionOptions()
        # Outputs move with the thread count, so scale by processes instead.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        # Its error logs quote input values.
        options.log_severity_level = 4
        if not optimise:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self.outputs = list(outputs) or [output.name for output in model.graph.output]
        self.min_rows = _min_rows(model.graph)
        try:
            self._session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, providers=["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise _load_failure(error) from None

    def run(self, feed: Mapping[str, NDArray[Any]]) -> list[Any]:
        try:
            return list(self._session.run(self.outputs, feed))
        except Exception as error:
            raise ModelFailed(f"onnxruntime cannot run the graph: {_cause(error)}") from None


def _min_rows(graph: onnx.GraphProto) -> int:
    """Return the size from which a batch is rounded as all larger ones are.

    The linear operators round a lone row differently, and their own softmax has other code for under 256 numbers.
    """
    linear = (node for node in graph.node if node.op_type.startswith(("Linear", "SVM")))
    has_softmax = any(attributes(node, "post_transform").get("post_transform") == "SOFTMAX" for node in linear)
    return 128 if has_softmax else 2


def _cause(error: Exception) -> str:
    return _PREAMBLE.sub("", str(error)[:5_000]).strip()[:500]


def _load_failure(error: Exception) -> ModelFailed:
    runtime = f"onnxruntime {onnxruntime.__version__}"
    if found := _NEWER_OPSET.search(str(error)):
        used, domain, newest = found.groups()
        return ModelFailed(
            f"The graph uses opset {used} of {domain}, and {runtime} runs {newest} at most. "
            f"Export it for opset {newest} or lower: the exporter's option is `target_opset` or `opset_version`."
        )
    if found := _NEWER_FORMAT.search(str(error)):
        used, newest = found.groups()
        return ModelFailed(
            f"The file has IR version {used}, and {runtime} reads {newest} at most. "
            f"Export it for a lower opset, or set `model.ir_version = {newest}` before you save it."
        )
    return ModelFailed(f"onnxruntime cannot load the graph: {_cause(error)}")


class Runner:
    """A session as a function from a table of rows to a table: its outputs, flattened and side by side."""

    def __init__(self, session: Session, feed: Callable[[NDArray[Any]], Feed], batch: int | None = None) -> None:
        self._session = session
        self._feed = feed
        self._batch = batch

    def __call__(self, rows: NDArray[Any]) -> NDArray[Any]:
        size = self._batch or _CHUNK_ROWS
        if len(rows) <= size:
            return self._run(rows)
        return np.concatenate([self._run(rows[start : start + size]) for start in range(0, len(rows), size)])

    def _run(self, rows: NDArray[Any]) -> NDArray[Any]:
        count = len(rows)
        min_rows = self._batch or self._session.min_rows
        if count < min_rows:
            rows = rows.take(range(min_rows), axis=0, mode="clip")
        outputs: Sequence[Any] = self._session.run(self._feed(rows))
        if any(not isinstance(output, np.ndarray) or output.shape[:1] != (len(rows),) for output in outputs):
            raise ModelFailed("The graph does not give one row of output for each record. Export it with a batch axis.")
        tables = [output.reshape(len(rows), -1)[:count] for output in outputs]
        return tables[0] if len(tables) == 1 else np.hstack(tables)
