"""Cut a graph after its preprocessing."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from onnxplain.engine.arrays import Bools, Columns, Ints
from onnxplain.engine.model.onnx.graph import Graph, Port, reads
from onnxplain.engine.model.onnx.lineage import Lineage
from onnxplain.engine.model.onnx.runtime import Feed


@dataclass(frozen=True)
class PreprocessingBoundary:
    """The last tensors in which every column follows one feature. Side by side, they are the preprocessed columns."""

    ports: list[Port]
    feature_of_column: Ints

    def start(self, tensor: str) -> int:
        names = [port.name for port in self.ports]
        return sum(port.width for port in self.ports[: names.index(tensor)])

    @property
    def is_real(self) -> Bools:
        """Mark the columns that the graph holds as floats."""
        return np.concatenate([np.full(port.width, port.dtype.kind == "f") for port in self.ports])

    def as_fed(self, columns: Columns) -> Columns:
        """Round each column to the type that the graph holds it in."""
        return np.hstack([block.reshape(len(columns), -1) for block in self.feed(columns).values()])

    def feed(self, columns: Columns) -> Feed:
        feed = {}
        start = 0
        for port in self.ports:
            block = np.ascontiguousarray(columns[:, start : start + port.width], port.dtype)
            feed[port.name] = block.reshape(len(columns), *port.shape)
            start += port.width
        return feed


def find_boundary(
    graph: Graph, lineage: Lineage, tensor: str, among: Iterable[str] | None = None
) -> PreprocessingBoundary | None:
    """`among` limits the tensors that may be on the boundary."""
    separable = set(filter(lineage.is_separable, lineage.tags if among is None else among)) - {tensor}
    after = graph.ancestors([tensor], stop=separable)
    names = list(dict.fromkeys(name for node in after for name in reads(node) if name in separable))
    for name in names:
        value = lineage.values[name]
        tags = lineage.tags[name]
        if not isinstance(value, np.ndarray) or value.dtype.kind == "O" or value.shape[:1] != (lineage.rows,):
            return None
        if (tags != tags[0]).any():
            return None
    ports = [Port(name, lineage.values[name].dtype, lineage.values[name].shape[1:]) for name in names]
    if not names:
        return None
    return PreprocessingBoundary(ports, np.concatenate([lineage.tags[name][0].ravel() // 2 for name in names]))
