"""Read what follows a graph's preprocessing as a circuit.

The graph is cut at every operator that is not linear. What is left is linear by its operators, and its weights are
measured from onnxruntime, not worked out from each operator's conventions: one run on a row for each variable.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from scipy.sparse import block_diag, csr_array, eye_array, hstack

from onnxplain.engine.arrays import Floats, Ints
from onnxplain.engine.model.form.algebra import Unreadable
from onnxplain.engine.model.form.circuit import AffineMap, Circuit, Step, TreeSource
from onnxplain.engine.model.form.operators import CALIBRATORS, LAYER_NORMALIZATION, OPERATORS, Operator
from onnxplain.engine.model.onnx.boundary import PreprocessingBoundary
from onnxplain.engine.model.onnx.calibration import read_calibrator
from onnxplain.engine.model.onnx.graph import attributes, reads
from onnxplain.engine.model.onnx.lineage import JOINS, MOVES, Lineage
from onnxplain.engine.model.onnx.outputs import without_transform
from onnxplain.engine.model.onnx.runtime import Session
from onnxplain.engine.model.onnx.tree_operators import TREE_OPERATORS, ignores_its_logistic

_MAX_STEP_VARIABLES = 16_384
_ROWS_AT_ONCE = 512
_LINEAR_MODELS = {"LinearClassifier", "LinearRegressor"}
_LINEAR_IN_ALL = JOINS | {"Add", "Mean", "Sub", "Sum"}
_LINEAR_IN_FIRST = MOVES | {"BatchNormalization", "Div", "Dropout", "Neg", "ReduceMean", "ReduceSum", "Scaler"}
_PRODUCTS = {"Gemm", "MatMul", "Mul"}
_TRANSFORMS = {"LOGISTIC": "Sigmoid", 2: "Sigmoid", "SOFTMAX": "Softmax", 1: "Softmax"}
_PARAMETERS = {"LeakyRelu": {"alpha": 0.01}, "Elu": {"alpha": 1.0}, "Selu": {"alpha": 1.67326319, "gamma": 1.05070102}}
_FLOAT_MAX = float(np.finfo(np.float32).max)


class _Cut(NamedTuple):
    """A curved operator, before its arguments are measured. Each is a tensor's name or a constant."""

    name: str
    operator: Operator | None
    arguments: Sequence[str | float]
    tensor: str
    is_mirrored: bool = False  # Its two outputs are those of minus and plus the argument's last column.


@dataclass
class _Cuts:
    sources: list[onnx.NodeProto] = field(default_factory=list)
    steps: list[_Cut] = field(default_factory=list)
    twins: dict[str, onnx.NodeProto] = field(default_factory=dict)  # of linear models, by their output


def read_circuit(
    lineage: Lineage,
    boundary: PreprocessingBoundary,
    tensor: str,
    read_sources: Callable[[list[onnx.NodeProto]], list[TreeSource]],
) -> Circuit:
    """`read_sources` takes tree operators without their transforms, and the GatherNDs of pair tables."""
    ports = [port.name for port in boundary.ports]
    cuts = _find_cuts(lineage, ports, tensor)
    sources = read_sources(cuts.sources) if cuts.sources else []
    given = [*ports, *(source.tensor for source in sources), *(step.tensor for step in cuts.steps)]
    if sum(width_of(lineage, step.tensor) for step in cuts.steps) > _MAX_STEP_VARIABLES:
        raise Unreadable(f"A network of more than {_MAX_STEP_VARIABLES:,} units")
    arguments = (name for step in cuts.steps for name in step.arguments if isinstance(name, str))
    wanted = list(dict.fromkeys([*(name for name in arguments if _varies(lineage, name)), tensor]))
    maps = _measure(lineage, given, wanted, cuts.twins)
    columns = len(boundary.feature_of_column)
    maps = {name: _in_targets(one, columns, sources) for name, one in maps.items()}
    size = maps[tensor].weights.shape[1]
    start = columns + sum(source.layout.shape[1] for source in sources)
    steps = []
    for cut in cuts.steps:
        variables = range(start, start + width_of(lineage, cut.tensor))
        steps.append(
            Step(cut.name, cut.operator, [_argument(lineage, cut, one, maps, size) for one in cut.arguments], variables)
        )
        start = variables.stop
    hidden = _hidden_tensors(lineage, ports, tensor)
    if any(cut.operator is LAYER_NORMALIZATION and cut.tensor not in hidden for cut in cuts.steps):
        raise Unreadable("LayerNormalization outside a network's hidden layers")
    layers = [step for step, cut in zip(steps, cuts.steps, strict=True) if cut.tensor in hidden]
    return Circuit(columns, sources, steps, layers, maps[tensor])


