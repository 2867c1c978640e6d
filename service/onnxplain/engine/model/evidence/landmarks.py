"""What a graph remembers of its training data: split points, bin edges, scalers' constants and category codes."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx

from onnxplain.engine.arrays import Floats, Ints
from onnxplain.engine.model.onnx.lineage import Lineage
from onnxplain.engine.model.onnx.outputs import OUTPUT
from onnxplain.engine.model.onnx.tree_operators import TREE_OPERATORS
from onnxplain.engine.model.subgraphs import SubgraphRunner
from onnxplain.engine.trees.ensemble import Trees
from onnxplain.errors import ModelFailed

_COMPARISONS = {"Less", "LessOrEqual", "Greater", "GreaterOrEqual"}
# A column is taken for slope · feature + intercept if it is that at each of these values.
_PROBES = np.array([0.0, 2.0**20, 3e5, -7e5])
_PLACEHOLDER = 1e30  # A threshold this large stands for "any number", against "missing".


@dataclass(frozen=True)
class Landmarks:
    """Numbers in one feature's own unit. Each is listed as often as the graph uses it."""

    splits: Floats  # a threshold lies between two training values
    members: Floats  # a set test lists training values
    scaling: Floats  # the two that a scaler takes to 0 and 1: a mean and one deviation above it, or the two ends

    @property
    def all(self) -> Floats:
        return np.concatenate([self.splits, self.members, self.scaling])


class _Lines(NamedTuple):
    """Each column of a tensor as slope · feature + intercept. The feature is -1 where it is no such thing."""

    feature: Ints
    slope: Floats
    intercept: Floats


Found = defaultdict[int, list[Floats]]  # by feature


def find_landmarks(engine: SubgraphRunner, row: Floats | None) -> list[Landmarks]:
    """`row` is one that the graph takes. Without it, only features that reach a test unchanged have landmarks."""
    lineage = engine.lineage
    runs = [] if row is None else _run_probes(engine, row)
    splits: Found = defaultdict(list)
    members: Found = defaultdict(list)
    scaling: Found = defaultdict(list)
    for node in engine.graph.ancestors([OUTPUT]):
        if node.op_type in TREE_OPERATORS and lineage.is_separable(node.input[0]):
            _add_tests(engine.trees_of(node), _lines(lineage, runs, node.input[0]), splits, members)
        elif node.op_type in _COMPARISONS:
            _add_edges(node, lineage, runs, splits)
        elif len(lineage.features_in(node.output[0])) > 1 and lineage.is_separable(node.output[0]):
            _add_scaling(_lines(lineage, runs, node.output[0]), scaling)
    return [
        Landmarks(splits=_joined(splits[index]), members=_joined(members[index]), scaling=_joined(scaling[index][:1]))
        for index in range(len(engine.features))
    ]


def _run_probes(engine: SubgraphRunner, row: Floats) -> list[dict[str, Any]]:
    """Return every tensor's value with all numbers set to each of `_PROBES`; none if the graph refuses them."""
    lineage = engine.lineage
    is_free = [not feature.codes and feature.range[1] > _PROBES.max() for feature in engine.features]
    rows = [np.tile(np.where(is_free, probe, row), (lineage.rows, 1)) for probe in _PROBES]
    try:
        return [lineage.run(engine.features.feed(some)) for some in rows]
    except ModelFailed:
        return []


def _lines(lineage: Lineage, runs: list[dict[str, Any]], tensor: str) -> _Lines:
    tags = lineage.tags[tensor]
    value = lineage.values[tensor]
    is_by_record = tags.shape[:1] == (lineage.rows,)
    tags = tags[0].ravel() if is_by_record else np.full(tags.size, -1)
    is_unchanged = (tags >= 0) & (tags % 2 == 0)
    if not (runs and is_by_record and value.dtype.kind == "f"):
        return _Lines(np.where(is_unchanged, tags // 2, -1), np.ones(len(tags)), np.zeros(len(tags)))
    values = np.array([run[tensor][0].ravel() for run in runs], np.float64)
    with np.errstate(all="ignore"):
        intercept = values[0]
        slope = (values[1] - intercept) / _PROBES[1]
        errors = np.abs(values - intercept - np.outer(_PROBES, slope))
        is_straight = (slope != 0) & (errors <= 1e-3 * np.abs(slope) * _PROBES[1]).all(axis=0)
    return _Lines(
        feature=np.where(is_unchanged | (is_straight & (tags >= 0)), tags // 2, -1),
        slope=np.where(is_straight & ~is_unchanged, slope, 1),
        intercept=np.where(is_straight & ~is_unchanged, intercept, 0),
    )


def _add(found: Found, lines: _Lines, columns: Ints, numbers: Floats) -> None:
    """File numbers that are in their columns' units under their features, in the features' units."""
    is_real = np.abs(numbers) < _PLACEHOLDER
    columns = columns[is_real]
    own = (numbers[is_real] - lines.intercept[columns]) / lines.slope[columns]
    features = lines.feature[columns]
    order = np.argsort(features, kind="stable")
    distinct, starts = np.unique(features[order], return_index=True)
    for feature, some in zip(distinct.tolist(), np.split(own[order], starts[1:]), strict=False):
        found[feature].append(some)


def _add_tests(trees: Trees, lines: _Lines, splits: Found, members: Found) -> None:
    set_sizes = trees.members_to - trees.members_from
    is_threshold = (trees.right >= 0) & (set_sizes == 0)
    _add(splits, lines, trees.column[is_threshold], trees.threshold[is_threshold])
    _add(members, lines, np.repeat(trees.column, set_sizes), trees.members)


def _add_edges(node: onnx.NodeProto, lineage: Lineage, runs: list[dict[str, Any]], splits: Found) -> None:
    for tensor, constant in (node.input, node.input[::-1]):
        if lineage.is_separable(tensor) and constant not in lineage.tags:
            lines = _lines(lineage, runs, tensor)
            columns = np.arange(len(lines.feature)).reshape(-1, *lineage.tags[tensor].shape[1:])[:1]
            columns, edges = np.broadcast_arrays(columns, lineage.values[constant])
            _add(splits, lines, columns.ravel(), edges.ravel().astype(np.float64))


def _add_scaling(lines: _Lines, scaling: Found) -> None:
    """A scaler both shifts and stretches. Weights only stretch, and say nothing of where the values lie."""
    if ((lines.slope != 1) & (lines.intercept != 0)).any():
        columns = np.flatnonzero((lines.slope != 1) | (lines.intercept != 0))
        _add(scaling, lines, np.repeat(columns, 2), np.tile([0.0, 1.0], len(columns)))


def _joined(parts: list[Floats]) -> Floats:
    return np.concatenate([np.empty(0), *parts])
