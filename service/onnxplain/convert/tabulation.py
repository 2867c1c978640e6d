"""Convert a step by asking it: run it on every category or bin of each column, and look its answers up.

That serves any step whose outputs each follow one column, whatever its options: encoders, bins and weights of evidence.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import polars as pl
from numpy.typing import ArrayLike, NDArray

from onnxplain.convert.builder import Builder, Data, dense
from onnxplain.convert.converter import NotConvertible
from onnxplain.convert.graph import Column

type Transform = Callable[[Any], Any]


class Levels(NamedTuple):
    """The cases that a step tells apart in one column."""

    place: str  # a tensor of shape (rows,), which numbers each row's case
    values: list[Any]  # one that stands for each case


def unseen_value(known: Sequence[Any]) -> Hashable:
    """Return a value of the same kind as some categories, which is none of them."""
    numbers = [float(value) for value in known if isinstance(value, Real)]
    return int(max(numbers)) + 1 if numbers and len(numbers) == len(known) else "(unseen category)"


def listed_levels(graph: Builder, column: Column, known: Any = ()) -> Levels:
    """The cases are a category's values or, for a number, those that the step knows."""
    if column.categories is None:
        values = [value for value in known if not pd.isna(value)]
        place = graph.place(column, values)
    else:
        graph.note_known(column, known)
        values = list(column.categories)
        place = graph.place(column, np.arange(len(values)))
    return Levels(place, [*values, column.blank, unseen_value(values)])


def binned_levels(graph: Builder, column: Column, edges: ArrayLike) -> Levels:
    """The cases are bins, each of which holds its lower edge."""
    ascending = np.unique(np.asarray(edges, np.float64))
    lowest = ascending[0] - abs(ascending[0]) - 1 if len(ascending) else 0.0
    return Levels(graph.bin(column, ascending), [np.nan, lowest, *ascending])


def tabulate(graph: Builder, transform: Transform, data: Data, levels: Mapping[int, Levels]) -> list[Column]:
    """`levels` has the cases of each column that the step reads, by its place."""
    first = dense(transform(data.sample))[0].astype(np.float64)
    found: dict[int, Column] = {}
    for index, own in levels.items():
        table = answers(transform, data, index, own.values)
        is_scored = ~np.isnan(table).all(axis=1) | (len(first) == 1)
        differs = (table != first) & ~(np.isnan(table) & np.isnan(first))
        outputs = np.flatnonzero(differs[is_scored].any(axis=0)).tolist()
        name = data.columns[index].name
        if found.keys() & outputs:
            raise NotConvertible(f"A step that encodes {name} mixes it with another column, which is not converted.")
        tensor = graph.add("Gather", table[:, outputs], own.place, axis=0)
        found |= {output: Column(name, tensor, place) for place, output in enumerate(outputs)}
    for output in set(range(len(first))) - found.keys():  # the same in every case, as a rare category's may be
        own = next(iter(levels.values()))
        constant = graph.add("Gather", np.full((len(own.values), 1), first[output]), own.place, axis=0)
        found[output] = Column("constant", constant, 0)
    return [found[output] for output in range(len(first))]


def answers(transform: Transform, data: Data, index: int, values: Sequence[Any]) -> NDArray[np.float64]:
    """Return a step's output for each value of one column, with the others fixed. It is NaN where the step refuses."""
    try:
        return dense(transform(_varied(data, index, values))).astype(np.float64)
    except ValueError, TypeError, KeyError:
        if len(values) == 1:
            return np.full((1, transform(data.sample).shape[1]), np.nan)
    half = len(values) // 2
    return np.vstack([answers(transform, data, index, part) for part in (values[:half], values[half:])])


def _varied(data: Data, index: int, values: Sequence[Any]) -> Any:
    """Repeat the sample's first row, with these values in one column."""
    if isinstance(data.sample, pl.DataFrame):
        cells = pl.Series(
            data.sample.columns[index], [None if pd.isna(value) else value for value in values], strict=False
        )
        return data.sample[[0] * len(values)].with_columns(cells)
    column = np.array(values, np.float64 if data.columns[index].categories is None else object)
    if isinstance(data.sample, pd.DataFrame):
        frame = data.sample.iloc[[0] * len(values)].reset_index(drop=True)
        # An encoder that was fitted on numbers held as objects does not recognise them as floats.
        dtype = object if frame.dtypes.iloc[index] == np.dtype(object) else column.dtype
        frame.isetitem(index, pd.Series(column, dtype=dtype))
        return frame
    rows = dense(data.sample)[[0] * len(values)]
    rows = rows.astype(np.result_type(rows, column))
    rows[:, index] = column
    return rows
