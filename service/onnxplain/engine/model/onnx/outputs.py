"""The graph's output: which tensor it is, what kind of number it holds, and how to read each scale from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import onnx
from onnx import helper
from scipy.special import expit

from onnxplain.contract.base import Label, Scale
from onnxplain.contract.spec import OutputKind, OutputSpec
from onnxplain.engine.arrays import Floats
from onnxplain.engine.model.form.algebra import Algebra
from onnxplain.engine.model.form.link import Affine, logit
from onnxplain.engine.model.onnx.graph import Graph, attributes, reads
from onnxplain.errors import InvalidSpec, listing, suggestion

Activation = Literal["sigmoid", "softmax"]

# Our own names for the tensors that scales are read from.
OUTPUT = "onnxplain/output"
_RAW = "onnxplain/raw"

CLASSIFIERS = {"LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier"}
_REAL_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT16)
# What exporters put between the link and the output, to lay out and normalise the classes' columns.
_AFTER_LINK = {"Abs", "Add", "ArrayFeatureExtractor", "Cast", "Concat", "Div", "Flatten", "Gather", "Identity", "Mul"}
_AFTER_LINK |= {"Normalizer", "ReduceSum", "Reshape", "Slice", "Squeeze", "Sub", "Unsqueeze"}


@dataclass(frozen=True)
class Tensors:
    """Where the output is, as far as the graph's wiring shows."""

    name: str  # as the graph declares it
    output: str  # its numbers, before any ZipMap
    raw: str | None  # what went into the final sigmoid or softmax
    labels: list[Label] | None
    from_classifier: bool

    @property
    def wanted(self) -> list[str]:
        """The tensors that a scale may be read from."""
        return [name for name in (self.output, self.raw) if name]


@dataclass(frozen=True)
class OutputReader:
    """How to get one scale of one class from a tensor's columns: `read` takes numbers, and `express` expressions."""

    tensor: str
    read: Callable[[Floats], Floats]
    express: Callable[[Algebra, Sequence[Affine]], Affine]
    is_coarse: bool = False  # It is the logit of a probability in float32, and so is only as precise as that.


@dataclass(frozen=True)
class Head:
    tensors: Tensors
    kind: OutputKind
    link: Activation | None
    classes: list[Label] | None
    scales: list[Scale]  # the default first
    is_reversed: bool = False  # the graph files each of two classes' scores under the other

    @property
    def default_class(self) -> Label | None:
        spelling = [str(label).lower() for label in self.classes or []]
        for negative, positive in (("0", "1"), ("false", "true")):
            if self.classes and positive in spelling and set(spelling) <= {negative, positive}:
                return self.classes[spelling.index(positive)]
        return None

    def _column(self, label: Label | None) -> int:
        return self.classes.index(label) if self.classes and label is not None else 0

    def own_output(self, label: Label | None) -> OutputReader:
        """Read the graph's output for a class, as it stands."""
        column = self._column(label)
        return OutputReader(self.tensors.output, lambda table: table[:, column], lambda _, columns: columns[column])

    def reading(self, scale: Scale, label: Label | None) -> OutputReader:
        own = self.own_output(label)
        if self.kind == scale != "logit":
            return own
        if self.link is None or self.classes is None:
            return OutputReader(
                own.tensor,
                lambda table: logit(own.read(table)),
                lambda algebra, columns: algebra.logit(own.express(algebra, columns)),
                is_coarse=True,
            )
        raw = self.tensors.raw if self.kind == "probability" and self.tensors.raw else own.tensor
        if scale == "score":
            return replace(own, tensor=raw)
        odds = _LogOdds(self.link, self._column(label), len(self.classes))
        if scale == "logit":
            return OutputReader(raw, odds.read, odds.express)
        return OutputReader(
            raw,
            lambda table: expit(odds.read(table)),
            lambda algebra, columns: algebra.apply("Sigmoid", odds.express(algebra, columns)),
        )


class _LogOdds(NamedTuple):
    """One class's log-odds, from what goes into the last sigmoid or softmax."""

    link: Activation
    column: int
    classes: int

    def read(self, raw: Floats) -> Floats:
        if self.link == "softmax":
            return np.asarray(raw[:, self.column] - np.logaddexp.reduce(np.delete(raw, self.column, axis=1), axis=1))
        column, sign = self._of_sigmoid()
        return sign * raw[:, column]

    def express(self, algebra: Algebra, raw: Sequence[Affine]) -> Affine:
        if self.link == "softmax":
            return algebra.log_odds(raw, self.column)
        column, sign = self._of_sigmoid()
        return algebra.combine([(sign, raw[column])])

    def _of_sigmoid(self) -> tuple[int, int]:
        """Of two classes, the last column is the second's logit, whatever the exporter put in the first."""
        if self.classes > 2:
            return self.column, 1
        return -1, 1 if self.column == self.classes - 1 else -1


def find_tensors(graph: Graph, spec: OutputSpec) -> Tensors:
    """Locate the output, and add the nodes that expose it and its raw scores under names of our own."""
    name = output = _choose_output(graph, spec.name)
    ancestors = graph.ancestors([name])
    while (last := graph.producer(output)) is not None and last.op_type in ("ZipMap", "Identity") and last.input:
        output = last.input[0]
    raw = _raw_scores(graph, output)
    for tensor, exposed in ((output, OUTPUT), (raw, _RAW)):
        if tensor is not None:
            graph.add(helper.make_node("Identity", [tensor], [exposed]))
    labelled = [node for node in ancestors if node.op_type in CLASSIFIERS or node.op_type == "ZipMap"]
    return Tensors(name, OUTPUT, raw and _RAW, _labels(graph, labelled), bool(labelled))


