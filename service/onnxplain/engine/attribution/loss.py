"""The loss scale: the model's loss on a record's true label, as a function of the record."""

from collections.abc import Callable, Sequence

import numpy as np

from onnxplain.contract.base import Label
from onnxplain.engine.arrays import Floats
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
        found = [
            next((one for one in classes if label in (one, str(one)) or str(label) == one), None) for label in labels
        ]
        message = f"This record's label must be one of the model's classes: {listing(classes)}."
    if faults := [Fault(message, record) for record, label in enumerate(found) if label is None]:
        raise InvalidRecords(faults)
    return [label for label in found if label is not None]


def loss_function(model: Model, label: Label | float) -> Function:
    """Return the squared error of a score, or the log loss of a classifier."""
    classes = model.head.classes
    if classes is None:
        return _then(model.function("score", None), lambda score: (score - float(label)) ** 2)
    # A model with one column scores class 1, and the other class has the rest.
    known = next((one for one in classes if one == label), classes[0])
    is_scored = label in classes
    if model.head.link is not None:
        return _then(model.function("logit", known), lambda logit: np.logaddexp(0, -logit if is_scored else logit))
    return _then(
        model.function("probability", known),
        lambda chance: -np.log(np.maximum(chance if is_scored else 1 - chance, _MIN_PROBABILITY)),
    )


def _then(function: Function, loss: Callable[[Floats], Floats]) -> Function:
    return Function(
        lambda rows: loss(function.predict(rows)),
        function.preprocess,
        lambda columns: loss(function.predict_preprocessed(columns)),
        function.feature_of_column,
    )
