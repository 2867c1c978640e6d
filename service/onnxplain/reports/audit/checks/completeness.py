"""Whether the values account for the output: by their sum, or by a surrogate's fit."""

import numpy as np

from onnxplain.contract.methods import Surrogate
from onnxplain.reports.audit.context import AuditContext
from onnxplain.reports.audit.experiment import Applicability, Criterion, Experiment, Measurement, not_applicable


def _applicability_of_sum(context: AuditContext) -> Applicability:
    method = context.options.method
    if isinstance(method, Surrogate):
        return not_applicable("A surrogate is judged by its fit.")
    return (
        Applicability()
        if method.in_output_units
        else not_applicable("Slopes have different units, so they have no sum.")
    )


def _measure_sum(context: AuditContext, _: int, block: range) -> Measurement:
    own = context.own(block)
    if not np.isfinite(own.residuals).all():
        return Measurement(error="The model gives no finite output at the method's reference, so there is no residual.")
    # Without the spread, a record that lies at the baseline would fail on rounding alone.
    sizes = np.maximum(np.abs(own.outputs - own.baseline_values), context.spread)
    return Measurement({"completeness": np.abs(own.residuals) / np.where(sizes > 0, sizes, 1)})


def _applicability_of_fit(context: AuditContext) -> Applicability:
    return (
        Applicability()
        if isinstance(context.options.method, Surrogate)
        else not_applicable("The method is no surrogate.")
    )


def _measure_fit(context: AuditContext, _: int, block: range) -> Measurement:
    fits = context.own(block).fits
    assert fits is not None
    return Measurement({"surrogate_fit": fits})


SUM = Experiment(
    criteria=[
        Criterion(
            name="completeness",
            measure=(
                "The largest residual, as a share of the distance from the baseline or, if more, "
                "of the output's spread."
            ),
            passes_if="<=",
            limit=0.05,
            by_worst_row=True,
        )
    ],
    applicability=_applicability_of_sum,
    measure=_measure_sum,
)
FIT = Experiment(
    criteria=[
        Criterion(
            name="surrogate_fit",
            measure="The share of the output's variance on fresh neighbours that the fit explains.",
            passes_if=">=",
            limit=0.75,
        )
    ],
    applicability=_applicability_of_fit,
    measure=_measure_fit,
)
