"""Close a graph into an ONNX model: its inputs, its outputs, and only the nodes that they need."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from onnxplain.convert.converter import NotConvertible
from onnxplain.convert.graph import ML, OPSETS, Graph

INPUT = "X"
OUTPUT = "output"
_LABEL = "label"
_IR_VERSION = 10


class Runner:
    """Some tensors of a graph, as a function of rows that have every column of the training frame."""

    def __init__(self, graph: Graph, tensors: Sequence[str]) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4  # Its logs quote input values.
        # A session is used for a few calls, which would not repay the optimiser's time.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        model = _model(graph, [_table(INPUT, None)], [helper.make_empty_tensor_value_info(name) for name in tensors])
        try:
            self._session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise NotConvertible(f"onnxruntime cannot load the converted model: {str(error)[:500]}") from error

    def __call__(self, rows: NDArray[np.float64]) -> list[NDArray[Any]]:
        return list(self._session.run(None, {INPUT: rows}))


def columns_read(graph: Graph, output: str, count: int) -> list[int]:
    """Return the columns of the input that the output depends on."""
    constants = {constant.name: constant for constant in graph.constants}
    readers = [node for node in _needed(graph, [output]) if INPUT in node.input]
    if any(node.op_type != "Gather" for node in readers):
        return list(range(count))
    return sorted({int(at) for node in readers for at in numpy_helper.to_array(constants[node.input[1]]).ravel()})


def finish(
    graph: Graph, output: str, width: int, labels: Sequence[int | str] | None, read: Sequence[int], count: int
) -> onnx.ModelProto:
    """The columns that are `read` are one wide input. Each other one is an input of its own, which nothing reads."""
    graph.nodes.append(helper.make_node("Identity", [output], [OUTPUT]))
    outputs = [_table(OUTPUT, width)]
    if labels is not None:
        table = np.array(labels, object if isinstance(labels[0], str) else np.int64)
        winner = graph.add("ArgMax", OUTPUT, axis=1, keepdims=0)
        label = graph.add("Reshape", graph.add("ArrayFeatureExtractor", table, winner, domain=ML), [-1])
        graph.nodes.append(helper.make_node("Identity", [label], [_LABEL]))
        outputs.append(helper.make_tensor_value_info(_LABEL, helper.np_dtype_to_tensor_dtype(table.dtype), ["rows"]))
    unread = [_table(unread_input(at), 1) for at in range(count) if at not in read]
    model = _model(graph, [_table(INPUT, len(read)), *unread], outputs)
    if unread:
        picks = {node.input[1] for node in model.graph.node if INPUT in node.input}
        for constant in model.graph.initializer:
            if constant.name in picks:
                places = np.asarray(np.searchsorted(read, numpy_helper.to_array(constant)), np.int64)
                constant.CopyFrom(numpy_helper.from_array(places, constant.name))
    return model


def unread_input(column: int) -> str:
    return f"unread_{column}"


def _table(name: str, width: int | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.DOUBLE, ["rows", width])


def _needed(graph: Graph, tensors: Sequence[str]) -> list[onnx.NodeProto]:
    wanted = set(tensors)
    nodes = []
    for node in reversed(graph.nodes):
        if wanted.intersection(node.output):
            wanted.update(node.input)
            nodes.append(node)
    return nodes[::-1]


def _model(graph: Graph, inputs: list[onnx.ValueInfoProto], outputs: list[onnx.ValueInfoProto]) -> onnx.ModelProto:
    nodes = _needed(graph, [output.name for output in outputs])
    names = {name for node in nodes for name in node.input}
    constants = [constant for constant in graph.constants if constant.name in names]
    return helper.make_model(
        helper.make_graph(nodes, "converted", inputs, outputs, constants),
        opset_imports=[helper.make_opsetid(*opset) for opset in OPSETS.items()],
        ir_version=_IR_VERSION,
        producer_name="onnxplain",
    )
