"""Estimators that are made of other estimators."""

import copy
from functools import partial
from typing import Any

import numpy as np

from onnxplain.convert.builder import Builder, Data, EstimatorConverter, columns_of, dense
from onnxplain.convert.converter import NotConvertible, class_names
from onnxplain.convert.graph import Column, Scores
from onnxplain.convert.scikit.tracing import trace

_AFFINE_SCALERS = {f"sklearn.{name}Scaler" for name in ("MaxAbs", "MinMax", "Robust", "Standard")}


def inner(*attributes: str) -> EstimatorConverter:
    """Convert a wrapper that scores as the estimator does in the first of these attributes that it has."""

    def convert(graph: Builder, fitted: Any, data: Data) -> Scores:
        return graph.estimator(next(getattr(fitted, name) for name in attributes if hasattr(fitted, name)), data)

    return convert


def recursive_elimination(graph: Builder, fitted: Any, data: Data) -> Scores:
    return graph.estimator(fitted.estimator_, graph.transformer(fitted, data))


def _output(graph: Builder, fitted: Any, data: Data) -> str:
    output = graph.estimator(fitted, data).output
    if output is None:
        raise NotConvertible(f"An ensemble counts the votes of a {type(fitted).__name__}, which has no probabilities.")
    return output


def vote(graph: Builder, fitted: Any, data: Data) -> Scores:
    if getattr(fitted, "voting", "soft") == "hard":
        raise NotConvertible('A hard vote gives a label and no score to explain. Fit it with voting="soft".')
    outputs = [_output(graph, member, data) for member in fitted.estimators_]
    return Scores(graph.mean(outputs, fitted._weights_not_none), None, getattr(fitted, "classes_", None))


def stack(graph: Builder, fitted: Any, data: Data) -> Scores:
    classes = getattr(fitted, "classes_", None)
    columns: list[Column] = []
    for member, method, width in zip(fitted.estimators_, fitted.stack_method_, fitted._n_feature_outs, strict=True):
        scores = graph.estimator(member, data)
        tensor = scores.margin if method == "decision_function" else scores.output
        if tensor is None or (method == "predict" and scores.classes is not None):
            raise NotConvertible(f'A stack reads {type(member).__name__}.{method}. Use stack_method="predict_proba".')
        columns += columns_of(tensor, 2)[1:] if method == "predict_proba" and width == 1 else columns_of(tensor, width)
    handed = graph.handed_on(columns + (data.columns if fitted.passthrough else []), fitted.transform(data.sample))
    scores = graph.estimator(fitted.final_estimator_, handed._replace(holds_scores=True))
    return Scores(scores.output, scores.margin, classes)


def bagging(graph: Builder, fitted: Any, data: Data) -> Scores:
    classes = getattr(fitted, "classes_", None)
    if classes is not None and any(len(member.classes_) < len(classes) for member in fitted.estimators_):
        raise NotConvertible("One of the bagged estimators never saw some class. Fit with a larger `max_samples`.")
    data = graph.handed_on(data.columns, dense(data.sample))
    members = zip(fitted.estimators_, fitted.estimators_features_, strict=True)
    return Scores(graph.mean([_output(graph, member, data.select(own)) for member, own in members]), None, classes)


def ada_boost(graph: Builder, fitted: Any, data: Data) -> Scores:
    """Each tree votes for one class, so with its leaves rewritten as votes, the margin is a sum of trees."""
    if not all(hasattr(member, "tree_") for member in fitted.estimators_):
        raise NotConvertible("AdaBoost is converted over decision trees alone.")
    count = len(fitted.classes_)
    votes = []
    for member in map(copy.deepcopy, fitted.estimators_):
        leaves = member.tree_.value
        leaves[:] = np.eye(count)[leaves.argmax(axis=2)]
        votes.append(_output(graph, member, data))
    shares = graph.mean(votes, fitted.estimator_weights_[: len(votes)])
    if count == 2:
        margin = graph.add("Sub", graph.add("Mul", graph.take(shares, [1]), 4.0), 2.0)
        return Scores(graph.logistic(margin), margin, fitted.classes_)
    margin = graph.add("Div", graph.add("Sub", graph.add("Mul", shares, float(count)), 1.0), count - 1.0)
    return Scores(graph.add("Softmax", graph.add("Div", margin, count - 1.0), axis=1), margin, fitted.classes_)


def one_versus_rest(graph: Builder, fitted: Any, data: Data) -> Scores:
    members = [graph.estimator(member, data) for member in fitted.estimators_]
    if len(members) == 1:
        return Scores(members[0].output, members[0].margin, fitted.classes_)
    margins = [scores.margin for scores in members if scores.margin]
    outputs = [graph.take(scores.output, [1]) for scores in members if scores.output]
    output = graph.normalised(graph.join(outputs)) if outputs else None
    return Scores(output, graph.join(margins) if margins else None, fitted.classes_)


def transformed_target(graph: Builder, fitted: Any, data: Data) -> Scores:
    inside = _output(graph, fitted.regressor_, data)
    step = fitted.transformer_
    if _AFFINE_SCALERS.intersection(class_names(step)):
        at_zero, at_one = dense(step.inverse_transform(np.array([[0.0], [1.0]]))).ravel()
        return Scores(graph.add("Add", graph.add("Mul", inside, at_one - at_zero), at_zero))
    if not hasattr(step, "inverse_func"):
        raise NotConvertible(f"A target's {type(step).__name__} is not converted. Use a scaler, or `func`.")
    if step.inverse_func is None:
        return Scores(inside)
    inverse = partial(step.inverse_func, **step.inv_kw_args or {})
    return Scores(graph.matrix(trace(graph, inverse, Data(columns_of(inside, 1), None), "The target's inverse_func")))
