"""Write an ONNX graph as arithmetic on tensors, each of shape (rows, width), or (1, width) if it is constant."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from onnxplain.engine.model.onnx.graph import Graph, Port

type Operand = Tensor | ArrayLike


class Writer:
    """A graph with one input, `columns`. An operation that is asked for twice is written once."""

    def __init__(self, width: int, dtype: np.dtype[Any]) -> None:
        self.port = Port("columns", dtype, (width,))
        self.columns = Tensor(self, self.port.name, width)
        self._model = onnx.ModelProto(ir_version=10, opset_import=[helper.make_opsetid("", 20)])
        self._written: dict[tuple[str, ...], Tensor] = {}

    def tensor(self, operand: Operand) -> Tensor:
        if isinstance(operand, Tensor):
            return operand
        with np.errstate(over="ignore"):
            values = np.asarray(operand, self.port.dtype)
        name = f"constant{len(self._model.graph.initializer)}"
        self._model.graph.initializer.append(numpy_helper.from_array(values, name))
        return Tensor(self, name, values.shape[-1] if values.ndim else 1)

    def apply(self, operator: str, *operands: Operand, width: int = 0, **attributes: Any) -> Tensor:
        inputs = [self.tensor(operand) for operand in operands]
        names = [tensor.name for tensor in inputs]
        key = (operator, *names, repr(attributes))
        if key not in self._written:
            output = f"tensor{len(self._written)}"
            self._model.graph.node.append(helper.make_node(operator, names, [output], **attributes))
            self._written[key] = Tensor(self, output, width or max(tensor.width for tensor in inputs))
        return self._written[key]

    def model(self, outputs: list[Tensor]) -> onnx.ModelProto:
        """Return a model of just what these tensors need."""
        names = [self.apply("Identity", tensor, doc_string=str(place)).name for place, tensor in enumerate(outputs)]
        return Graph(self._model).part([self.port], names)


@dataclass(frozen=True)
class Tensor:
    writer: Writer
    name: str
    width: int

    def apply(self, operator: str, *others: Operand) -> Tensor:
        return self.writer.apply(operator, self, *others)

    def times(self, matrix: np.ndarray[Any, Any], *offsets: Operand) -> Tensor:
        """Return the matrix product, plus any offsets."""
        return self.writer.apply("Gemm", self, matrix, *offsets, width=matrix.shape[1])

    def mean(self) -> Tensor:
        """A matrix product adds each row in the same order wherever the row lies, which ReduceMean does not promise."""
        return self.times(np.full((self.width, 1), 1 / self.width))

    def least(self) -> Tensor:
        axes = self.writer.apply("Constant", width=1, value_ints=[1])
        return self.writer.apply("ReduceMin", self, axes, width=1)

    def __add__(self, other: Operand) -> Tensor:
        return self.apply("Add", other)

    def __sub__(self, other: Operand) -> Tensor:
        return self.apply("Sub", other)

    def __rsub__(self, other: Operand) -> Tensor:
        return self.writer.apply("Sub", other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return self.apply("Mul", other)

    def __truediv__(self, other: Operand) -> Tensor:
        return self.apply("Div", other)

    def __neg__(self) -> Tensor:
        return self.apply("Neg")
