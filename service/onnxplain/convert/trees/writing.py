"""Write an ensemble into a graph: what it makes of its columns, its margins, and its link."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxplain.convert.converter import NotConvertible
from onnxplain.convert.graph import ML, Column, Graph, Scores
from onnxplain.convert.trees.ensemble import Ensemble, Floats, Interval, Link, numbers_in_training
from onnxplain.convert.trees.tree_operator import tree_attributes


def write_ensemble(graph: Graph, ensemble: Ensemble, columns: Sequence[Column]) -> Scores:
    if len(columns) != ensemble.width:
        raise NotConvertible(f"The model was trained on {ensemble.width} columns, and is given {len(columns)}.")
    classes = ensemble.classes
    count = len(ensemble.offsets)
    if classes is None and count > 1:
        raise NotConvertible("The model predicts several targets. Train a model for each.")
    if classes is not None and ensemble.link not in (Link.SIGMOID, Link.SOFTMAX, Link.SHARES):
        raise NotConvertible(
            "The classifier's objective gives no probabilities. Train it with a logistic one, or convert its Booster."
        )
    margins = _margins(graph, ensemble, _prepared(graph, ensemble, columns))
    scaled = margins if ensemble.gain == 1 else graph.add("Mul", margins, ensemble.gain)
    if classes is not None and len(classes) == 2 and count == 1:
        output = graph.logistic(scaled) if ensemble.link is Link.SIGMOID else graph.both_classes(scaled)
    else:
        output = _linked(graph, ensemble.link, scaled)
    return Scores(output, None if ensemble.link is Link.SHARES else margins, classes)


def _prepared(graph: Graph, ensemble: Ensemble, columns: Sequence[Column]) -> str:
    """Return the numbers that the trees test."""
    in_sets = {int(tree.column[node]) for tree in ensemble.trees for node in tree.sets}
    prepared = []
    for place, column in enumerate(columns):
        if place in ensemble.categories:
            tensor = _codes(graph, column, ensemble.categories[place], ensemble.codes_others)
        elif column.categories is not None:
            tensor = graph.look_up(column, _as_numbers(column.name, column.categories), np.nan, np.nan)
        elif place in in_sets:
            tensor = _own_codes(graph, column)
        else:
            prepared.append(column)
            continue
        prepared.append(replace(column, tensor=tensor, index=0))
    matrix = graph.matrix(prepared)
    if not ensemble.missing:
        return matrix
    for place in ensemble.missing:
        graph.note_special(columns[place], [ensemble.missing_marker])
    nothing = Interval(np.inf, -np.inf)
    low, high = np.transpose([ensemble.missing.get(place, nothing) for place in range(len(columns))])
    is_missing = graph.add("And", graph.add("GreaterOrEqual", matrix, low), graph.add("LessOrEqual", matrix, high))
    return graph.add("Where", is_missing, np.nan, matrix)


def _codes(graph: Graph, column: Column, categories: Sequence[Any], codes_others: bool) -> str:
    other = len(categories) if codes_others else np.nan
    if column.categories is None:
        return _look_up(graph, column, _as_numbers(column.name, categories), np.arange(len(categories)), other)
    graph.note_known(column, categories)
    codes = {category: code for code, category in enumerate(categories)}
    missing = codes.get(column.blank, other) if column.is_blank_text else other
    return graph.look_up(column, [codes.get(value, other) for value in column.categories], missing, other)


def _own_codes(graph: Graph, column: Column) -> str:
    """The libraries take a number for its own code, less any fraction.

    Looking it up in a list tells the engine that it is a category, so that advice names no code that does not exist.
    """
    numbers = numbers_in_training(column)
    if numbers is None:
        return graph.add("Floor", graph.matrix([column]))
    return _look_up(graph, column, numbers, np.floor(numbers), np.nan)


def _look_up(graph: Graph, column: Column, numbers: Floats, codes: NDArray[Any], other: float) -> str:
    table = np.concatenate([codes, [other, other]], dtype=np.float64)
    return graph.add("Gather", table[:, None], graph.place(column, numbers), axis=0)


def _as_numbers(name: str, categories: Sequence[Any]) -> Floats:
    try:
        return np.array(categories, np.float64)
    except TypeError, ValueError:
        raise NotConvertible(
            f"{name} holds text in X and numbers in training, or the reverse. Give X the types that it had in training."
        ) from None


def _margins(graph: Graph, ensemble: Ensemble, matrix: str) -> str:
    count = len(ensemble.offsets)
    if ensemble.weights is not None:
        sums = graph.add("MatMul", _zero_if_missing(graph, matrix), ensemble.weights)
    elif not ensemble.trees:
        raise NotConvertible("The model has no trees. Train it for at least one round.")
    else:
        attributes = tree_attributes(ensemble.trees, count + len(ensemble.slopes))
        sums = graph.add("TreeEnsemble", matrix, domain=ML, **attributes)
    if ensemble.slopes:
        values = _zero_if_missing(graph, graph.take(matrix, [slope.column for slope in ensemble.slopes]))
        terms = graph.add("Mul", graph.take(sums, range(count, count + len(ensemble.slopes))), values)
        to_margins = np.eye(count)[[slope.margin for slope in ensemble.slopes]]
        sums = graph.add("Add", graph.take(sums, range(count)), graph.add("MatMul", terms, to_margins))
    return graph.add("Add", sums, ensemble.offsets) if ensemble.offsets.any() else sums


def _zero_if_missing(graph: Graph, tensor: str) -> str:
    return graph.add("Where", graph.add("IsNaN", tensor), 0.0, tensor)


def _linked(graph: Graph, link: Link, margins: str) -> str:
    match link:
        case Link.IDENTITY | Link.SHARES:
            return margins
        case Link.EXP:
            return graph.add("Exp", margins)
        case Link.SIGMOID:
            return graph.add("Sigmoid", margins)
        case Link.SOFTMAX:
            return graph.add("Softmax", margins, axis=1)
        case Link.SOFTPLUS:  # onnxruntime has no Softplus of doubles.
            return graph.add("Log", graph.add("Add", graph.add("Exp", margins), 1.0))
        case Link.SIGNED_SQUARE:  # in two halves, each of which the engine can prove to be monotone
            above = graph.add("Pow", graph.add("Relu", margins), 2.0)
            below = graph.add("Pow", graph.add("Relu", graph.add("Neg", margins)), 2.0)
            return graph.add("Sub", above, below)
