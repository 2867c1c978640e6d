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
        self.graph, self.lineage, self.features, self.batch = graph, lineage, features, batch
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

    def predictor(self, reading: OutputReader) -> Predict:
        table = self.table(reading.tensor)
        return lambda rows: reading.read(table(rows))

    def has_form(self, reading: OutputReader) -> bool:
        """Does the wiring show trees or a weighted sum?"""
        tags = set(np.unique(self.lineage.tags.get(reading.tensor, CONSTANT)).tolist())
        return reading.is_linear and (min(tags) >= ADDITIVE or tags <= {TREES, CONSTANT})

    def function(self, reading: OutputReader, probes: Rows) -> Function:
        """Return the function with all the structure that holds on the probe rows."""
        predict = self.predictor(reading)
        opaque = Function.opaque(predict, len(self.features))
        cut = None if self.batch else find_boundary(self.graph, self.lineage, reading.tensor)
        if cut is None:
            return opaque
        try:
            preprocess = self._preparer(cut)
            rest = self._runner(cut.ports, [reading.tensor], cut.feed)
            split = Function(
                predict, preprocess, lambda columns: reading.read(rest(columns).astype(float)), cut.feature_of_column
            )
            if not _splits_cleanly(split, probes):
                return opaque
            monotone = monotone_features(self.lineage, [port.name for port in cut.ports], len(self.features))
            return replace(split, body=self._structure(reading, cut, split, probes), monotone=monotone)
        except ModelFailed:
            return opaque

    def _preparer(self, cut: PreprocessingBoundary) -> Callable[[Rows], Columns]:
        if len(cut.ports) == 1 and cut.ports == self.features.ports:  # there is no preprocessing
            return lambda rows: rows.astype(cut.ports[0].dtype)
        return self._runner(self.features.ports, [port.name for port in cut.ports], self.features.feed)

    def _structure(
        self, reading: OutputReader, cut: PreprocessingBoundary, split: Function, probes: Rows
    ) -> Body | None:
        if not self.has_form(reading):
            return None
        after = self.graph.ancestors([reading.tensor], stop=[port.name for port in cut.ports])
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
            trees = join(parts, [cut.start(node.input[0]) for node in operators])
            return measure_ensemble(trees, split.predict_preprocessed, split.preprocess(probes))

    def _runner(self, ports: Sequence[Port], outputs: list[str], feed: Callable[[NDArray[Any]], Feed]) -> Runner:
        key = (*ports, *outputs)
        if key not in self._sessions:
            self._sessions[key] = Session(self.graph.part(ports, outputs, batch=self.batch))
        return Runner(self._sessions[key], feed, self.batch)


def _splits_cleanly(function: Function, probes: Rows) -> bool:
    """Is the cut graph the whole one, and does mixing two rows' columns equal mixing their features?"""
    columns, others = function.preprocess(probes), np.roll(np.arange(len(probes)), 1)
    own = np.random.default_rng(0).random(probes.shape) < 0.5
    mixed = np.where(own[:, function.feature_of_column], columns, columns[others])
    if not np.array_equal(function.preprocess(np.where(own, probes, probes[others])), mixed, equal_nan=True):
        return False
    whole = function.predict(probes)
    size = np.abs(whole[np.isfinite(whole)]).max(initial=0)
    return bool(
        np.allclose(function.predict_preprocessed(columns), whole, rtol=0, atol=TOLERANCE * size, equal_nan=True)
    )
