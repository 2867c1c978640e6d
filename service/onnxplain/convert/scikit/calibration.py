"""CalibratedClassifierCV, around any classifier.

A calibrator reads the classifier's probability, or its margin if it has none. The sigmoid and the temperature read
the logarithm of that probability's odds.
"""

from typing import Any

import numpy as np
from scipy.special import logit

from onnxplain.convert.builder import Builder, Data
from onnxplain.convert.converter import NotConvertible
from onnxplain.convert.graph import Scores

# Added to each class's level, it shares a row of zeros evenly, and changes no other.
_TINY = 1e-30


def calibrated_classifier(graph: Builder, fitted: Any, data: Data) -> Scores:
    folds = [_fold(graph, fold, data) for fold in fitted.calibrated_classifiers_]
    return Scores(graph.mean(folds), None, fitted.classes_)


def isotonic_regression(graph: Builder, fitted: Any, data: Data) -> Scores:
    return Scores(_isotonic(graph, fitted, graph.numbers(data.columns)))


def _fold(graph: Builder, fold: Any, data: Data) -> str:
    scores = graph.estimator(fold.estimator, data)
    count = len(fold.classes)
    if len(fold.estimator.classes_) < count:
        raise NotConvertible("A fold of the calibrator never saw some class. Calibrate with stratified folds.")
    if fold.method == "isotonic":
        values = scores.output or scores.margin
        assert values
        columns = [1 if scores.output else 0] if count == 2 else range(count)
        pairs = zip(fold.calibrators, columns, strict=True)
        levels = [_isotonic(graph, calibrator, graph.take(values, [column])) for calibrator, column in pairs]
        if count == 2:
            return graph.both_classes(levels[0])
        return graph.normalised(graph.add("Add", graph.join(levels), _TINY))
    logits = _logits(graph, fold, scores, data)
    if fold.method == "temperature":
        # Of two classes, a margin m is spread as [-m, m], which doubles it.
        factor = float(fold.calibrators[0].beta_) * (2 if count == 2 and not scores.output else 1)
        return graph.probabilities(graph.add("Mul", logits, factor), fold.classes)
    slopes = np.array([-calibrator.a_ for calibrator in fold.calibrators], np.float64)
    offsets = np.array([-calibrator.b_ for calibrator in fold.calibrators], np.float64)
    margin = graph.add("Add", graph.add("Mul", logits, slopes), offsets)
    return graph.logistic(margin) if count == 2 else graph.normalised(graph.add("Sigmoid", margin))


def _logits(graph: Builder, fold: Any, scores: Scores, data: Data) -> str:
    """Return what a sigmoid or a temperature is applied to: one column for two classes, or else one for each."""
    if scores.output is None:
        assert scores.margin
        return scores.margin
    least = float(np.finfo(fold.estimator.predict_proba(data.sample).dtype).eps)
    if margin := graph.log_odds.get(scores.output):
        limit = -float(logit(least))
        return graph.add("Clip", margin, -limit, limit)
    is_binary = len(fold.classes) == 2
    kept = graph.add("Clip", graph.take(scores.output, [1]) if is_binary else scores.output, least, 1 - least)
    if fold.method == "temperature" and not is_binary:
        return graph.add("Log", kept)
    return graph.add("Sub", graph.add("Log", kept), graph.add("Log", graph.add("Sub", 1.0, kept)))


def _isotonic(graph: Builder, fitted: Any, value: str) -> str:
    """Interpolate between the knots, in the spelling that `engine/model/onnx/calibration.py` reads."""
    knots = fitted.X_thresholds_.astype(np.float64)
    levels = fitted.y_thresholds_.astype(np.float64)
    if len(knots) == 1:
        knots = np.append(knots, knots + 1)
        levels = np.repeat(levels, 2)
    clipped = graph.add("Reshape", graph.add("Min", graph.add("Max", value, knots[0]), knots[-1]), [-1, 1])
    segment = graph.add("ReduceSum", graph.cast(graph.add("Less", knots[1:], clipped), np.int64), [1])
    x0, x1, y0, y1 = (graph.add("Gather", ends, segment) for ends in (knots[:-1], knots[1:], levels[:-1], levels[1:]))
    rise = graph.add("Mul", graph.add("Sub", y1, y0), graph.add("Sub", clipped, x0))
    return graph.add("Add", y0, graph.add("Div", rise, graph.add("Sub", x1, x0)))
