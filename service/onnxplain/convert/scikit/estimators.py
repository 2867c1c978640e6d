"""Linear models, networks, support vector machines and Gaussian naive Bayes."""

from typing import Any

import numpy as np

from onnxplain.convert.builder import Builder, Data, dense
from onnxplain.convert.converter import class_names
from onnxplain.convert.graph import Scores
from onnxplain.convert.scikit import others

_ACTIVATIONS = {"identity": "Identity", "logistic": "Sigmoid", "relu": "Relu", "tanh": "Tanh", "exp": "Exp"}
_WITH_SOFTMAX = {"sklearn.LogisticRegression", "sklearn.LinearDiscriminantAnalysis"}


def _weighted_sum(graph: Builder, fitted: Any, data: Data) -> str:
    values = graph.numbers(data.columns)
    weights = np.atleast_2d(dense(fitted.coef_)).astype(np.float64)
    if not data.holds_scores:
        return graph.affine(values, weights.T, fitted.intercept_)
    # The engine takes whatever feeds a MatMul for a network's layer, and a blend of scores is a link.
    sums = [graph.add("ReduceSum", graph.add("Mul", values, own), [1]) for own in weights]
    return graph.add("Add", graph.join(sums), np.asarray(fitted.intercept_, np.float64))


def linear_regressor(graph: Builder, fitted: Any, data: Data) -> Scores:
    return Scores(_weighted_sum(graph, fitted, data))


def generalised_linear_model(graph: Builder, fitted: Any, data: Data) -> Scores:
    margin = _weighted_sum(graph, fitted, data)
    has_log_link = type(fitted._base_loss.link).__name__ == "LogLink"
    return Scores(graph.add("Exp", margin) if has_log_link else margin, margin)


def linear_classifier(graph: Builder, fitted: Any, data: Data) -> Scores:
    margin = _weighted_sum(graph, fitted, data)
    classes = fitted.classes_
    if not hasattr(fitted, "predict_proba"):
        output = None
    elif getattr(fitted, "loss", None) == "modified_huber":
        share = graph.add("Div", graph.add("Add", graph.add("Clip", margin, -1.0, 1.0), 1.0), 2.0)
        output = graph.both_classes(share) if len(classes) == 2 else graph.normalised(share)
    elif len(classes) == 2 or _WITH_SOFTMAX.intersection(class_names(fitted)):
        output = graph.probabilities(margin, classes)
    else:
        output = graph.normalised(graph.add("Sigmoid", margin))
    return Scores(output, margin, classes)


def perceptron(graph: Builder, fitted: Any, data: Data) -> Scores:
    """Convert MLPClassifier or MLPRegressor."""
    *hidden, last = zip(fitted.coefs_, fitted.intercepts_, strict=True)
    tensor = graph.numbers(data.columns)
    for weights, offsets in hidden:
        tensor = graph.add(_ACTIVATIONS[fitted.activation], graph.affine(tensor, weights, offsets))
    margin = graph.affine(tensor, *last)
    if hasattr(fitted, "classes_"):
        return Scores(graph.probabilities(margin, fitted.classes_), margin, fitted.classes_)
    return Scores(graph.add(_ACTIVATIONS[fitted.out_activation_], margin), margin)


def gaussian_naive_bayes(graph: Builder, fitted: Any, data: Data) -> Scores:
    values = graph.numbers(data.columns)
    likelihoods = []
    for prior, means, variances in zip(fitted.class_prior_, fitted.theta_, fitted.var_, strict=True):
        gaps = graph.add("Sub", values, means.astype(np.float64))
        offset = np.log(prior) - np.log(2 * np.pi * variances).sum() / 2
        likelihoods.append(graph.affine(graph.add("Mul", gaps, gaps), -0.5 / variances[:, None], offset))
    margin = graph.add("Sub", *likelihoods[::-1]) if len(likelihoods) == 2 else graph.join(likelihoods)
    return Scores(graph.probabilities(margin, fitted.classes_), margin, fitted.classes_)


def support_vector_machine(graph: Builder, fitted: Any, data: Data) -> Scores:
    classes = getattr(fitted, "classes_", None)
    is_one_sum = len(fitted.intercept_) == 1 and not hasattr(fitted, "predict_proba")
    if not is_one_sum or fitted.kernel not in ("linear", "poly", "rbf", "sigmoid"):
        return others.estimator(graph, fitted, data)
    if fitted.kernel == "linear":
        margin = _weighted_sum(graph, fitted, data)
    else:
        kernel = _kernel(graph, fitted, graph.numbers(data.columns))
        margin = graph.affine(kernel, dense(fitted.dual_coef_).T, fitted.intercept_)
    return Scores(margin if classes is None else None, margin, classes)


def _kernel(graph: Builder, fitted: Any, values: str) -> str:
    vectors = dense(fitted.support_vectors_).T
    gamma = float(fitted._gamma)
    if fitted.kernel == "rbf":
        lengths = graph.add("Mul", graph.add("ReduceSum", graph.add("Mul", values, values), [1]), gamma)
        products = graph.affine(values, 2 * gamma * vectors, -gamma * (vectors**2).sum(axis=0))
        return graph.add("Exp", graph.add("Sub", products, lengths))
    products = graph.affine(values, gamma * vectors, fitted.coef0)
    return (
        graph.add("Tanh", products) if fitted.kernel == "sigmoid" else graph.add("Pow", products, float(fitted.degree))
    )