def _find_cuts(lineage: Lineage, ports: list[str], tensor: str) -> _Cuts:
    """Walk back from the tensor, so that only what it needs must be understood, and list the cuts in order."""
    cuts = _Cuts()
    needed = {tensor}
    for node in reversed(lineage.graph.ancestors([tensor], stop=ports)):
        used = [name for name in node.output if name in needed and name in lineage.tags]
        if not used:
            continue
        if any(getattr(lineage.values.get(name), "dtype", None) == np.float16 for name in [*node.input, *used]):
            raise Unreadable(f"{node.op_type} in float16")
        if node.op_type in TREE_OPERATORS | _LINEAR_MODELS and used == node.output[-1:]:
            _cut_model(cuts, node, ports)
            needed.update(node.input)
        elif _is_pair_table(lineage, node, ports):
            cuts.sources.append(node)
        elif calibrator := read_calibrator(lineage, node):
            cuts.steps.append(_Cut(calibrator.name, calibrator.operator, [calibrator.argument], node.output[0]))
            needed.add(calibrator.argument)
        elif is_linear(lineage, node):
            needed.update(node.input)
        else:
            cuts.steps.append(_curve(lineage, node))
            needed.update(name for name in cuts.steps[-1].arguments if isinstance(name, str))
    cuts.steps.reverse()
    cuts.sources.reverse()
    return cuts


def _cut_model(cuts: _Cuts, node: onnx.NodeProto, ports: list[str]) -> None:
    """Take a classifier or a regressor apart into its scores and their transform."""
    given = attributes(node, "post_transform", "aggregate_function")
    transform = given.get("post_transform", "NONE")
    scores = node
    if transform not in ("NONE", 0) and not ignores_its_logistic(node):
        if transform not in _TRANSFORMS:
            raise Unreadable(f"{node.op_type} with the transform {transform}")
        scores = without_transform(node)
        name = _TRANSFORMS[transform]
        is_mirrored = name == "Sigmoid" and node.op_type.endswith("Classifier")
        cuts.steps.append(_Cut(name, OPERATORS.get(name), scores.output[-1:], node.output[-1], is_mirrored))
    if node.op_type in _LINEAR_MODELS:
        cuts.twins[scores.output[-1]] = scores
    elif given.get("aggregate_function", "SUM") not in ("SUM", "AVERAGE", 0, 1):
        raise Unreadable(f"{node.op_type} that takes its least or greatest leaf")
    elif node.input[0] not in ports:
        raise Unreadable(f"{node.op_type} on a mixture of features")
    else:
        cuts.sources.append(scores)


def _is_pair_table(lineage: Lineage, node: onnx.NodeProto, ports: list[str]) -> bool:
    if node.op_type != "GatherND" or node.input[0] in lineage.tags or node.input[1] not in ports:
        return False
    table, indices = (_example(lineage, name) for name in node.input)
    return bool(table.dtype.kind == "f" and indices.shape[1:] == (2,) and not attributes(node).get("batch_dims"))


def is_linear(lineage: Lineage, node: onnx.NodeProto) -> bool:
    varying = [place for place, name in enumerate(node.input) if name in lineage.tags]
    output = lineage.values[node.output[0]]
    if not isinstance(output, np.ndarray) or output.dtype.kind not in "fiub":
        return False
    if node.op_type == "Cast":
        return bool(output.dtype.kind == "f")
    if node.op_type in MOVES and varying == [0]:
        return True
    if output.dtype.kind != "f" and node.op_type not in {"Add", "Concat", "Mul", "Neg", "Sub"}:
        return False
    if node.op_type in _PRODUCTS:
        return len([place for place in varying if place < 2]) <= 1
    return node.op_type in _LINEAR_IN_ALL or (node.op_type in _LINEAR_IN_FIRST and varying == [0])


