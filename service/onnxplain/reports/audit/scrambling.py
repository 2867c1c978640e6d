"""Make a model's graph forget what it learnt, and keep its wiring and preprocessing."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

from onnxplain.engine.model.model import Model
from onnxplain.engine.model.onnx.graph import Graph
from onnxplain.engine.model.onnx.lineage import Lineage
from onnxplain.engine.model.onnx.outputs import find_tensors
from onnxplain.engine.model.onnx.tree_operators import TREE_OPERATORS, read_trees
from onnxplain.engine.model.subgraphs import SubgraphRunner
from onnxplain.onnx_files import walk

Parameter = onnx.TensorProto | onnx.AttributeProto

_LEAVES = {"class_weights", "target_weights", "leaf_weights"}
_PRODUCTS = {"MatMul", "MatMulInteger", "QLinearMatMul", "Gemm", "Conv", "Einsum"}
# A graph with no leaves and no matrices, such as a scorecard written out as a formula, keeps its weights in these.
_ARITHMETIC = {"Mul", "Div", "Add", "Sub", "Sum", "Where", "Gather", "ArrayFeatureExtractor"}
_LOOKUPS = {"values_floats", "values_tensor", "scale"}
_WEIGHT_TYPES = {getattr(onnx.TensorProto, name) for name in ("FLOAT", "DOUBLE", "FLOAT16", "INT8", "UINT8")}


def has_parameters(model: Model) -> bool:
    return bool(_parameters(model.engine.graph, model))


def randomised_engine(model: Model, random: np.random.Generator) -> SubgraphRunner:
    """Shuffle each array of leaves or weights, and give its entries random signs."""
    proto = onnx.ModelProto()
    proto.CopyFrom(model.engine.graph.proto)
    graph = Graph(proto)
    for parameter, are_leaves in _parameters(graph, model):
        if isinstance(parameter, onnx.TensorProto):
            values = _scramble(numpy_helper.to_array(parameter), are_leaves, random)
            parameter.CopyFrom(numpy_helper.from_array(values, parameter.name))
        else:
            parameter.floats[:] = _scramble(np.array(parameter.floats), are_leaves, random).tolist()
    tensors = find_tensors(graph, model.spec.output)
    batch = model.engine.batch
    lineage = Lineage(graph, model.features.ports, tensors.wanted, batch)
    return SubgraphRunner(graph, lineage, model.features, read_trees(graph), batch)


def _scramble(values: NDArray[Any], are_leaves: bool, random: np.random.Generator) -> NDArray[Any]:
    shuffled = random.permutation(values.ravel())
    # A forest's leaves are probabilities, and must stay so.
    if values.dtype.kind == "f" and not (are_leaves and (values >= 0).all()):
        shuffled *= random.choice([-1, 1], values.size)
    return shuffled.reshape(values.shape)


def _parameters(graph: Graph, model: Model) -> list[tuple[Parameter, bool]]:
    """Return each array of learnt numbers, and whether it holds leaves."""
    nodes = [part for part in walk(graph.proto.graph) if isinstance(part, onnx.NodeProto)]

    def constants(node: onnx.NodeProto) -> Iterator[onnx.TensorProto]:
        """Weights may pass through a cast or a transposition on their way to an operator."""
        fixed = [name for name in node.input if name not in model.engine.lineage.tags]
        makers = graph.ancestors(fixed, stop=model.engine.lineage.tags)
        names = [*fixed, *(name for maker in makers for name in maker.input)]
        yield from (graph.initializers[name] for name in names if name in graph.initializers)
        yield from (maker.attribute[0].t for maker in makers if maker.op_type == "Constant")

    def find(operators: set[str], attributes: set[str]) -> list[tuple[Parameter, bool]]:
        found: list[tuple[Parameter, bool]] = []
        for node in nodes:
            named = [item for item in node.attribute if item.name.removesuffix("_as_tensor") in attributes]
            arrays: list[Parameter] = [item.t if item.HasField("t") else item for item in named]
            if node.op_type in operators:
                arrays += constants(node)
            weights = [
                item for item in arrays if isinstance(item, onnx.AttributeProto) or item.data_type in _WEIGHT_TYPES
            ]
            found += [(item, node.op_type in TREE_OPERATORS) for item in weights]
        return found

    return find(_PRODUCTS, _LEAVES | {"coefficients"}) or find(_ARITHMETIC, _LOOKUPS)
