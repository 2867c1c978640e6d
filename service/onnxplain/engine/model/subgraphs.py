"""Run the parts of one graph, and build its functions from them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from onnxplain.engine.arrays import Columns, Floats, Predict, Rows
from onnxplain.engine.model.features.features import Features
from onnxplain.engine.model.function import Body, Function
from onnxplain.engine.model.onnx.graph import Graph, Port
from onnxplain.engine.model.onnx.lineage import ADDITIVE, CONSTANT, TREES, Lineage
from onnxplain.engine.model.onnx.monotone import monotone_features
from onnxplain.engine.model.onnx.outputs import OutputReader
from onnxplain.engine.model.onnx.runtime import Feed, Runner, Session
from onnxplain.engine.model.onnx.tree_operators import TREE_OPERATORS
from onnxplain.engine.model.structure import (
    TOLERANCE,
    PreprocessingBoundary,
    find_boundary,
    measure_additive,
    measure_ensemble,
)
from onnxplain.engine.trees.ensemble import Trees, join
from onnxplain.errors import InvalidModel, ModelFailed


class SubgraphRunner:
    def __init__(
        self, graph: Graph, lineage: Lineage, features: Features, trees: dict[str, Trees], batch: int | None
    ) -> None:
        """`trees` holds each tree operator's trees, by the name of its first output."""
        self.graph = graph
        self.lineage = lineage
        self.features = features
        self.batch = batch
        self._trees = trees
        self._sessions: dict[tuple[Any, ...], Session] = {}

    def trees_of(self, operator: onnx.NodeProto) -> Trees:
        return self._trees[operator.output[0].removesuffix("/raw")]

    def values(self, tensor: str) -> Runner:
        """Return a function from rows to all of a tensor's columns, in its own type."""
        return self._runner(self.features.ports, [tensor], self.features.feed)

    def table(self, tensor: str) -> Callable[[Rows], Floats]:
        """Return a function from rows to all of a tensor's columns, as numbers."""
        runner = self.values(tensor)
        return lambda rows: runner(rows).astype(np.float64)

    def predictor(self, reader: OutputReader) -> Predict:
        table = self.table(reader.tensor)
        return lambda rows: reader.read(table(rows))

    def has_form(self, reader: OutputReader) -> bool:
        """Does the wiring show trees or a weighted sum?"""
        tags = set(np.unique(self.lineage.tags.get(reader.tensor, CONSTANT)).tolist())
        return reader.is_linear and (min(tags) >= ADDITIVE or tags <= {TREES, CONSTANT})

    def function(self, reader: OutputReader, probes: Rows) -> Function:
        """Return the function with all the structure that holds on the probe rows."""
        predict = self.predictor(reader)
        opaque = Function.opaque(predict, len(self.features))
        boundary = None if self.batch else find_boundary(self.graph, self.lineage, reader.tensor)
        if boundary is None:
            return opaque
        try:
            preprocess = self._preprocessor(boundary)
            rest = self._runner(boundary.ports, [reader.tensor], boundary.feed)
            split = Function(
                predict=predict,
                preprocess=preprocess,
                predict_preprocessed=lambda columns: reader.read(rest(columns).astype(float)),
                feature_of_column=boundary.feature_of_column,
            )
            if not _splits_cleanly(split, probes):
                return opaque
            monotone = monotone_features(self.lineage, [port.name for port in boundary.ports], len(self.features))
            return replace(split, body=self._body(reader, boundary, split, probes), monotone=monotone)
        except ModelFailed:
            return opaque

    def _preprocessor(self, boundary: PreprocessingBoundary) -> Callable[[Rows], Columns]:
        if len(boundary.ports) == 1 and boundary.ports == self.features.ports:  # there is no preprocessing
            return lambda rows: rows.astype(boundary.ports[0].dtype)
        return self._runner(self.features.ports, [port.name for port in boundary.ports], self.features.feed)

    def _body(
        self, reader: OutputReader, boundary: PreprocessingBoundary, split: Function, probes: Rows
    ) -> Body | None:
        if not self.has_form(reader):
            return None
        after = self.graph.ancestors([reader.tensor], stop=[port.name for port in boundary.ports])
        operators = [node for node in after if node.op_type in TREE_OPERATORS]
        with np.errstate(all="ignore"):
            if not operators:
                return measure_additive(split.predict_preprocessed, split.preprocess(probes))
            parts = [self.trees_of(node) for node in operators]
            for node, part in zip(operators, parts, strict=True):
                if node.input[0] not in self.lineage.tags:
                    return None
                if not 0 <= part.column.min() <= part.column.max() < self.lineage.tags[node.input[0]][0].size:
                    raise InvalidModel("A tree tests a column that its input does not have. Export the model again.")
            trees = join(parts, [boundary.start(node.input[0]) for node in operators])
            return measure_ensemble(trees, split.predict_preprocessed, split.preprocess(probes))

    def _runner(self, ports: Sequence[Port], outputs: list[str], feed: Callable[[NDArray[Any]], Feed]) -> Runner:
        key = (*ports, *outputs)
        if key not in self._sessions:
            self._sessions[key] = Session(self.graph.part(ports, outputs, batch=self.batch))
        return Runner(self._sessions[key], feed, self.batch)


def _splits_cleanly(function: Function, probes: Rows) -> bool:
    """Is the cut graph the whole one, and does mixing two rows' columns equal mixing their features?"""
    columns = function.preprocess(probes)
    others = np.roll(np.arange(len(probes)), 1)
    own = np.random.default_rng(0).random(probes.shape) < 0.5
    mixed = np.where(own[:, function.feature_of_column], columns, columns[others])
    if not np.array_equal(function.preprocess(np.where(own, probes, probes[others])), mixed, equal_nan=True):
        return False
    whole = function.predict(probes)
    size = np.abs(whole[np.isfinite(whole)]).max(initial=0)
    return bool(
        np.allclose(function.predict_preprocessed(columns), whole, rtol=0, atol=TOLERANCE * size, equal_nan=True)
    )
