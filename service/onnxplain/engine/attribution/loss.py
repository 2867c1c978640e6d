"""The loss scale: the model's loss on a record's true label, as a function of the record."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from onnxplain.contract.base import Label
from onnxplain.contract.models import find_class
from onnxplain.engine.arrays import Floats
from onnxplain.engine.model.form.bodies import Linked
from onnxplain.engine.model.form.link import Affine, Curve, Link
from onnxplain.engine.model.form.operators import Operator
from onnxplain.engine.model.function import Function
from onnxplain.engine.model.model import Model
from onnxplain.errors import Fault, InvalidRecords, listing

# A forest can give a class no probability at all. This is about the least that float32 can tell from that, beside 1.
_MIN_PROBABILITY = 1e-7


def match_labels(model: Model, labels: Sequence[Label | float]) -> list[Label | float]:
    """Return each label as the model spells it."""
    classes = model.head.classes
    found: list[Label | float | None]
    if classes is None:
        found = [None if isinstance(label, str) else float(label) for label in labels]
        message = "This record's label must be a number: its true value."
    else:
        classes = [0, 1] if len(classes) == 1 else classes
        found = [find_class(label, classes) for label in labels]
        message = f"This record's label must be one of the model's classes: {listing(classes)}."
    if faults := [Fault(message, record) for record, label in enumerate(found) if label is None]:
        raise InvalidRecords(faults)
    return [label for label in found if label is not None]


@dataclass(frozen=True)
class SquaredError:
    truth: float

    def value(self, score: Floats) -> Floats:
        return (score - self.truth) ** 2

    def slope(self, score: Floats) -> Floats:
        return 2 * (score - self.truth)


@dataclass(frozen=True)
class LogLossOfLogit:
    is_true_class: bool  # whether the class that is scored is the record's

    def value(self, logit: Floats) -> Floats:
        return np.logaddexp(0, -logit if self.is_true_class else logit)

    def slope(self, logit: Floats) -> Floats:
        return np.asarray(-expit(-logit) if self.is_true_class else expit(logit))


@dataclass(frozen=True)
class LogLossOfProbability:
    is_true_class: bool

    def value(self, probability: Floats) -> Floats:
        of_true_class = probability if self.is_true_class else 1 - probability
        return -np.log(np.maximum(of_true_class, _MIN_PROBABILITY))

    def slope(self, probability: Floats) -> Floats:
        of_true_class = probability if self.is_true_class else 1 - probability
        size = (of_true_class > _MIN_PROBABILITY) / np.maximum(of_true_class, _MIN_PROBABILITY)
        return -size if self.is_true_class else size


Loss = SquaredError | LogLossOfLogit | LogLossOfProbability


def loss_function(model: Model, label: Label | float) -> Function:
    """Return the squared error of a score, or the log loss of a classifier."""
    classes = model.head.classes
    if classes is None:
        return _with_loss(model.function("score", None), SquaredError(float(label)))
    # A model with one column scores class 1, and the other class has the rest.
    scored = next((one for one in classes if one == label), classes[0])
    if model.head.link is not None:
        return _with_loss(model.function("logit", scored), LogLossOfLogit(label in classes))
    return _with_loss(model.function("probability", scored), LogLossOfProbability(label in classes))


def _followed_by(form: Linked, loss: Loss) -> Linked:
    """Add the loss to the link, as curves that each move one way, so that `Link.bounds` still holds.

    Unlike a model's link, this one may fall as a sum rises. Only attributions see it, and they do not mind.
    """
    parts: dict[int, Callable[[Floats], Floats]]
    if isinstance(loss, SquaredError):
        parts = {
            1: lambda score: loss.value(np.maximum(score, loss.truth)),
            -1: lambda score: loss.value(np.minimum(score, loss.truth)),
        }
    else:
        parts = {-1 if loss.is_true_class else 1: loss.value}
    curves = [
        Curve("Loss", Operator(part, lambda _: (None,)), (form.link.output,), (way,)) for way, part in parts.items()
    ]
    first = len(form.sums) + len(form.link.curves)
    output = Affine(tuple((first + index, 1.0) for index in range(len(curves))))
    return Linked(form.sums, Link((*form.link.curves, *curves), output))


def _with_loss(function: Function, loss: Loss) -> Function:
    """A loss is not a sum, so the result has no body."""
    return Function(
        predict=lambda rows: loss.value(function.predict(rows)),
        preprocess=function.preprocess,
        predict_preprocessed=lambda columns: loss.value(function.predict_preprocessed(columns)),
        feature_of_column=function.feature_of_column,
        linked=function.form and _followed_by(function.form, loss),
        curve_arguments=function.curve_arguments,
        graph_gradient=function.graph_gradient and function.graph_gradient.followed_by(loss),
    )
