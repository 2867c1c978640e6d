"""The ONNX graph that converters write into, and the columns that pass between them.

Every tensor that passes between converters is float64 and has a row for each record. A converter that computes in
float32, as its library does, casts down and back.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np
import onnx
import pandas as pd
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import helper, numpy_helper

ML = "ai.onnx.ml"
OPSETS = {"": 21, ML: 5}


@dataclass(frozen=True)
class Column:
    """One column of what an estimator or a transformer is handed. NaN is a missing value."""

    name: str
    tensor: str
    index: int  # among the tensor's columns
    dtype: np.dtype[Any] = field(default=np.dtype(np.float64))  # of the numbers, as the fitted model is handed them
    # A category's values, as the frame has them and in its order. The tensor then holds a value's place among them.
    categories: tuple[Hashable, ...] | None = None
    blank: Any = np.nan  # how the frame writes a missing value: scikit-learn tells None from NaN
    feature: str | None = None  # the frame's column whose own values it holds, but for imputed ones
    # Lists that feature's distinct numbers in the training frame. They are the column's while its tensor is the input.
    distinct: Callable[[], NDArray[np.float64]] | None = None

    @property
    def is_blank_text(self) -> bool:
        """Does the frame write a missing value as "", which the model then knows as a category?"""
        return isinstance(self.blank, str)


class Graph:
    """A list of nodes that grows. Each method adds some, and returns the name of the tensor that they give."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.log_odds: dict[str, str] = {}  # the margin behind two classes' probabilities, where a sigmoid gave them
        self.enumerated: set[str | None] = set()  # the features whose values are looked up in a list
        self.unlisted: dict[str | None, set[str]] = {}  # by feature, the model's categories that the frame lacks
        self.special: dict[str | None, set[float]] = {}  # by feature, the numbers that the model takes as codes

    def add(self, operator: str, *inputs: str | ArrayLike, domain: str = "", **attributes: Any) -> str:
        """Add a node with one output. An input that is no name is a constant, and an array attribute is a tensor."""
        names = [given if isinstance(given, str) else self.constant(given) for given in inputs]
        output = f"{operator}_{len(self.nodes)}"
        for key, value in attributes.items():
            if isinstance(value, np.ndarray):
                attributes[key] = numpy_helper.from_array(value)
        self.nodes.append(helper.make_node(operator, names, [output], domain=domain, **attributes))
        return output

    def constant(self, value: ArrayLike) -> str:
        """Python's floats become float64, and its integers int64."""
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def cast(self, tensor: str, dtype: DTypeLike) -> str:
        return self.add("Cast", tensor, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def rounded(self, tensor: str, dtype: DTypeLike) -> str:
        """Round to float32, if that is `dtype`, and stay in float64."""
        return self.cast(self.cast(tensor, np.float32), np.float64) if np.dtype(dtype) == np.float32 else tensor

    def join(self, tensors: Sequence[str]) -> str:
        return tensors[0] if len(tensors) == 1 else self.add("Concat", *tensors, axis=1)

    def take(self, tensor: str, indices: Sequence[int]) -> str:
        return self.add("Gather", tensor, np.array(indices, np.int64), axis=1)

    def matrix(self, columns: Sequence[Column]) -> str:
        """Set columns side by side, as the tensors hold them: a category is its place among `categories`."""
        runs = groupby(columns, key=lambda column: column.tensor)
        return self.join([self.take(tensor, [column.index for column in run]) for tensor, run in runs])

    def look_up(self, column: Column, table: ArrayLike, missing: ArrayLike, unseen: ArrayLike) -> str:
        """Give each of a column's categories its entry of `table`, which is a number or a row of numbers."""
        assert column.categories is not None
        rows = np.concatenate([np.asarray(part, np.float64).reshape(-1) for part in (table, missing, unseen)])
        count = len(column.categories)
        return self.add("Gather", rows.reshape(count + 2, -1), self.place(column, np.arange(count)), axis=0)

    def place(self, column: Column, numbers: ArrayLike) -> str:
        """Find a value's place among `numbers`, of shape (rows,). Then comes a missing value, and then any other."""
        keys = np.append(np.asarray(numbers, np.float64), np.nan)
        self.enumerated.add(column.feature)
        return self.add(
            "LabelEncoder",
            self.add("Gather", column.tensor, column.index, axis=1),
            domain=ML,
            keys_tensor=keys,
            values_tensor=np.arange(len(keys), dtype=np.int64),
            default_tensor=np.array([len(keys)], np.int64),
        )

    def note_known(self, column: Column, known: Iterable[Any]) -> None:
        """Record the categories that a step was trained on."""
        if column.categories is not None:
            listed = {*column.categories, *map(str, column.categories), column.blank}
            lacking = {str(value) for value in known if not pd.isna(value) and value not in listed}
            self.unlisted.setdefault(column.feature, set()).update(lacking)

    def note_special(self, column: Column, numbers: Iterable[float]) -> None:
        """Record the numbers that a step takes as codes, or as missing values, and not as quantities."""
        self.special.setdefault(column.feature, set()).update(filter(math.isfinite, numbers))

    def both_classes(self, probability: str) -> str:
        """Turn the second class's probability, of shape (rows, 1), into both classes'."""
        producer = next(node for node in reversed(self.nodes) if probability in node.output)
        probabilities = self.join([self.add("Sub", 1.0, probability), probability])
        if producer.op_type == "Sigmoid":
            self.log_odds[probabilities] = producer.input[0]
        return probabilities

    def logistic(self, margin: str) -> str:
        """Turn the second class's log-odds, of shape (rows, 1), into both classes' probabilities."""
        return self.both_classes(self.add("Sigmoid", margin))


@dataclass(frozen=True)
class Scores:
    """What a converted estimator gives. Calibrators, votes and stacks are built on these."""

    # A classifier's probabilities, of shape (rows, classes), or None if it has none. Otherwise the prediction, of
    # shape (rows, 1).
    output: str | None
    # What `decision_function` gives, or else the sum before the link: (rows, 1) for two classes, or (rows, classes).
    margin: str | None = None
    classes: NDArray[Any] | None = None  # a classifier's labels
