"""Change a record a little, in a way that the output hardly notices, and see that the attributions stay."""

import numpy as np

from onnxplain.engine.arrays import Floats, Rows
from onnxplain.reports.audit.distances import gap
from onnxplain.reports.audit.subject import Subject
from onnxplain.reports.audit.trial import Measured, Setup, Trial, not_applicable

# Of a value or of its feature's spread, whichever is less; and of the output's spread.
_SMALL = 0.01
_TRIES = 16


def _reach(subject: Subject, rows: Rows) -> Floats:
    """Return how far each cell may move. A zero stays: it often means "none", which is no small thing to change."""
    spreads = np.ma.masked_invalid(subject.rows).std(axis=0).filled(0)
    return np.asarray(_SMALL * np.minimum(np.abs(rows), spreads) * ~subject.model.features.is_category)


def _whole(subject: Subject) -> Floats:
    return np.asarray(~np.nan_to_num(subject.rows % 1).any(axis=0))


def _set_up(subject: Subject) -> Setup:
    if not (_reach(subject, subject.rows) > 0.5 * _whole(subject)).any():
        return not_applicable("Every feature is a category or a small whole number, so no change is small.")
    return Setup(
        note=f"Amounts move by up to {_SMALL:.0%}, where that moves the output by under {_SMALL:.0%} of its spread."
    )


def _measure(subject: Subject, _: int, block: range) -> Measured:
    rows, model = subject.rows[block], subject.model
    # Later tries move fewer features, for the records whose output notices nearly anything.
    random, shape = subject.random(4, block.start), (len(rows), _TRIES, rows.shape[1])
    moves = random.uniform(-1, 1, shape) * (random.random(shape) < np.linspace(1, 0.2, _TRIES)[:, None])
    nudged = rows[:, None] + moves * _reach(subject, rows)[:, None]
    nudged = np.where(_whole(subject), nudged.round(), nudged).reshape(-1, shape[2])
    originals = rows.repeat(_TRIES, axis=0)
    model.formulas.derive(nudged, originals)
    nudged = np.where(model.features.invalid(nudged).any(axis=1, keepdims=True), originals, nudged).reshape(shape)
    own = subject.own(block)
    is_unnoticed = np.abs(subject.predict(nudged) - own.outputs[:, None]) <= _SMALL * subject.spread
    usable = is_unnoticed & (np.abs(nudged - rows[:, None]) > 0).any(axis=2)
    judged, figures = np.flatnonzero(usable.any(axis=1)), np.full(len(rows), np.nan)
    if len(judged):
        figures[judged] = gap(own.values[judged], subject.explain(nudged[judged, usable[judged].argmax(axis=1)]).values)
    return Measured({"stability": figures})


STABILITY = Trial(("stability",), _set_up, _measure)
