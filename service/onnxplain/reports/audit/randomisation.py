"""Explain a model that has learnt nothing, and see that the attributions change with it."""

from copy import copy

import numpy as np

from onnxplain.engine.arrays import Floats
from onnxplain.engine.model.features.features import Features
from onnxplain.engine.model.model import Model
from onnxplain.errors import InvalidRequest, NotApplicable, listing
from onnxplain.reports.audit.distances import gap, shape_gap
from onnxplain.reports.audit.scrambling import has_parameters, scrambled_engine
from onnxplain.reports.audit.subject import Subject
from onnxplain.reports.audit.trial import Measured, Setup, Trial

_DONORS = 8
_DRAWS = 20
_TRIAL_ROWS = 16
# Unrelated models have a gap of about 0.7. One that is nearer than this has not forgotten enough to prove anything.
_FORGOTTEN = 0.5
_NEW_SHAPE = 1 / 3


def check_twin(subject: Subject, twin: Model) -> None:
    """Refuse a twin that cannot be asked the same question."""
    ours, theirs = subject.model.features, twin.features
    if [(feature.name, feature.is_text) for feature in ours] != [(feature.name, feature.is_text) for feature in theirs]:
        raise InvalidRequest(
            f"The shuffled-label model must take the same features in the same order: {listing(ours.names)}. "
            f"It takes {listing(theirs.names)}."
        )
    if subject.scale not in twin.info.scales or twin.info.classes != subject.model.info.classes:
        raise InvalidRequest(
            f"The shuffled-label model must have the same classes, and the scale {subject.scale!r}. "
            "Train and export it as the audited model was."
        )


def _following(subject: Subject, other: Model, block: range) -> Floats:
    """Return how far the attributions move, as a share of how far the model's own responses do."""
    rows, donors = subject.rows[block], subject.donors(block, _DONORS)
    values = subject.own(block).values, subject.explain(rows, other).values
    silent = np.isnan(values[0])  # as a gradient is on a category
    responses = [np.where(silent, np.nan, subject.responses(rows, donors, model)) for model in (None, other)]
    # Values that are only rescaled to sum to the new output must not count as changed. But where one player has
    # nearly all the effect in both models, size and sign are all that can change.
    reshaped = shape_gap(*responses)
    by_shape = shape_gap(*values) / reshaped.clip(min=_NEW_SHAPE)
    by_size = gap(*values) / gap(*responses).clip(min=_FORGOTTEN)
    return np.asarray(np.where(reshaped >= _NEW_SHAPE, by_shape, by_size).clip(max=1))


def _scrambled(subject: Subject) -> Model:
    """Draw until the model has changed: a small graph may be shuffled into itself, or into a division by zero."""
    block = range(min(_TRIAL_ROWS, len(subject.rows)))
    rows, donors = subject.rows[block], subject.donors(block, _DONORS)
    before = subject.responses(rows, donors)
    for draw in range(_DRAWS):
        model = subject.changed(engine=scrambled_engine(subject.model, subject.random(2, draw)))
        after = subject.responses(rows, donors, model)
        if np.isfinite(after).all() and gap(before, after).mean() >= _FORGOTTEN:
            return model
    raise NotApplicable(f"None of {_DRAWS} scrambles of the graph gave a working model that responds differently.")


def _twin(subject: Subject) -> Model:
    """Feed the twin's graph from our rows, whose categories it may number differently."""
    assert subject.twin is not None
    engine = copy(subject.twin.engine)
    engine.features = Features(subject.model.features, engine.features.ports)
    return subject.changed(engine=engine, head=subject.twin.head)


def _set_up_parameters(subject: Subject) -> Setup:
    return Setup() if has_parameters(subject.model) else Setup((), "No weights or leaves were found in the graph.")


def _measure_parameters(subject: Subject, _: int, block: range) -> Measured:
    scrambled = subject.variant("scrambled", lambda: _scrambled(subject))
    return Measured({"parameter_randomisation": _following(subject, scrambled, block)})


def _set_up_labels(subject: Subject) -> Setup:
    if subject.twin is None:
        return Setup((), "Train the same model on shuffled labels, and give it as `shuffled_label_model`.")
    is_same = subject.twin.info.model_hash == subject.model.info.model_hash
    return Setup(note="The twin is the audited model's own file." if is_same else None)


def _measure_labels(subject: Subject, _: int, block: range) -> Measured:
    twin = subject.variant("twin", lambda: _twin(subject))
    return Measured({"label_randomisation": _following(subject, twin, block)})


PARAMETERS = Trial(("parameter_randomisation",), _set_up_parameters, _measure_parameters)
LABELS = Trial(("label_randomisation",), _set_up_labels, _measure_labels)
