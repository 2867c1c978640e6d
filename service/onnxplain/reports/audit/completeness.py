"""Whether the values account for the output: by their sum, or by a surrogate's fit."""

import numpy as np

from onnxplain.contract.methods import Surrogate
from onnxplain.reports.audit.subject import Subject
from onnxplain.reports.audit.trial import Measured, Setup, Trial, not_applicable


def _set_up_sum(subject: Subject) -> Setup:
    method = subject.options.method
    if isinstance(method, Surrogate):
        return not_applicable("A surrogate is judged by its fit.")
    return Setup() if method.in_output_units else not_applicable("Slopes have different units, so they have no sum.")


def _measure_sum(subject: Subject, _: int, block: range) -> Measured:
    own = subject.own(block)
    if not np.isfinite(own.residuals).all():
        return Measured(obstacle="The model gives no finite output at the method's reference, so there is no residual.")
    # Without the spread, a record that lies at the baseline would fail on rounding alone.
    sizes = np.maximum(np.abs(own.outputs - own.baseline_values), subject.spread)
    return Measured({"completeness": np.abs(own.residuals) / np.where(sizes > 0, sizes, 1)})


def _set_up_fit(subject: Subject) -> Setup:
    return Setup() if isinstance(subject.options.method, Surrogate) else not_applicable("The method is no surrogate.")


def _measure_fit(subject: Subject, _: int, block: range) -> Measured:
    fits = subject.own(block).fits
    assert fits is not None
    return Measured({"surrogate_fit": fits})


SUM = Trial(("completeness",), _set_up_sum, _measure_sum)
FIT = Trial(("surrogate_fit",), _set_up_fit, _measure_fit)
