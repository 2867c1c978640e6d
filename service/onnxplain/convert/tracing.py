"""Convert a caller's own function by running it on a row of symbols, which write down the arithmetic done to them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Never

import numpy as np
import pandas as pd

from onnxplain.convert.builder import Builder, Data
from onnxplain.convert.converter import NotConvertible
from onnxplain.convert.graph import Column


def _binary(operator: str, *, is_reflected: bool = False) -> Callable[[Symbol, Any], Any]:
    def method(symbol: Symbol, other: Any) -> Any:
        if not isinstance(other, Symbol) and np.ndim(other):
            return NotImplemented
        return symbol.apply(operator, *((other, symbol) if is_reflected else (symbol, other)))

    return method


def _unary(operator: str) -> Callable[[Symbol], Symbol]:
    return lambda symbol: symbol.apply(operator, symbol)


@dataclass(frozen=True, eq=False)
class Symbol:
    """One column's value. On an array of objects, numpy's `log` and the like call the method of the same name."""

    graph: Builder
    column: Column

    def apply(self, operator: str, *arguments: Any) -> Symbol:
        inputs = [self.graph.numbers([one.column]) if isinstance(one, Symbol) else float(one) for one in arguments]
        # numpy computes in float32 where every array is of that type.
        is_single = all(one.column.dtype == np.float32 for one in arguments if isinstance(one, Symbol))
        dtype = np.dtype(np.float32 if is_single else np.float64)
        inputs = [one if isinstance(one, str) else float(dtype.type(one)) for one in inputs]
        tensor = self.graph.rounded(self.graph.add(operator, *inputs), dtype)
        return Symbol(self.graph, Column(self.column.name, tensor, 0, dtype))

    __add__ = __radd__ = _binary("Add")
    __mul__ = __rmul__ = _binary("Mul")
    __sub__ = _binary("Sub")
    __rsub__ = _binary("Sub", is_reflected=True)
    __truediv__ = _binary("Div")
    __rtruediv__ = _binary("Div", is_reflected=True)
    __pow__ = _binary("Pow")
    __rpow__ = _binary("Pow", is_reflected=True)
    __neg__ = _unary("Neg")
    __abs__ = fabs = _unary("Abs")
    __floor__ = _unary("Floor")
    __ceil__ = _unary("Ceil")
    exp = _unary("Exp")
    log = _unary("Log")
    sqrt = _unary("Sqrt")
    tanh = _unary("Tanh")

    def log1p(self) -> Any:
        return (self + 1).log()

    def log2(self) -> Any:
        return self.log() / np.log(2)

    def log10(self) -> Any:
        return self.log() / np.log(10)

    def expm1(self) -> Any:
        return self.exp() - 1

    def _branch(self, *_: object) -> Never:
        raise TypeError("it compares a value, or branches on one")

    __bool__ = __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _branch


def trace(graph: Builder, function: Callable[[Any], Any], data: Data, name: str) -> list[Column]:
    """`name` is what a refusal calls the function."""
    row = np.array([[Symbol(graph, column) for column in data.columns]], object)
    given = pd.DataFrame(row, columns=data.sample.columns) if isinstance(data.sample, pd.DataFrame) else row
    try:
        results = np.asarray(function(given), object).ravel()
        return [result.column for result in results]
    except Exception as error:  # The function is the caller's, and may raise anything.
        raise NotConvertible(
            f"{name} cannot be converted: {error}. A function may select columns, and use arithmetic, powers, abs, "
            "exp, log and sqrt. Do anything else before the model, and name it in the spec's `derived`."
        ) from error
