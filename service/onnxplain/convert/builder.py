"""Walk a fitted model, and hand each of its parts to the converter for its class."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import onnx
import pandas as pd
import polars as pl
from numpy.typing import ArrayLike, NDArray
from onnx import compose, helper, inliner

from onnxplain.convert.converter import NotConvertible, class_names
from onnxplain.convert.graph import Column, Graph, Scores

# Every value that a feature can hold is above this, and a missing one is not.
_BELOW_ALL = -float(np.finfo(np.float32).max)


class Data(NamedTuple):
    """What one step of a model is handed: its columns in the graph, and a few real rows of it."""

    columns: list[Column]
    sample: Any  # a pandas or polars frame, an array or a sparse matrix
    holds_scores: bool = False  # of other models, as in a stack

    def select(self, indices: Sequence[int]) -> Data:
        chosen = list(indices)
        sample = self.sample.iloc[:, chosen] if isinstance(self.sample, pd.DataFrame) else self.sample[:, chosen]
        return Data([self.columns[index] for index in chosen], sample)


class Splits(NamedTuple):
    """Thresholds that a tensor's columns are compared with."""

    tensor: str
    columns: NDArray[np.int64]
    thresholds: NDArray[np.float64]


type EstimatorConverter = Callable[[Builder, Any, Data], Scores]
type TransformerConverter = Callable[[Builder, Any, Data], list[Column]]


class Builder(Graph):
    """Each table of converters is keyed as `class_names` gives, and has a row for "builtins.object"."""

    def __init__(
        self, estimators: Mapping[str, EstimatorConverter], transformers: Mapping[str, TransformerConverter]
    ) -> None:
        super().__init__()
        self._estimators = estimators
        self._transformers = transformers
        self.bin_edges: list[Splits] = []

    def estimator(self, fitted: Any, data: Data) -> Scores:
        return listed(self._estimators, fitted)(self, fitted, data)

    def transformer(self, fitted: Any, data: Data) -> Data:
        columns = listed(self._transformers, fitted)(self, fitted, data)
        return self.handed_on(columns, fitted.transform(data.sample))

    def handed_on(self, columns: Sequence[Column], sample: Any) -> Data:
        """Give a step's columns the names and types that its real output has."""
        if isinstance(sample, pd.DataFrame | pl.DataFrame):
            names = list(map(str, sample.columns))
            dtypes = list((sample.to_pandas() if isinstance(sample, pl.DataFrame) else sample).dtypes)
        else:
            names = [column.name for column in columns]
            dtypes = [sample.dtype] * sample.shape[1]
        typed = [self._typed(column, dtype) for column, dtype in zip(columns, dtypes, strict=True)]
        return Data([replace(column, name=name) for column, name in zip(typed, names, strict=True)], sample)

    def _typed(self, column: Column, dtype: Any) -> Column:
        if dtype.kind not in "fiub":
            return column if column.categories is not None else replace(column, dtype=np.dtype(np.float64))
        dtype = np.dtype(getattr(dtype, "numpy_dtype", dtype))
        column = self._as_number(column)
        if dtype == np.float32 and column.dtype != dtype:
            column = replace(column, tensor=self.rounded(self.matrix([column]), dtype), index=0)
        return replace(column, dtype=dtype)

    def numbers(self, columns: Sequence[Column]) -> str:
        """Set columns side by side, for a step that takes them as numbers."""
        return self.matrix([self._as_number(column) for column in columns])

    def _as_number(self, column: Column) -> Column:
        if column.categories is None:
            return column
        try:
            values = np.array(column.categories, np.float64)
        except ValueError, TypeError:
            raise NotConvertible(
                f"{column.name} is a category, but the step that reads it is converted for numbers alone. "
                "Encode it first, as with a OneHotEncoder."
            ) from None
        return Column(column.name, self.look_up(column, values, np.nan, np.nan), 0)

    def bin(self, column: Column, edges: ArrayLike) -> str:
        """Number a value's bin, of shape (rows,): 0 if it is missing, and from 1 by the edges that it has reached."""
        value = self.numbers([column])
        thresholds = np.asarray(edges, np.float64)
        self.bin_edges.append(Splits(value, np.zeros(len(thresholds), np.int64), thresholds))
        reached = self.add("GreaterOrEqual", value, np.append(_BELOW_ALL, thresholds))
        return self.add("ReduceSum", self.cast(reached, np.int64), [1], keepdims=0)

    def affine(self, tensor: str, weights: ArrayLike, offsets: ArrayLike) -> str:
        """`weights` has a row for each of the tensor's columns."""
        product = self.add("MatMul", tensor, np.asarray(weights, np.float64))
        return self.add("Add", product, np.asarray(offsets, np.float64))

    def mean(self, tensors: Sequence[str], weights: ArrayLike | None = None) -> str:
        if len(tensors) == 1:
            return tensors[0]
        shares = np.ones(len(tensors)) if weights is None else np.asarray(weights, np.float64)
        parts = zip(tensors, shares / shares.sum(), strict=True)
        return self.add("Sum", *(self.add("Mul", tensor, share) for tensor, share in parts))

    def normalised(self, tensor: str) -> str:
        """Divide each row by its sum."""
        return self.add("Div", tensor, self.add("ReduceSum", tensor, [1]))

    def probabilities(self, margin: str, classes: NDArray[Any]) -> str:
        """Apply a sigmoid for two classes, and a softmax for more."""
        return self.logistic(margin) if len(classes) == 2 else self.add("Softmax", margin, axis=1)

    def embed(self, model: onnx.ModelProto, tensor: str) -> str:
        """Copy in another exporter's graph of one input, and return its last output."""
        graph = compose.add_prefix_graph(inliner.inline_local_functions(model).graph, f"part_{len(self.nodes)}/")
        given = graph.input[0]
        self.nodes.append(helper.make_node("Cast", [tensor], [given.name], to=given.type.tensor_type.elem_type))
        self.nodes += graph.node
        self.constants += graph.initializer
        return self.cast(graph.output[-1].name, np.float64)


def listed[T](table: Mapping[str, T], fitted: object) -> T:
    return next(table[name] for name in class_names(fitted) if name in table)


def columns_of(tensor: str, count: int, dtype: Any = np.float64) -> list[Column]:
    return [Column(f"{tensor}_{index}", tensor, index, np.dtype(dtype)) for index in range(count)]


def dense(table: Any) -> NDArray[Any]:
    return np.asarray(table.toarray() if hasattr(table, "toarray") else table)
