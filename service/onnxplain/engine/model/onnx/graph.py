"""An ONNX graph that can be walked, added to and cut into parts."""

import math
from collections.abc import Collection, Iterable, Mapping
from copy import copy
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from onnxplain.errors import InvalidModel
from onnxplain.onnx_files import walk


@dataclass(frozen=True)
class Port:
    """A tensor with one row for each record. `shape` is that of one row."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    def filled(self, rows: int, number: int) -> NDArray[Any]:
        """Return rows that hold one number throughout, or empty text."""
        return np.full((rows, *self.shape), "" if self.dtype.kind == "O" else number, self.dtype)


def attributes(node: onnx.NodeProto, *names: str) -> dict[str, Any]:
    """Read a node's attributes (all, or those named), with tensors as arrays and text decoded."""

    def plain(value: Any) -> Any:
        if isinstance(value, onnx.TensorProto):
            return numpy_helper.to_array(value)
        if isinstance(value, list) and value and isinstance(value[0], bytes):
            return [item.decode(errors="replace") for item in value]
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    wanted = (item for item in node.attribute if not names or item.name in names)
    return {item.name: plain(helper.get_attribute_value(item)) for item in wanted}


def reads(node: onnx.NodeProto) -> list[str]:
    """Return the tensors that a node reads, with those that its subgraphs take from outside."""
    names = list(node.input)
    for attribute in node.attribute:
        if attribute.HasField("g"):
            for part in walk(attribute.g):
                if isinstance(part, onnx.NodeProto):
                    names += part.input
                elif isinstance(part, onnx.GraphProto):
                    names += [output.name for output in part.output]
    return [name for name in names if name]


class Graph:
    def __init__(self, proto: onnx.ModelProto) -> None:
        self.proto = proto
        self.nodes = list(proto.graph.node)
        self.initializers = {tensor.name: tensor for tensor in proto.graph.initializer}
        self.inputs = [value for value in proto.graph.input if value.name not in self.initializers]
        self._made_by = {name: index for index, node in enumerate(self.nodes) for name in node.output if name}

    def producer(self, tensor: str) -> onnx.NodeProto | None:
        return self.nodes[self._made_by[tensor]] if tensor in self._made_by else None

    def source(self, tensor: str) -> onnx.NodeProto | None:
        """Return the node that computes a tensor, past those that only hand it on."""
        for node in reversed(self.ancestors([tensor])):
            if tensor in node.output:
                if node.op_type not in ("Cast", "Identity") or not node.input:
                    return node
                tensor = node.input[0]
        return None

    def add(self, node: onnx.NodeProto) -> None:
        self._made_by.update(dict.fromkeys(node.output, len(self.nodes)))
        self.nodes.append(node)

    def with_nodes(self, nodes: Iterable[onnx.NodeProto]) -> Graph:
        """Return a copy that has these nodes too."""
        graph = copy(self)
        graph.nodes = list(self.nodes)
        graph._made_by = dict(self._made_by)
        for node in nodes:
            graph.add(node)
        return graph

    def origin(self, tensor: str) -> str:
        """Return the tensor that this one is another name for."""
        while (node := self.producer(tensor)) is not None and node.op_type == "Identity":
            tensor = node.input[0]
        return tensor

    def constant(self, name: str) -> NDArray[Any]:
        return numpy_helper.to_array(self.initializers[name])

    def ancestors(self, tensors: Iterable[str], stop: Collection[str] = ()) -> list[onnx.NodeProto]:
        """Return the nodes that compute `tensors` from those in `stop`, each after the ones that it reads."""

        def makers(names: Iterable[str]) -> list[int]:
            return [self._made_by[name] for name in names if name in self._made_by and name not in stop]

        needs: dict[int, list[int]] = {}
        waiting = makers(tensors)
        while waiting:
            index = waiting.pop()
            if index not in needs:
                needs[index] = makers(reads(self.nodes[index]))
                waiting += needs[index]
        try:
            return [self.nodes[index] for index in TopologicalSorter(needs).static_order()]
        except CycleError:
            raise InvalidModel("The graph has a cycle. Export the model again.") from None

    def part(self, inputs: Iterable[Port], outputs: Collection[str], *, batch: int | None = None) -> onnx.ModelProto:
        """Return a model that computes `outputs` from `inputs`, for `batch` rows at a time or for any number."""
        shapes = {port.name: (port.dtype, [batch, *port.shape]) for port in inputs}
        return self.assemble(self.ancestors(outputs, stop=shapes), shapes, outputs)

    def assemble(
        self,
        nodes: Collection[onnx.NodeProto],
        inputs: Mapping[str, tuple[np.dtype[Any], Any]],
        outputs: Iterable[str],
    ) -> onnx.ModelProto:
        """Wrap nodes as a model. Declared shapes are left behind: exporters often pin them to one row."""
        # Before IR version 4, every initializer had to be an input too.
        model = onnx.ModelProto(ir_version=max(self.proto.ir_version, 4), opset_import=self.proto.opset_import)
        if not any(opset.domain in ("", "ai.onnx") for opset in model.opset_import):
            model.opset_import.append(helper.make_opsetid("", 13))
        used = {name for node in nodes for name in reads(node)} - inputs.keys()
        model.graph.name = "part"
        model.graph.node.extend(nodes)
        model.graph.initializer.extend(tensor for name, tensor in self.initializers.items() if name in used)
        for name, (dtype, shape) in inputs.items():
            model.graph.input.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape))
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        return model