def _curve(lineage: Lineage, node: onnx.NodeProto) -> _Cut:
    given = attributes(node)
    output = lineage.values[node.output[0]]
    if not isinstance(output, np.ndarray) or output.shape[:1] != (lineage.rows,) or len(node.output) > 1:
        raise Unreadable(node.op_type)
    name, arguments = _spelling(node, given, output)
    is_by_row = output.ndim == 2 and given.get("axis", 1) in (1, -1) and given.get("norm", "L1") == "L1"
    if name == "LayerNormalization" and is_by_row:
        value, scale, bias = [*arguments, ""][:3]
        return _Cut(name, LAYER_NORMALIZATION, [value, scale, bias or 0.0, given.get("epsilon", 1e-5)], node.output[0])
    if name in OPERATORS or name == "Where" or (name in ("Softmax", "Normalizer") and is_by_row):
        return _Cut(name, OPERATORS.get(name), arguments, node.output[0])
    raise Unreadable(node.op_type)


def _spelling(node: onnx.NodeProto, given: dict[str, Any], output: NDArray[Any]) -> tuple[str, list[str | float]]:
    """Return an operator's name and arguments as `OPERATORS` has them."""
    inputs: list[str | float] = list(node.input)
    match node.op_type:
        case "Clip":
            low, high = [*inputs[1:], "", ""][:2]
            return "Clip", [inputs[0], low or given.get("min", -_FLOAT_MAX), high or given.get("max", _FLOAT_MAX)]
        case "Cast" if output.dtype.kind in "iu":
            return "Trunc", inputs
        case "Cast" if output.dtype.kind == "b":
            return "IsNotZero", inputs
        case "Not":
            return "Equal", [*inputs, 0.0]
        case "Reciprocal":
            return "Div", [1.0, *inputs]
        case "PRelu":
            return "LeakyRelu", inputs
        case "Gelu" if given.get("approximate") == "tanh":
            return "GeluByTanh", inputs
        case "Div" if output.dtype.kind != "f":
            raise Unreadable("Div of whole numbers")
    parameters = _PARAMETERS.get(node.op_type, {})
    return node.op_type, [*inputs, *(given.get(name, default) for name, default in parameters.items())]


