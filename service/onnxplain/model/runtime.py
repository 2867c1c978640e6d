"""Run graphs in onnxruntime so that a row's output never depends on the rows around it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

from onnxplain.errors import ModelFailed

Feed = dict[str, NDArray[Any]]

# Small enough for a network's activations to stay in the processor's cache.
_CHUNK_ROWS = 2_048


class Session:
    def __init__(self, model: onnx.ModelProto, *, optimise: bool = True) -> None:
        options = onnxruntime.SessionOptions()
        # Outputs move with the thread count, so scale by processes instead.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        # Its error logs quote input values.
        options.log_severity_level = 4
        if not optimise:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self.outputs = [output.name for output in model.graph.output]
        try:
            self._session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, providers=["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise ModelFailed(f"onnxruntime cannot load the graph: {str(error)[:500]}") from None

    def run(self, feed: Mapping[str, NDArray[Any]]) -> list[Any]:
        try:
            return list(self._session.run(self.outputs, feed))
        except Exception as error:
            raise ModelFailed(f"onnxruntime cannot run the graph: {str(error)[:500]}") from None


class Runner:
    """A session as a function from a table of rows to a table: its outputs, flattened and side by side."""

    def __init__(self, session: Session, feed: Callable[[NDArray[Any]], Feed], batch: int | None = None) -> None:
        self._session, self._feed, self._batch = session, feed, batch

    def __call__(self, rows: NDArray[Any]) -> NDArray[Any]:
        size = self._batch or _CHUNK_ROWS
        if len(rows) <= size:
            return self._run(rows)
        return np.concatenate([self._run(rows[start : start + size]) for start in range(0, len(rows), size)])

    def _run(self, rows: NDArray[Any]) -> NDArray[Any]:
        count = len(rows)
        # The linear operators round a lone row differently, so it is run as two.
        if count < (least := self._batch or 2):
            rows = rows.take(range(least), axis=0, mode="clip")
        outputs: Sequence[Any] = self._session.run(self._feed(rows))
        if any(not isinstance(output, np.ndarray) or output.shape[:1] != (len(rows),) for output in outputs):
            raise ModelFailed("The graph does not give one row of output for each record. Export it with a batch axis.")
        tables = [output.reshape(len(rows), -1)[:count] for output in outputs]
        return tables[0] if len(tables) == 1 else np.hstack(tables)