def read_head(tensors: Tensors, spec: OutputSpec, output: Floats, raw: Floats | None, rounding: float) -> Head:
    """Settle the output's kind and link from the tensors' values on sample rows. `rounding` is the lineage's."""
    count = output.shape[1]
    tolerance = max(1e-5, 4 * rounding)
    link = None if raw is None else _matching_link(raw, output, tolerance)
    in_unit_range = bool(((output >= -tolerance) & (output <= 1 + tolerance)).all())
    sums_to_one = count == 1 or np.allclose(output.sum(axis=1), 1, atol=max(1e-3, tolerance))
    shows_probability = link is not None or (tensors.from_classifier and in_unit_range and sums_to_one)
    kind = spec.kind or ("probability" if shows_probability else "score")
    if kind == "probability" and not in_unit_range:
        raise InvalidSpec("output.kind is 'probability', but the output leaves 0 to 1. Is it a 'logit' or a 'score'?")
    if kind == "logit" and shows_probability:
        raise InvalidSpec("output.kind is 'logit', but the graph's output is already a probability. Leave kind out.")
    classes: list[Label] | None = list(range(count))
    if count == 1:
        classes = None if kind == "score" else [1]
    elif tensors.labels and len(tensors.labels) == count:
        classes = tensors.labels
    if kind == "score":
        return Head(tensors, kind, None, classes, ["score"])
    if kind == "logit":
        link = "sigmoid" if count == 1 else "softmax"
    scales: list[Scale] = ["logit", "probability"]
    if link == "softmax" and count > 2:
        scales = ["score", "probability", "logit"]
    elif link is None:
        scales = ["probability", "logit"] if ((output > 0) & (output < 1)).all() else ["probability"]
    return Head(tensors, kind, link, classes, scales)


def _choose_output(graph: Graph, name: str | None) -> str:
    outputs = {value.name: value.type for value in graph.proto.graph.output}
    if name is not None:
        if name not in outputs:
            raise InvalidSpec(f"The graph's outputs are {listing(outputs)}, not {name!r}.{suggestion(name, outputs)}")
        return name
    real = [
        n for n, kind in outputs.items() if kind.HasField("sequence_type") or kind.tensor_type.elem_type in _REAL_TYPES
    ]
    if len(real) > 1:  # ML.NET hands every input back as an output too
        real = [name for name in real if any(node.op_type != "Identity" for node in graph.ancestors([name]))]
    if len(real) != 1:
        raise InvalidSpec(f"Set output.name in the spec to the score or probability among {listing(outputs)}.")
    return str(real[0])


def _raw_scores(graph: Graph, output: str) -> str | None:
    """Return the input of the last sigmoid or softmax, if the output depends on the features through it alone."""
    links = [node for node in graph.ancestors([output]) if _is_link(node)]
    if not links:
        return None
    link = links[-1]
    inputs = {value.name for value in graph.inputs}
    after = graph.ancestors([output], stop=link.output)
    if any(node.op_type not in _AFTER_LINK | {"Constant"} or inputs.intersection(reads(node)) for node in after):
        return None
    if link.op_type in ("Sigmoid", "Softmax"):
        return str(link.input[0])
    # logit(p) is imprecise, and infinite once p rounds to 0: so run the operator again without its transform.
    twin = without_transform(link)
    graph.add(twin)
    return str(twin.output[-1])


def without_transform(node: onnx.NodeProto) -> onnx.NodeProto:
    """Return a twin of a classifier or a regressor that gives its scores as they are before its sigmoid or softmax."""
    twin = helper.make_node(node.op_type, node.input, [f"{name}/raw" for name in node.output], domain=node.domain)
    twin.attribute.extend(attribute for attribute in node.attribute if attribute.name != "post_transform")
    return twin


def _is_link(node: onnx.NodeProto) -> bool:
    transform = attributes(node, "post_transform").get("post_transform")
    return bool(node.input) and (node.op_type in ("Sigmoid", "Softmax") or transform in ("LOGISTIC", "SOFTMAX", 1, 2))


def _labels(graph: Graph, labelled: list[onnx.NodeProto]) -> list[Label] | None:
    if labelled:
        given = attributes(labelled[-1], "classlabels_strings", "classlabels_int64s", "classlabels_ints")
        return next((list(labels) for labels in given.values() if len(labels)), None)
    for node in graph.nodes:  # scikit-learn's networks look the label up by the winning column
        if node.op_type == "ArrayFeatureExtractor" and node.input and node.input[0] in graph.initializers:
            picker = graph.producer(node.input[-1])
            if picker is not None and picker.op_type == "ArgMax":
                return list(graph.constant(node.input[0]).ravel().tolist())
    return None


def _matching_link(raw: Floats, output: Floats, tolerance: float) -> Activation | None:
    count = output.shape[1]
    links: list[Activation] = ["sigmoid"] if raw.shape[1] == count or max(count, raw.shape[1]) <= 2 else []
    if raw.shape[1] == count > 1:
        links.append("softmax")
    for link in links:
        implied = np.column_stack([expit(_LogOdds(link, column, count).read(raw)) for column in range(count)])
        if np.allclose(implied, output, rtol=0, atol=tolerance):
            return link
    return None
