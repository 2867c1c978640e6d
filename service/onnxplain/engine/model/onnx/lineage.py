"""Follow each column of each tensor back to the features that it depends on.

Every element gets a tag. A tag is proved from the operators, never guessed from samples, and an operator that is
not listed here counts as mixing all that it reads. So a model may be taken for harder than it is, but never easier.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from onnxplain.engine.arrays import Ints
from onnxplain.engine.model.onnx.graph import Graph, Port, attributes, reads
from onnxplain.engine.model.onnx.runtime import Feed, Session
from onnxplain.engine.model.onnx.tree_operators import TREE_OPERATORS, adds_its_leaves
from onnxplain.errors import ModelFailed

# A tag of 2f is feature f's own value, and 2f + 1 is a function of f alone. The rest are negative:
CONSTANT = -1
MIXED = -2

_RESHAPES = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"}
_SELECTIONS = {"ArrayFeatureExtractor", "Expand", "Gather", "GatherElements", "Slice", "Split", "Tile", "Transpose"}
_SUMS = {"Add", "Sub", "Sum", "Mean"}
_ELEMENTWISE = _SUMS | {
    *("Abs", "And", "Atan", "Binarizer", "Cast", "CategoryMapper", "Ceil", "Celu", "Clip", "Cos", "Div", "Elu"),
    *("Equal", "Erf", "Exp", "Floor", "Gelu", "Greater", "GreaterOrEqual", "HardSigmoid", "Imputer", "IsInf"),
    *("IsNaN", "LabelEncoder", "LeakyRelu", "Less", "LessOrEqual", "Log", "Max", "Min", "Mod", "Mul", "Neg", "Not"),
    *("Or", "Pow", "Reciprocal", "Relu", "Round", "Scaler", "Selu", "Sigmoid", "Sign", "Sin", "Softplus"),
    *("Softsign", "Sqrt", "Tanh", "Where", "Xor"),
}
JOINS = {"Concat", "FeatureVectorizer"}
MOVES = _RESHAPES | _SELECTIONS | JOINS
_STEPS = TREE_OPERATORS | {"Binarizer", "Ceil", "Floor", "LabelEncoder", "OneHotEncoder", "Round", "Sign"}
_HANDLES_MISSING = MOVES | TREE_OPERATORS | {"Imputer", "IsNaN", "LabelEncoder", "Shape", "Where"}


class Lineage:
    """The tags of every tensor that `outputs` need, from one run that shows their shapes."""

    def __init__(self, graph: Graph, ports: Sequence[Port], outputs: Sequence[str], batch: int | None) -> None:
        self.graph = graph
        self.nodes = graph.ancestors(outputs)
        self.rows = batch or 7  # a size that few other axes have
        self._inputs = [port.name for port in ports]
        model = _with_every_output(graph, self.nodes, ports, batch)
        self._session = Session(model, optimise=False)
        self.values: dict[str, Any] = {tensor.name: graph.constant(tensor.name) for tensor in model.graph.initializer}
        self.values |= self._run_on_anything(ports)
        self.tags = _input_tags(ports, self.rows)
        for node in self.nodes:
            self._tag_outputs(node)

    def is_separable(self, tensor: str) -> bool:
        """Does the tensor vary, with each of its columns following one feature at most?"""
        return tensor in self.tags and bool((self.tags[tensor] >= CONSTANT).all())

    @property
    def rounding(self) -> float:
        """The spacing, at 1, of the coarsest numbers that the graph computes with."""
        floats = (self.values[name] for name in self.tags if _is_float(self.values[name]))
        return max((float(np.finfo(value.dtype).eps) for value in floats), default=0.0)

    def features_in(self, tensor: str, *, unchanged: bool = False) -> list[int]:
        """Return the features that have columns of their own in a tensor."""
        tags = np.unique(self.tags.get(tensor, CONSTANT))
        return sorted({int(tag) // 2 for tag in tags if tag >= 0 and not (unchanged and tag % 2)})

    def transforms(self) -> dict[int, list[str]]:
        """Return, for each feature, the operators that work on it alone."""
        found: dict[int, dict[str, None]] = defaultdict(dict)
        for node in self.nodes:
            if node.op_type not in MOVES and node.op_type != "Cast":
                for feature in self.features_in(node.output[0]):
                    found[feature][node.op_type] = None
        return defaultdict(list, {feature: list(operators) for feature, operators in found.items()})

    def features_reaching(self, tensor: str, *, smoothly: bool = False) -> set[int]:
        """Return the features with a path to a tensor; `smoothly`, one through no step such as a tree or a bin."""
        reaching: dict[str, set[int]] = defaultdict(set)

        def arrive(name: str, features: set[int]) -> None:
            if name in self.tags and (not smoothly or _is_float(self.values[name])):
                reaching[name] = features & set(self.features_in(name)) if self.is_separable(name) else features

        for name in self._inputs:
            arrive(name, set(self.features_in(name)))
        for node in self.nodes:
            if smoothly and node.op_type in _STEPS:
                continue
            for name in node.output:
                arrive(name, set().union(*(reaching[source] for source in reads(node))))
        return reaching[tensor]

    def swallows_nan(self, feed: Feed) -> bool:
        """Does a NaN vanish in an operator that was not written for it, as when a comparison picks the last bin?"""
        values = self.run(feed)
        holding = {name for name, value in values.items() if _is_float(value) and np.isnan(value).any()}
        return any(
            node.op_type not in _HANDLES_MISSING
            and holding.intersection(node.input)
            and holding.isdisjoint(node.output)
            for node in self.nodes
        )

    def run(self, feed: Feed) -> dict[str, Any]:
        """Return every tensor's value, for a feed of `rows` rows."""
        return feed | dict(zip(self._session.outputs, self._session.run(feed), strict=True))

    def _run_on_anything(self, ports: Sequence[Port]) -> dict[str, Any]:
        """Run on zeros, which index any table, or failing that on ones, which are valid divisors."""
        try:
            return self.run({port.name: port.filled(self.rows, 0) for port in ports})
        except ModelFailed:
            return self.run({port.name: port.filled(self.rows, 1) for port in ports})

    def _tag_outputs(self, node: onnx.NodeProto) -> None:
        """A tensor that is constant throughout gets no tags."""
        if node.op_type in ("Shape", "Size") or not any(name in self.tags for name in reads(node)):
            return
        for name, tags in zip(node.output, self._follow(node), strict=False):
            if name and (tags != CONSTANT).any():
                self.tags[name] = tags

    def _shape(self, name: str) -> tuple[int, ...]:
        return tuple(getattr(self.values.get(name), "shape", ()))

    def _widths(self, node: onnx.NodeProto) -> list[int]:
        return [math.prod(self._shape(name)[1:]) for name in node.input]

    def _tags(self, name: str) -> Ints:
        return self.tags.get(name, np.broadcast_to(CONSTANT, self._shape(name)))

    def _follow(self, node: onnx.NodeProto) -> list[Ints]:
        operator = node.op_type
        shapes = [self._shape(name) for name in node.output]
        only_first_varies = not any(name in self.tags for name in node.input[1:])
        first = self._tags(node.input[0])
        if operator in _RESHAPES and only_first_varies and first.size == np.prod(shapes[0]):
            return [first.reshape(shapes[0])]
        if operator == "Concat":
            return [np.concatenate([self._tags(name) for name in node.input], axis=attributes(node)["axis"])]
        if operator == "FeatureVectorizer" and attributes(node)["inputdimensions"] == self._widths(node):
            return [np.hstack([self._tags(name).reshape(len(first), -1) for name in node.input])]
        if operator in _SELECTIONS and only_first_varies:
            return self._select(node, first)
        if operator == "OneHotEncoder":
            return [np.broadcast_to(_changed(first)[..., None], shapes[0])]
        if operator in _ELEMENTWISE and first.size and (len(node.input) > 1 or first.shape == shapes[0]):
            return [np.broadcast_to(self._follow_elementwise(node), shapes[0])]
        if operator == "BatchNormalization" and only_first_varies and len(shapes) == 1:
            return [_changed(first)]
        return self._follow_mixing(node, shapes)

    def _follow_mixing(self, node: onnx.NodeProto, shapes: list[tuple[int, ...]]) -> list[Ints]:
        """Tag the outputs of an operator whose every element may depend on all that it reads."""
        read = np.unique(np.concatenate([np.unique(self._tags(name)) for name in reads(node)]))
        total = reduce(_merged, read, np.array(CONSTANT))
        is_sum_of_trees = node.op_type in TREE_OPERATORS and adds_its_leaves(node)  # Never hide one in preprocessing.
        return [np.broadcast_to(MIXED if is_sum_of_trees else _changed(total), shape) for shape in shapes]

    def _select(self, node: onnx.NodeProto, tags: Ints) -> list[Ints]:
        """Move the tags as the operator moves values, by running it on them."""
        feed = {name: self.values[name] for name in node.input[1:] if name} | {node.input[0]: tags.astype(np.int64)}
        inputs = {name: (value.dtype, value.shape) for name, value in feed.items()}
        return Session(self.graph.assemble([node], inputs, node.output), optimise=False).run(feed)

    def _follow_elementwise(self, node: onnx.NodeProto) -> Ints:
        operator = node.op_type
        tags = [self._tags(name) for name in node.input if name]
        total: Ints = reduce(_merged, tags, np.array(CONSTANT))
        stays_real = _is_float(self.values[node.output[0]])
        if operator in ("Cast", "Imputer"):
            return tags[0] if operator == "Cast" and stays_real else np.where(tags[0] >= 0, tags[0], _changed(total))
        if operator == "Where":  # an imputer: a feature's own value, or a constant in its place
            kept = np.where(tags[1] == CONSTANT, tags[2], np.where(tags[2] == CONSTANT, tags[1], total))
            return np.where((total >= 0) & (kept >= 0), kept, _changed(total))
        factors = [self.values[name] for name in node.input if name and name not in self.tags]
        if operator == "Mul" and factors:  # KBinsDiscretizer builds a constant as x · 0 + 1
            return np.where(factors[0] == 0, CONSTANT, total)
        return _changed(total)


