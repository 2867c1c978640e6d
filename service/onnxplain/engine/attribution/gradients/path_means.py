"""What both ways of integrating gradients share: the mean over paths, the test of convergence, and the result."""

from functools import partial
from typing import NamedTuple

import numpy as np

from onnxplain.engine.arrays import Bools, Floats, Ints, Rows
from onnxplain.engine.attribution.estimate import Estimate, Flag
from onnxplain.engine.attribution.game import AttributionInput
from onnxplain.engine.attribution.gradients.paths import MIDDLE, Integrals, points_on_paths
from onnxplain.engine.jit import kernel
from onnxplain.engine.model.finite_differences import EPSILON

MIN_PATHS = 32  # for a standard error, where the baseline's rows have to be sampled
TOLERANCE = 0.02
_SUPPORT_SAMPLE_PATHS = 16
_NOT_CONVERGED = (
    "The residual or a value's error is still above the tolerance. Raise method.budget; if that does not help, the "
    "path crosses a jump, runs along a kink or is lost in float32 rounding, so use 'shapley'."
)
_ALONG_KINK = (
    "A path runs along a kink, where the gradient does not exist, so the features that meet there may share their "
    "credit in other ways. Use 'shapley'."
)


class Refined(NamedTuple):
    """The integrals after the last round. The other fields are by record."""

    integrals: Integrals
    steps: Ints
    model_rows: Ints
    tolerances: Floats
    converged: Bools
    exact: Bools
    runs_along_kink: Bools


def path_estimate(inputs: AttributionInput, baseline: Rows, refined: Refined, algorithm: str) -> Estimate:
    """`baseline` holds the rows that got a path. A record with any value that is no number gets NaN for all."""
    game = inputs.game
    count = len(inputs.rows)
    integrals = refined.integrals
    is_finite = np.isfinite(integrals.values).all(axis=1, keepdims=True)
    std_errors = None
    unseen = 1 - len(baseline) / len(game.baseline)
    if unseen:
        variances = (integrals.squares - integrals.values**2).clip(min=0) * unseen / (len(baseline) - 1)
        std_errors = game.players.totals(np.sqrt(variances))  # for a group, an upper bound
    return Estimate(
        values=np.where(is_finite, game.players.totals(integrals.values), np.nan),
        std_errors=std_errors,
        exact=refined.exact & (not unseen),
        algorithms=[algorithm] * count,
        model_rows=refined.model_rows,
        details={"numerical_error": game.players.totals(integrals.errors)},
        diagnostics={
            "steps": refined.steps,
            "tolerance": refined.tolerances,
            "converged": refined.converged,
            "samples": np.full(count, len(baseline)),
        },
        flags=[
            Flag("not_converged", _NOT_CONVERGED, ~refined.converged),
            Flag("kink", _ALONG_KINK, refined.runs_along_kink),
        ],
        perturbed=partial(_sample_of_points, inputs, baseline),
    )


@kernel
def convergence(found: Integrals, outputs: Floats, baseline_value: float, tolerance: float) -> tuple[Floats, Floats]:
    """Return each record's tolerance, if none is given, and the largest of the errors that must be within it."""
    tolerances = np.empty(len(outputs))
    errors = np.empty(len(outputs))
    for record in range(len(outputs)):
        residual = baseline_value - outputs[record]
        squares = 0.0
        largest = found.step_residuals[record]
        for feature in range(found.values.shape[1]):
            value = found.values[record, feature]
            residual += value
            squares += value**2
            largest = np.maximum(largest, found.errors[record, feature])
        # A record beside its baseline has values that are all rounding.
        tolerances[record] = tolerance or max(TOLERANCE * squares**0.5, 32 * EPSILON * abs(outputs[record]))
        errors[record] = np.maximum(largest, abs(residual))
    return tolerances, errors


def _sample_of_points(inputs: AttributionInput, baseline: Rows, index: int) -> Rows:
    paths = min(len(baseline), _SUPPORT_SAMPLE_PATHS)
    starts = baseline[np.linspace(0, len(baseline) - 1, paths).astype(int)]
    steps = max(8, 32 // paths) // 2 * 2
    points, _ = points_on_paths(inputs.rows[index : index + 1], starts, inputs.game.features.is_differentiable, steps)
    return points[:, :, MIDDLE].reshape(-1, starts.shape[1])
