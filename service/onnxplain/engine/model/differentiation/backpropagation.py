"""A network's gradient by reverse-mode differentiation, written as an ONNX graph and run by onnxruntime."""

from collections import defaultdict
from functools import reduce
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from onnxplain.engine.arrays import Columns
from onnxplain.engine.model.differentiation.derivatives import RULES, Applied
from onnxplain.engine.model.differentiation.flattening import blocks_read, straight_layers
from onnxplain.engine.model.differentiation.tensors import Tensor, Writer
from onnxplain.engine.model.form.algebra import Unreadable
from onnxplain.engine.model.form.bodies import Network
from onnxplain.engine.model.form.circuit import AffineMap
from onnxplain.engine.model.onnx.runtime import Session

# value: (rows, 1). gradient: (rows, features). ties: (rows, 1), positive on a kink.
# bends: (rows, any), the arguments near whose zeros the gradient changes, but for those of the straight layers.
type Quantity = Literal["value", "gradient", "ties", "bends"]

MAX_WEIGHTS = 1 << 24
_CHUNK_CELLS = 1 << 16  # of the widest layer, so that the layers stay in the processor's cache
# Exp and Log round differently in the elements left over after the last whole vector, so none may be left over.
_ROW_MULTIPLE = 16


class Backpropagation:
    def __init__(self, network: Network, slopes: csr_array, dtype: np.dtype[Any]) -> None:
        """`slopes` is (columns, features): each column's derivative by its feature."""
        self.dtype = dtype
        self._writer = Writer(slopes.shape[0], dtype)
        self._columns = range(slopes.shape[0])
        self._blocks = {self._columns: self._writer.columns}
        self._sessions: dict[tuple[Quantity, ...], Session] = {}

        applied = self._forward(network)
        straight = {layer.variables for layer in straight_layers(network, len(self._columns))}
        later = [one for variables, one in applied.items() if variables not in straight]
        bends = [tensor for one in later for tensor in (*one.kinks, *one.bends)] or [self._zeros(1)]
        self.is_smooth_between_kinks = not any(one.kinks for one in later)
        value = self._affine(network.output)
        gradient = self._backward(network, applied, slopes)
        if any(layer.name == "Log" for layer in network.layers):  # 1/x is a number even where log x is none.
            gradient += value * 0
        self._tensors: dict[Quantity, Tensor] = {
            "value": value,
            "gradient": gradient,
            "ties": self._ties(network, applied),
            "bends": self._writer.apply("Concat", *bends, axis=1, width=sum(tensor.width for tensor in bends)),
        }
        widest = max(map(len, self._blocks))
        self._chunk_rows = _ROW_MULTIPLE * max(4, _CHUNK_CELLS // widest // _ROW_MULTIPLE)

    def run(
        self, columns: Columns, *wanted: Quantity, dtype: type[np.floating[Any]] | None = None
    ) -> list[NDArray[Any]]:
        """Return each wanted quantity, by default in the graph's precision. No row's depends on the other rows."""
        if wanted not in self._sessions:
            self._sessions[wanted] = Session(self._writer.model([self._tensors[name] for name in wanted]))
        results = [np.empty((len(columns), self._tensors[name].width), dtype or self.dtype) for name in wanted]
        for start in range(0, len(columns), self._chunk_rows):
            chunk = np.ascontiguousarray(columns[start : start + self._chunk_rows], self.dtype)
            count = len(chunk)
            if count % _ROW_MULTIPLE:
                chunk = chunk.take(np.arange(count + -count % _ROW_MULTIPLE), axis=0, mode="clip")
            outputs = self._sessions[wanted].run({self._writer.port.name: chunk})
            for result, output in zip(results, outputs, strict=True):
                result[start : start + count] = output[:count]  # A constant has one row, which is repeated.
        return results

    def _forward(self, network: Network) -> dict[range, Applied]:
        applied = {}
        for layer in network.layers:
            applied[layer.variables] = RULES[layer.name](*map(self._affine, layer.arguments))
            self._blocks[layer.variables] = applied[layer.variables].value
        return applied

    def _backward(self, network: Network, applied: dict[range, Applied], slopes: csr_array) -> Tensor:
        """A block's adjoint is the output's derivative by its variables. The columns' is taken on to the features."""
        adjoints = defaultdict[range, list[Tensor]](list)

        def pass_back(affine: AffineMap, adjoint: Tensor) -> None:
            for block, weights in blocks_read(affine, list(self._blocks)):
                adjoints[block].append(_product(adjoint, weights @ slopes if block == self._columns else weights))

        pass_back(network.output, self._writer.tensor([[1]]))
        for layer in reversed(network.layers):
            by_argument = applied[layer.variables].backward(reduce(Tensor.__add__, adjoints[layer.variables]))
            for argument, adjoint in zip(layer.arguments, by_argument, strict=False):
                pass_back(argument, adjoint)
        return reduce(Tensor.__add__, adjoints[self._columns] or [self._zeros(slopes.shape[1])])

    def _ties(self, network: Network, applied: dict[range, Applied]) -> Tensor:
        """Count the layers in which a row is on a kink. A pruned unit, which reads nothing, has none."""
        total = self._zeros(1)
        for layer in network.layers:
            varies = sum(one.weights.count_nonzero(axis=1) for one in layer.arguments) > np.zeros(1)
            for kink in applied[layer.variables].kinks:
                distances = kink.apply("Abs") if varies.all() else kink.apply("Abs") + ~varies[None]
                total += 1 - distances.least().apply("Sign")
        return total

    def _affine(self, affine: AffineMap) -> Tensor:
        total = self._writer.tensor(affine.offsets[None])
        for block, weights in blocks_read(affine, list(self._blocks)):
            total = _product(self._blocks[block], weights.T, total)
        return total

    def _zeros(self, width: int) -> Tensor:
        return self._writer.tensor(np.zeros((1, width)))


def _product(tensor: Tensor, matrix: csr_array, offsets: Tensor | None = None) -> Tensor:
    inputs, outputs = matrix.shape
    if inputs == outputs and matrix.count_nonzero() == np.count_nonzero(matrix.diagonal()):
        scaled = tensor if (matrix.diagonal() == 1).all() else tensor * matrix.diagonal()[None]
        return scaled if offsets is None else scaled + offsets
    if inputs * outputs > MAX_WEIGHTS:
        raise Unreadable(f"A layer of more than {MAX_WEIGHTS:,} weights")
    return tensor.times(matrix.toarray()) if offsets is None else tensor.times(matrix.toarray(), offsets)