def _measure(
    lineage: Lineage, given: list[str], wanted: list[str], twins: dict[str, onnx.NodeProto]
) -> dict[str, AffineMap]:
    """Read each weight from a row that is zero but for one huge value, beside which the offset's rounding is lost."""
    examples = {name: _example(lineage, name) for name in given}
    widths = [example.size // lineage.rows for example in examples.values()]
    scales = np.repeat([_huge(example.dtype) for example in examples.values()], widths)
    run = _linear_part(lineage, examples, wanted, twins)
    offsets = [output[0] for output in run(np.zeros((2, len(scales))))]
    blocks: list[list[csr_array]] = [[] for _ in wanted]
    for chosen in np.array_split(np.arange(len(scales)), len(scales) // _ROWS_AT_ONCE + 1):
        rows = np.zeros((len(chosen) + 1, len(scales)))  # One more, since a lone row is rounded differently.
        rows[np.arange(len(chosen)), chosen] = scales[chosen]
        for parts, raised, offset in zip(blocks, run(rows), offsets, strict=True):
            parts.append(csr_array(((raised[:-1] - offset) / scales[chosen, None]).T))
    return {
        name: AffineMap(hstack(parts, format="csr"), offset)
        for name, parts, offset in zip(wanted, blocks, offsets, strict=True)
    }


def _linear_part(
    lineage: Lineage, examples: dict[str, NDArray[Any]], wanted: list[str], twins: dict[str, onnx.NodeProto]
) -> Callable[[Floats], list[Floats]]:
    """Return a function from (rows, the given tensors' columns) to each wanted tensor's."""
    graph = lineage.graph.with_nodes(twins.values())
    made = [name for name in wanted if name not in examples]
    inputs = {name: (example.dtype, None) for name, example in examples.items()}
    session = (
        Session(graph.assemble(graph.ancestors(made, stop=inputs), inputs, made), optimise=False) if made else None
    )
    ends = np.cumsum([example.size // lineage.rows for example in examples.values()])

    def run(rows: Floats) -> list[Floats]:
        blocks = zip(examples.items(), np.split(rows, ends[:-1], axis=1), strict=True)
        values = {name: _shaped_like(block, example, lineage.rows) for (name, example), block in blocks}
        if session:
            values |= dict(zip(made, session.run(values), strict=True))
        return [values[name].reshape(len(rows), -1).astype(np.float64) for name in wanted]

    return run


def _shaped_like(block: Floats, example: NDArray[Any], rows: int) -> NDArray[Any]:
    """A look-up's output has its rows along the second axis."""
    shape = list(example.shape)
    shape[shape.index(rows)] = len(block)
    return block.astype(example.dtype).reshape(shape)


def _huge(dtype: np.dtype[Any]) -> float:
    if dtype.kind == "f":
        return 2.0**60
    return 2.0**20 if dtype.itemsize >= 4 else 1.0


def _in_targets(measured: AffineMap, columns: int, sources: list[TreeSource]) -> AffineMap:
    """Write a map of the sources' tensors as one of their trees' sums."""
    if not sources:
        return measured
    offsets = np.concatenate([np.zeros(columns), *(source.offsets for source in sources)])
    later = measured.weights.shape[1] - len(offsets)
    layouts = [eye_array(columns), *(csr_array(source.layout) for source in sources), eye_array(later)]
    weights = csr_array(measured.weights @ block_diag(layouts, format="csr"))
    return AffineMap(weights, measured.offsets + measured.weights @ np.pad(offsets, (0, later)))


def _argument(lineage: Lineage, cut: _Cut, given: str | float, maps: dict[str, AffineMap], size: int) -> AffineMap:
    """Return an argument with a row for each of the step's outputs, as ONNX broadcasts it."""
    width = width_of(lineage, cut.tensor)
    shape = (lineage.rows, 1) if cut.name in CALIBRATORS else lineage.values[cut.tensor].shape
    if not isinstance(given, str) or given not in maps:
        constant = lineage.values[given] if isinstance(given, str) else given
        return AffineMap(csr_array((width, size)), np.broadcast_to(constant, shape)[0].astype(np.float64).ravel())
    own = _example(lineage, given).shape
    if own[0] != lineage.rows or (len(own) != len(shape) and cut.name not in CALIBRATORS):
        raise Unreadable(cut.name)
    places: Ints = np.broadcast_to(np.arange(math.prod(own[1:])).reshape(own[1:]), shape[1:]).ravel()
    signs = np.ones(width)
    if cut.is_mirrored and width == 2:
        places = np.array([1, 1])
        signs[0] = -1
    return AffineMap(csr_array(maps[given].weights[places] * signs[:, None]), maps[given].offsets[places] * signs)


def _hidden_tensors(lineage: Lineage, ports: list[str], tensor: str) -> set[str]:
    nodes = lineage.graph.ancestors([tensor], stop=ports)
    products = [name for node in nodes if node.op_type in ("Gemm", "MatMul") for name in node.input]
    hidden = {name for node in lineage.graph.ancestors(products, stop=ports) for name in node.output}
    hidden.update(filter(lineage.is_separable, lineage.tags))
    after_trees: set[str] = set()
    for node in nodes:
        if node.op_type in TREE_OPERATORS or node.op_type == "GatherND" or after_trees.intersection(reads(node)):
            after_trees.update(node.output)
    return hidden - after_trees


def _example(lineage: Lineage, tensor: str) -> NDArray[Any]:
    """Return a tensor's value on the lineage's rows. A twin's has its original's shape."""
    example: NDArray[Any] = lineage.values[tensor if tensor in lineage.values else tensor.removesuffix("/raw")]
    return example


def width_of(lineage: Lineage, tensor: str) -> int:
    return _example(lineage, tensor).size // lineage.rows


def _varies(lineage: Lineage, tensor: str) -> bool:
    return tensor in lineage.tags or tensor not in lineage.values
