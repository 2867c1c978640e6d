"""Convert a caller's own function by running it on a row of symbols, which write down the arithmetic done to them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Never

import numpy as np
import pandas as pd

from onnxplain.convert.builder import Builder, Data
from onnxplain.convert.converter import NotConvertible
from onnxplain.convert.graph import Column
from onnxplain.convert.scikit.encoders import imputed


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

    def filled(self, fill: Any) -> Symbol:
        if pd.isna(fill):
            return self
        is_single = self.column.dtype == np.float32
        return Symbol(self.graph, imputed(self.graph, self.column, pd.NA, np.float32(fill) if is_single else fill))

    def _branch(self, *_: object) -> Never:
        raise TypeError("it compares a value, or branches on one")

    __bool__ = __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _branch


def _elementwise(operator: str) -> Any:
    def apply(left: Any, right: Any) -> Symbol:
        return (left if isinstance(left, Symbol) else right).apply(operator, left, right)

    return np.frompyfunc(apply, 2, 1)


# numpy and pandas clip objects by comparing them. The containers below write down an operator instead.
_SYMBOLIC: dict[np.ufunc, np.ufunc] = {np.maximum: _elementwise("Max"), np.minimum: _elementwise("Min")}


def _clipped(values: Any, lower: Any, upper: Any) -> Any:
    for ufunc, bound in ((np.maximum, lower), (np.minimum, upper)):
        if bound is not None:
            values = ufunc(values, bound)
    return values


class _Array(np.ndarray[Any, Any]):
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if "out" in options:
            options["out"] = tuple(map(np.asarray, options["out"]))
        plain = [np.asarray(one) if isinstance(one, _Array) else one for one in inputs]
        return np.asarray(getattr(_SYMBOLIC.get(ufunc, ufunc), method)(*plain, **options)).view(_Array)

    def clip(self, min: Any = None, max: Any = None, out: None = None) -> Any:  # type: ignore[override]
        return _clipped(self, min, max)


class _Labelled:
    """What a frame and a column of symbols share. Whatever pandas makes of one is again of these classes."""

    _constructor_sliced = property(lambda _: _Series)
    _constructor_expanddim = property(lambda _: _Frame)
    _constructor = property(type)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return super().__array_ufunc__(_SYMBOLIC.get(ufunc, ufunc), method, *inputs, **options)  # type: ignore[misc]

    def clip(self: Any, lower: Any = None, upper: Any = None, *, axis: Any = None, out: None = None) -> Any:
        return _clipped(self, self._by_column(lower, -np.inf), self._by_column(upper, np.inf))

    def fillna(self: Any, value: Any) -> Any:
        return np.frompyfunc(Symbol.filled, 2, 1)(self, self._by_column(value, np.nan))

    def astype(self: Any, dtype: Any) -> Any:
        if dtype not in (float, "float", "float64", np.float64):
            raise TypeError(f"it casts to {dtype}")
        return self * 1.0

    def _by_column(self: Any, given: Any, default: float) -> Any:
        """Put a frame's argument that has a value for each column's name in the order of the columns."""
        if self.ndim == 1 or not isinstance(given, pd.Series | dict):
            return given
        return np.array([given.get(name, default) for name in self.columns], object)


class _Series(_Labelled, pd.Series):  # type: ignore[misc]
    pass


class _Frame(_Labelled, pd.DataFrame):  # type: ignore[misc]
    pass


def trace(graph: Builder, function: Callable[[Any], Any], data: Data, name: str) -> list[Column]:
    """`name` is what a refusal calls the function."""
    row = np.array([[Symbol(graph, column) for column in data.columns]], object)
    given = _Frame(row, columns=data.sample.columns) if isinstance(data.sample, pd.DataFrame) else row.view(_Array)
    try:
        results = np.asarray(function(given), object).ravel()
        return [result.column for result in results]
    except Exception as error:  # The function is the caller's, and may raise anything.
        raise NotConvertible(
            f"{name} cannot be converted: {error}. A function may select columns, and use arithmetic, powers, abs, "
            "exp, log, sqrt, clip and fillna. Do anything else before the model, and name it in the spec's `derived`."
        ) from error