def _with_every_output(
    graph: Graph, nodes: list[onnx.NodeProto], ports: Sequence[Port], batch: int | None
) -> onnx.ModelProto:
    """Return a model that gives every tensor of these nodes, and takes any category, since none is known yet."""
    model = graph.part(ports, [name for node in nodes for name in node.output if name], batch=batch)
    for node in model.graph.node:
        for attribute in node.attribute:
            if node.op_type == "OneHotEncoder" and attribute.name == "zeros":
                attribute.i = 1
    return model


def _input_tags(ports: Sequence[Port], rows: int) -> dict[str, Ints]:
    """Tag each input column as its feature's own value."""
    tags: dict[str, Ints] = {}
    first = 0
    for port in ports:
        own = 2 * np.arange(first, first + port.width).reshape(port.shape)
        tags[port.name] = np.broadcast_to(own, (rows, *port.shape))
        first += port.width
    return tags


def _is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def _changed(tags: NDArray[Any]) -> Ints:
    """Tag any function of an element."""
    return np.where(tags >= 0, tags | 1, tags)


def _merged(left: NDArray[Any], right: NDArray[Any]) -> Ints:
    """Tag any function of two elements."""
    left = _changed(left)
    right = _changed(right)
    return np.where(left == CONSTANT, right, np.where((right == CONSTANT) | (left == right), left, MIXED))
