"""Change a record a little, in a way that the output hardly notices, and see that the attributions stay."""

import numpy as np

from onnxplain.engine.arrays import Floats, Rows
from onnxplain.reports.audit.context import AuditContext
from onnxplain.reports.audit.distances import normalised_l1
from onnxplain.reports.audit.experiment import Applicability, Criterion, Experiment, Measurement, not_applicable

# Of a value or of its feature's spread, whichever is less; and of the output's spread.
_SMALL = 0.01
_TRIES = 16


def _reach(context: AuditContext, rows: Rows) -> Floats:
    """Return how far each cell may move. A zero stays: it often means "none", which is no small thing to change."""
    spreads = np.ma.masked_invalid(context.rows).std(axis=0).filled(0)
    return np.asarray(_SMALL * np.minimum(np.abs(rows), spreads) * ~context.model.features.is_category)


def _whole(context: AuditContext) -> Floats:
    """Return whether each feature holds only whole numbers."""
    return np.asarray(~np.nan_to_num(context.rows % 1).any(axis=0))


def _applicability(context: AuditContext) -> Applicability:
    if not (_reach(context, context.rows) > 0.5 * _whole(context)).any():
        return not_applicable("Every feature is a category or a small whole number, so no change is small.")
    return Applicability(
        note=f"Amounts move by up to {_SMALL:.0%}, where that moves the output by under {_SMALL:.0%} of its spread."
    )


def _perturb(context: AuditContext, block: range) -> Rows:
    """Return (records, tries, features): valid rows that lie close to each record."""
    rows = context.rows[block]
    random = context.random(4, block.start)
    shape = (len(rows), _TRIES, rows.shape[1])
    # Later tries move fewer features, for the records whose output notices nearly anything.
    moves = random.uniform(-1, 1, shape) * (random.random(shape) < np.linspace(1, 0.2, _TRIES)[:, None])
    perturbed = rows[:, None] + moves * _reach(context, rows)[:, None]
    perturbed = np.where(_whole(context), perturbed.round(), perturbed).reshape(-1, shape[2])
    originals = rows.repeat(_TRIES, axis=0)
    context.model.formulas.without_context().derive(perturbed, originals)
    is_invalid = context.model.features.invalid(perturbed).any(axis=1, keepdims=True)
    return np.where(is_invalid, originals, perturbed).reshape(shape)


def _measure(context: AuditContext, _: int, block: range) -> Measurement:
    rows = context.rows[block]
    perturbed = _perturb(context, block)
    own = context.own(block)
    is_unnoticed = np.abs(context.predict(perturbed) - own.outputs[:, None]) <= _SMALL * context.spread
    is_usable = is_unnoticed & (np.abs(perturbed - rows[:, None]) > 0).any(axis=2)
    tested = np.flatnonzero(is_usable.any(axis=1))
    figures = np.full(len(rows), np.nan)
    if len(tested):
        first_usable = perturbed[tested, is_usable[tested].argmax(axis=1)]
        figures[tested] = normalised_l1(own.values[tested], context.explain(first_usable).values)
    return Measurement({"stability": figures})


STABILITY = Experiment(
    criteria=[
        Criterion(
            name="stability",
            measure="The share of the credit that differs after a small change that the output hardly notices.",
            passes_if="<=",
            limit=0.05,
        )
    ],
    applicability=_applicability,
    measure=_measure,
)
