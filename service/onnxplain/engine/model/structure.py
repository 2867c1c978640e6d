"""Cut a graph after its preprocessing, and recognise trees or a weighted sum in what follows.

The lineage proves the form. Its constants are then measured from onnxruntime, not worked out from each exporter's
conventions, and the whole is checked against onnxruntime before it is trusted.
"""

from dataclasses import dataclass

import numpy as np

from onnxplain.engine.arrays import Columns, Floats, Ints
from onnxplain.engine.model.function import Additive, Body, Ensemble
from onnxplain.engine.model.mixing import PredictColumns
from onnxplain.engine.model.onnx.graph import Graph, Port, reads
from onnxplain.engine.model.onnx.lineage import Lineage
from onnxplain.engine.model.onnx.runtime import Feed
from onnxplain.engine.trees.ensemble import Trees, matching_range, reach_leaves

# onnxruntime sums in float32; this allows for that, relative to the size of what is summed.
TOLERANCE = 2e-5
_BOUNDARY_ROWS = 600


@dataclass(frozen=True)
class PreprocessingBoundary:
    """The last tensors in which every column follows one feature. Side by side, they are the preprocessed columns."""

    ports: list[Port]
    feature_of_column: Ints

    def start(self, tensor: str) -> int:
        names = [port.name for port in self.ports]
        return sum(port.width for port in self.ports[: names.index(tensor)])

    def feed(self, columns: Columns) -> Feed:
        feed = {}
        start = 0
        for port in self.ports:
            block = np.ascontiguousarray(columns[:, start : start + port.width], port.dtype)
            feed[port.name] = block.reshape(len(columns), *port.shape)
            start += port.width
        return feed


def find_boundary(graph: Graph, lineage: Lineage, tensor: str) -> PreprocessingBoundary | None:
    separable = {name for name in lineage.tags if lineage.is_separable(name)} - {tensor}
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


def measure_additive(predict_preprocessed: PredictColumns, columns: Columns) -> Additive | None:
    """Read each weight from a row that is zero but for one huge value, beside which the offset's rounding is lost."""
    huge = np.exp2(24 + np.ceil(np.log2(np.abs(columns.astype(np.float64)).max(axis=0).clip(min=1))))
    offset = predict_preprocessed(np.zeros((1, columns.shape[1])))[0]
    blocks = np.array_split(np.arange(len(huge)), len(huge) // 512 + 1)
    raised = [predict_preprocessed(huge * (block[:, None] == np.arange(len(huge)))) for block in blocks]
    additive = Additive((np.concatenate(raised) - offset) / huge, float(offset))
    return additive if agrees(additive, columns, predict_preprocessed(columns)) else None


def measure_ensemble(trees: Trees, predict_preprocessed: PredictColumns, columns: Columns) -> Ensemble | None:
    """Find which of the leaves' targets the output follows, with what factor and offset."""
    columns = np.concatenate([columns, _boundary_rows(trees, columns)])
    outputs = predict_preprocessed(columns)
    leaves = reach_leaves(trees, trees.roots, columns.astype(np.float64))
    targets = list(trees.value.T[::-1])
    if len(targets) == 2:
        targets.append(targets[0] - targets[1])
    for value in targets:
        sums = value[leaves].sum(axis=1)
        spread = sums - sums.mean()
        if spread.any() or not trees._replace(value=value).leaf_ranges().any():
            fitted = spread @ outputs / (spread @ spread) if spread.any() else 1.0
            for factor in (np.sign(fitted), fitted):
                offset = float(np.mean(outputs - factor * sums))
                ensemble = _without_constant_trees(trees._replace(value=factor * value), offset)
                if agrees(ensemble, columns, outputs, offset + factor * sums):
                    return ensemble
    return None


def agrees(body: Body, columns: Columns, outputs: Floats, own: Floats | None = None) -> bool:
    own = body.predict(columns) if own is None else own
    # A quarter of the tolerance, since `size` is an upper bound.
    return bool((np.abs(own - outputs) <= TOLERANCE / 4 * body.size(columns) + 1e-7).all())


def _without_constant_trees(trees: Trees, offset: float) -> Ensemble:
    """Drop single leaves, and the trees of other classes."""
    constant = trees.leaf_ranges() == 0
    last_nodes = np.append(trees.roots[1:], len(trees.depth)) - 1
    return Ensemble(trees.keep(~constant), offset + float(trees.value[last_nodes[constant]].sum()))


def _boundary_rows(trees: Trees, columns: Columns) -> Columns:
    """Return rows that reach chosen leaves by a hair at every split, and copies of them with values missing."""
    random = np.random.default_rng(0)
    leaves = np.flatnonzero(trees.right < 0)
    extremes = leaves[np.concatenate([trees.value[leaves].argmin(axis=0), trees.value[leaves].argmax(axis=0)])]
    aims = np.concatenate([extremes, random.choice(leaves, _BOUNDARY_ROWS)])
    rows = columns[random.integers(len(columns), size=len(aims))]
    is_set = trees.members_to > trees.members_from
    member = np.append(trees.members, 0)[random.integers(trees.members_from, trees.members_to + ~is_set)]
    _, greatest_match = matching_range(member, trees.truncates)
    bound = np.nan_to_num(np.where(is_set, greatest_match, trees.threshold)).clip(-1e38, 1e38)
    if rows.dtype.kind == "f":
        low = bound.astype(rows.dtype)
        low = np.where(low > bound, np.nextafter(low, -np.inf), low)
        high = np.nextafter(low, np.inf)
    else:
        low = np.floor(bound)
        high = low + 1
    nodes = trees.roots[np.searchsorted(trees.roots, aims, side="right") - 1]
    while len(moving := np.flatnonzero(nodes != aims)):
        at = nodes[moving]
        left = aims[moving] < trees.right[at]
        rows[moving, trees.column[at]] = np.where(left, low[at], high[at])
        nodes[moving] = np.where(left, at + 1, trees.right[at])
    if rows.dtype.kind != "f":
        return rows
    return np.concatenate([rows, np.where(random.random(rows.shape) < 0.2, np.nan, rows)[::2]])
