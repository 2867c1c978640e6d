"""Steps that arrange other steps, or choose among columns."""

from functools import partial
from typing import Any

import numpy as np

from onnxplain.convert.builder import Builder, Data, columns_of
from onnxplain.convert.graph import Column, Scores
from onnxplain.convert.scikit.tracing import trace


def _through(graph: Builder, steps: list[tuple[str, Any]], data: Data) -> Data:
    for _, step in steps:
        # imbalanced-learn's samplers act in training alone.
        if step not in (None, "passthrough") and not hasattr(step, "fit_resample"):
            data = graph.transformer(step, data)
    return data


def pipeline(graph: Builder, fitted: Any, data: Data) -> Scores:
    return graph.estimator(fitted.steps[-1][1], _through(graph, fitted.steps[:-1], data))


def pipeline_of_transformers(graph: Builder, fitted: Any, data: Data) -> list[Column]:
    return _through(graph, fitted.steps, data).columns


def column_transformer(graph: Builder, fitted: Any, data: Data) -> list[Column]:
    columns = []
    for name, step, _ in fitted.transformers_:
        indices = fitted._transformer_to_input_indices[name]
        if step != "drop" and len(indices):
            columns += _branch(graph, fitted, name, step, data.select(indices))
    return columns


def feature_union(graph: Builder, fitted: Any, data: Data) -> list[Column]:
    steps = [(name, step) for name, step in fitted.transformer_list if step != "drop"]
    return [column for name, step in steps for column in _branch(graph, fitted, name, step, data)]


def _branch(graph: Builder, fitted: Any, name: str, step: Any, data: Data) -> list[Column]:
    columns = _through(graph, [(name, step)], data).columns
    weight = (fitted.transformer_weights or {}).get(name)
    if weight is None:
        return columns
    return columns_of(graph.add("Mul", graph.numbers(columns), float(weight)), len(columns))


def selector(graph: Builder, fitted: Any, data: Data) -> list[Column]:
    return [data.columns[index] for index in fitted.get_support(indices=True)]


def frozen_transformer(graph: Builder, fitted: Any, data: Data) -> list[Column]:
    return graph.transformer(fitted.estimator, data).columns


def function_transformer(graph: Builder, fitted: Any, data: Data) -> list[Column]:
    if fitted.func is None:
        return data.columns
    if fitted.validate:
        data = Data(data.columns, np.asarray(data.sample))
    name = f"The FunctionTransformer of {getattr(fitted.func, '__name__', 'a function')}"
    return trace(graph, partial(fitted.func, **fitted.kw_args or {}), data, name)
