"""optbinning's binning processes and scorecards."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from onnxplain.convert.builder import Builder, Data
from onnxplain.convert.converter import NotConvertible
from onnxplain.convert.graph import Column, Scores
from onnxplain.convert.tabulation import Levels, Transform, binned_levels, listed_levels, tabulate


def binning_process(graph: Builder, process: Any, data: Data) -> list[Column]:
    return _binned(graph, process, process.transform, data)


def scorecard(graph: Builder, fitted: Any, data: Data) -> Scores:
    """The output is the probability, or a continuous target's prediction, and not the points."""
    process = fitted.binning_process_
    transform = partial(process.transform, metric_special=fitted._metric_special, metric_missing=fitted._metric_missing)
    names = list(data.sample.columns)
    data = data.select([names.index(name) for name in process.variable_names])
    columns = _binned(graph, process, transform, data)
    return graph.estimator(fitted.estimator_, graph.handed_on(columns, transform(data.sample)))


def predict(fitted: Any, records: Any) -> Any:
    return (fitted.predict_proba if hasattr(fitted.estimator_, "classes_") else fitted.predict)(records)


def _binned(graph: Builder, process: Any, transform: Transform, data: Data) -> list[Column]:
    names = list(data.sample.columns if isinstance(data.sample, pd.DataFrame) else process.variable_names)
    levels = {}
    for name in process.get_support(names=True):
        index = names.index(name)
        levels[index] = _levels(graph, data.columns[index], process.get_binned_variable(name))
    return tabulate(graph, transform, data, levels)


def _levels(graph: Builder, column: Column, binning: Any) -> Levels:
    if "PW" in type(binning).__name__:
        raise NotConvertible(f"{column.name} has piecewise binning, which is not converted.")
    if column.categories is not None:
        return listed_levels(graph, column, [value for group in binning.splits for value in np.ravel(group)])
    codes = [] if binning.special_codes is None else binning.special_codes
    groups = codes.values() if isinstance(codes, Mapping) else codes
    special = [float(code) for group in groups for code in np.ravel(group)]
    if getattr(binning, "dtype", "numerical") == "categorical":
        known = {float(value) for group in binning.splits for value in group}
        return listed_levels(graph, column, sorted(known.union(special)))
    graph.note_special(column, special)
    # A special code is a bin of one number.
    return binned_levels(graph, column, [*binning.splits, *special, *np.nextafter(special, np.inf)])
