"""Imputers, encoders of categories, and bins."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from onnxplain.convert.builder import Builder, Data, columns_of
from onnxplain.convert.graph import Column
from onnxplain.convert.tabulation import binned_levels, listed_levels, tabulate


def encoder(graph: Builder, fitted: Any, data: Data) -> list[Column]:
    """Convert OneHotEncoder, OrdinalEncoder or TargetEncoder."""
    pairs = zip(data.columns, fitted.categories_, strict=True)
    levels = [listed_levels(graph, column, known) for column, known in pairs]
    return tabulate(graph, fitted.transform, data, dict(enumerate(levels)))


def discretizer(graph: Builder, fitted: Any, data: Data) -> list[Column]:
    pairs = zip(data.columns, fitted.bin_edges_, strict=True)
    levels = [binned_levels(graph, column, edges[1:-1]) for column, edges in pairs]
    return tabulate(graph, fitted.transform, data, dict(enumerate(levels)))


def binarizer(graph: Builder, fitted: Any, data: Data) -> list[Column]:
    levels = [binned_levels(graph, column, [np.nextafter(fitted.threshold, np.inf)]) for column in data.columns]
    return tabulate(graph, fitted.transform, data, dict(enumerate(levels)))


def simple_imputer(graph: Builder, imputer: Any, data: Data) -> list[Column]:
    is_single = np.asarray(imputer.transform(data.sample)).dtype == np.float32
    columns = []
    for column, fill in zip(data.columns, imputer.statistics_, strict=True):
        if pd.isna(fill):  # It had no value in training, so the imputer drops it.
            continue
        is_rounded = is_single and column.categories is None
        columns.append(imputed(graph, column, imputer.missing_values, np.float32(fill) if is_rounded else fill))
    return columns + (missing_indicator(graph, imputer.indicator_, data) if imputer.add_indicator else [])


def missing_indicator(graph: Builder, indicator: Any, data: Data) -> list[Column]:
    marker = indicator.missing_values
    columns = []
    for column in (data.columns[index] for index in indicator.features_):
        if column.categories is None:
            flag = graph.cast(_number_is_marked(graph, column, marker), np.float64)
        else:
            flags = [_is_marked(value, marker) for value in column.categories]
            flag = graph.look_up(column, flags, _is_marked(column.blank, marker), 0)
        columns += columns_of(flag, 1)
    return columns


def imputed(graph: Builder, column: Column, marker: Any, fill: Any) -> Column:
    """Put `fill` in place of each value that `marker` says is missing."""
    return (_filled_number if column.categories is None else _filled_category)(graph, column, marker, fill)


def _filled_number(graph: Builder, column: Column, marker: Any, fill: Any) -> Column:
    filled = graph.add("Where", _number_is_marked(graph, column, marker), float(fill), graph.matrix([column]))
    return replace(column, tensor=filled, index=0)


def _filled_category(graph: Builder, column: Column, marker: Any, fill: Any) -> Column:
    assert column.categories is not None
    categories = tuple(dict.fromkeys([*column.categories, fill]))
    filled = categories.index(fill)
    places = [filled if _is_marked(value, marker) else place for place, value in enumerate(column.categories)]
    missing = filled if _is_marked(column.blank, marker) else np.nan
    tensor = graph.look_up(column, places, missing, len(categories))
    return replace(column, tensor=tensor, index=0, categories=categories)


def _number_is_marked(graph: Builder, column: Column, marker: Any) -> str:
    value = graph.matrix([column])
    if pd.isna(marker):
        return graph.add("IsNaN", value)
    graph.note_special(column, [float(marker)])
    return graph.add("Equal", value, float(marker))


def _is_marked(value: Any, marker: Any) -> bool:
    """Does an imputer take this category for a missing value? To one that looks for NaN, None is a value."""
    if marker is pd.NA:
        return bool(pd.isna(value))
    if marker is None or value is None:
        return value is marker
    return bool(pd.isna(value) and pd.isna(marker) if pd.isna(value) or pd.isna(marker) else value == marker)
