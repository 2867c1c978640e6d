"""Explain a model that has learnt nothing, and see that the attributions change with it.

These are the two randomisation tests of Adebayo et al. (2018), "Sanity Checks for Saliency Maps".
"""

import numpy as np

from onnxplain.engine.arrays import Floats
from onnxplain.engine.model.model import Model
from onnxplain.errors import InvalidRequest, NotApplicable, listing
from onnxplain.reports.audit.context import AuditContext
from onnxplain.reports.audit.distances import normalised_l1, shape_distance
from onnxplain.reports.audit.experiment import Applicability, Criterion, Experiment, Measurement
from onnxplain.reports.audit.scrambling import has_parameters, randomised_engine

_DONORS = 8
_DRAWS = 20
_PROBE_ROWS = 16
# Unrelated models have a distance of about 0.7. A nearer one has not forgotten enough to prove anything.
_MIN_DISTANCE = 0.5
_MIN_SHAPE_DISTANCE = 1 / 3


def check_comparable(context: AuditContext, other: Model) -> None:
    """Refuse a shuffled-label model that cannot be asked the same question."""
    ours = context.model.features
    theirs = other.features
    if [(feature.name, feature.is_text) for feature in ours] != [(feature.name, feature.is_text) for feature in theirs]:
        raise InvalidRequest(
            f"The shuffled-label model must take the same features in the same order: {listing(ours.names)}. "
            f"It takes {listing(theirs.names)}."
        )
    if context.scale not in other.info.scales or other.info.classes != context.model.info.classes:
        raise InvalidRequest(
            f"The shuffled-label model must have the same classes, and the scale {context.scale!r}. "
            "Train and export it as the audited model was."
        )


def _following(context: AuditContext, other: Model, block: range) -> Floats:
    """Return how far the attributions move, as a share of how far the model's own responses do."""
    rows = context.rows[block]
    donors = context.donors(block, _DONORS)
    values = context.own(block).values, context.explain(rows, other).values
    silent = np.isnan(values[0])  # as a gradient is on a category
    responses = [np.where(silent, np.nan, context.responses(rows, donors, model)) for model in (None, other)]
    # Values that are only rescaled to sum to the new output must not count as changed. But where one player has
    # nearly all the effect in both models, size and sign are all that can change.
    reshaped = shape_distance(*responses)
    by_shape = shape_distance(*values) / reshaped.clip(min=_MIN_SHAPE_DISTANCE)
    by_size = normalised_l1(*values) / normalised_l1(*responses).clip(min=_MIN_DISTANCE)
    return np.asarray(np.where(reshaped >= _MIN_SHAPE_DISTANCE, by_shape, by_size).clip(max=1))


def _randomised_model(context: AuditContext) -> Model:
    """Draw until the model has changed: a small graph may be shuffled into itself, or into a division by zero."""
    block = range(min(_PROBE_ROWS, len(context.rows)))
    rows = context.rows[block]
    donors = context.donors(block, _DONORS)
    before = context.responses(rows, donors)
    for draw in range(_DRAWS):
        model = context.on_baseline().with_graph(randomised_engine(context.model, context.random(2, draw)))
        try:
            after = context.responses(rows, donors, model)
        except NotApplicable:  # The scrambled graph has no scale `raw`.
            continue
        if np.isfinite(after).all() and normalised_l1(before, after).mean() >= _MIN_DISTANCE:
            return model
    raise NotApplicable(f"None of {_DRAWS} scrambles of the graph gave a working model that responds differently.")


def _applicability_of_parameters(context: AuditContext) -> Applicability:
    return (
        Applicability()
        if has_parameters(context.model)
        else Applicability((), "No weights or leaves were found in the graph.")
    )


def _measure_parameters(context: AuditContext, _: int, block: range) -> Measurement:
    randomised = context.variant("randomised", lambda: _randomised_model(context))
    return Measurement({"parameter_randomisation": _following(context, randomised, block)})


def _applicability_of_labels(context: AuditContext) -> Applicability:
    if context.shuffled_label_model is None:
        return Applicability((), "Train the same model on shuffled labels, and give it as `shuffled_label_model`.")
    is_same = context.shuffled_label_model.info.model_hash == context.model.info.model_hash
    return Applicability(note="The twin is the audited model's own file." if is_same else None)


def _measure_labels(context: AuditContext, _: int, block: range) -> Measurement:
    other = context.shuffled_label_model
    assert other is not None
    shuffled = context.variant("shuffled", lambda: context.on_baseline().with_graph(other.engine, other.head))
    return Measurement({"label_randomisation": _following(context, shuffled, block)})


_MEASURE = "How far the attributions move {}, as a share of how far the model's own responses move."
PARAMETERS = Experiment(
    criteria=[
        Criterion(
            name="parameter_randomisation",
            measure=_MEASURE.format("when the weights or leaves are scrambled"),
            passes_if=">=",
            limit=0.5,
        )
    ],
    applicability=_applicability_of_parameters,
    measure=_measure_parameters,
)
LABELS = Experiment(
    criteria=[
        Criterion(
            name="label_randomisation",
            measure=_MEASURE.format("on the twin that was trained on shuffled labels"),
            passes_if=">=",
            limit=0.5,
        )
    ],
    applicability=_applicability_of_labels,
    measure=_measure_labels,
)
