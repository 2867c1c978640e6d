"""What a converter is, and how it refuses."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxplain.convert.graph import Column, Graph, Scores
from onnxplain.errors import InvalidModel


class NotConvertible(InvalidModel):
    """The fitted model has no right conversion. The message names the cause."""

    code = "not_convertible"


def predict_as_scikit_learn(estimator: Any, records: Any) -> NDArray[Any]:
    """Return a classifier's probabilities, or its margins if it has none, or a regressor's predictions."""
    methods = ("predict_proba", "decision_function") if hasattr(estimator, "classes_") else ()
    method = next((name for name in methods if hasattr(estimator, name)), "predict")
    return np.asarray(getattr(estimator, method)(records))


class Converter(NamedTuple):
    convert: Callable[[Graph, Any, Sequence[Column]], Scores]
    # The fitted model's own answer for records that are like its training frame, which `Scores.output` must match.
    # For two classes it may be the second's probability alone.
    predict: Callable[[Any, Any], NDArray[Any]] = predict_as_scikit_learn


def class_names(fitted: object) -> list[str]:
    """Name an object's class and then its bases, each by package and name, such as "lightgbm.LGBMClassifier".

    Tables of converters have these keys, so that a library is imported only by those who use it.
    """
    return [f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in type(fitted).__mro__]
