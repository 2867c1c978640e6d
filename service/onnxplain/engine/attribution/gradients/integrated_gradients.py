"""Integrated gradients from each baseline row, with the steps doubled until the error is within a tolerance."""

from functools import partial
from typing import NamedTuple

import numpy as np

from onnxplain.contract.methods import IntegratedGradients
from onnxplain.engine.arrays import Bools, Floats, Ints, Rows
from onnxplain.engine.attribution.estimate import Estimate, Flag, require_budget, require_finite
from onnxplain.engine.attribution.game import AttributionInput
from onnxplain.engine.attribution.gradients.paths import (
    MIDDLE,
    MIN_STEPS_FOR_ERRORS,
    Integrals,
    integrate,
    points_on_paths,
    rows_on_a_path,
)
from onnxplain.engine.jit import kernel
from onnxplain.engine.model.finite_differences import EPSILON

_STEPS = 24  # on a lone path; several need fewer each, since their errors cancel
_MAX_STEPS = 1 << 16
_PATIENCE = 128  # an error that so many times the steps have hardly cut comes from a jump or a kink
_MAX_CELLS = 1 << 22  # on one path, which is held in memory whole
_MIN_PATHS = 32  # for a standard error, where the baseline's rows have to be sampled
_TOLERANCE = 0.02
_SUPPORT_SAMPLE_PATHS = 16
_NOT_CONVERGED = (
    "The residual or a value's error is still above the tolerance. Raise method.budget; if that does not help, the "
    "path crosses a jump, runs along a kink or is lost in float32 rounding, so use 'shapley'."
)


class _Refined(NamedTuple):
    """The integrals after the last round. The other fields are by record."""

    integrals: Integrals
    steps: Ints
    model_rows: Ints
    tolerances: Floats
    converged: Bools


def integrated_gradients(inputs: AttributionInput, options: IntegratedGradients) -> Estimate:
    game = inputs.game
    count = len(inputs.rows)
    first_steps, baseline = _plan(inputs, options)
    refined = _refine(inputs, options, baseline, first_steps)
    integrals = refined.integrals
    std_errors = None
    unseen = 1 - len(baseline) / len(game.baseline)
    if unseen:
        variances = (integrals.squares - integrals.values**2).clip(min=0) * unseen / (len(baseline) - 1)
        std_errors = game.players.totals(np.sqrt(variances))  # for a group, an upper bound
    return Estimate(
        values=game.players.totals(integrals.values),
        std_errors=std_errors,
        exact=np.zeros(count, bool),
        algorithms=["midpoint_differences"] * count,
        model_rows=refined.model_rows,
        details={"numerical_error": game.players.totals(integrals.errors)},
        diagnostics={
            "steps": refined.steps,
            "tolerance": refined.tolerances,
            "converged": refined.converged,
            "samples": np.full(count, len(baseline)),
        },
        flags=[Flag("not_converged", _NOT_CONVERGED, ~refined.converged)],
        perturbed=partial(_sample_of_points, inputs, baseline),
    )


def _plan(inputs: AttributionInput, options: IntegratedGradients) -> tuple[int, Rows]:
    """Choose the first round's steps, and the baseline rows that the budget gives a path."""
    game = inputs.game
    spare = options.budget - 1
    paths, max_switches = game.baseline.shape
    steps = options.steps or max(MIN_STEPS_FOR_ERRORS, int(_STEPS / paths**0.5))
    steps += steps % 2
    if not options.steps:
        min_steps = 2 if paths <= _MIN_PATHS else MIN_STEPS_FOR_ERRORS
        while steps > min_steps and paths * rows_on_a_path(game, steps, max_switches) > spare:
            steps -= 2
    cost = int(rows_on_a_path(game, steps, max_switches))
    require_budget(options.budget, 1 + cost * min(paths, _MIN_PATHS), f"paths of {steps} steps")
    if paths * cost <= spare:
        return steps, game.baseline
    return steps, inputs.random().permutation(game.baseline)[: spare // cost]


def _refine(inputs: AttributionInput, options: IntegratedGradients, baseline: Rows, first_steps: int) -> _Refined:
    """Integrate, and double the steps for each record that has not converged, while that is affordable and helps."""
    game = inputs.game
    rows = inputs.rows
    always_switched = game.cached(
        "always_switched", lambda: ~game.features.is_differentiable | np.isnan(game.baseline).any(axis=0)
    )
    switches = (always_switched | np.isnan(rows)).sum(axis=1)
    max_steps = min(_MAX_STEPS, _MAX_CELLS // rows.shape[1])

    steps = first_steps
    integrals = integrate(game, rows, baseline, steps)
    steps_used = np.full(len(rows), steps)
    spent = np.asarray(1 + len(baseline) * rows_on_a_path(game, steps, switches))
    first_errors = None
    while True:
        require_finite(integrals.values)
        tolerances, errors = _convergence(integrals, inputs.outputs, game.baseline_value, options.tolerance or 0.0)
        converged = errors <= tolerances
        if converged.all():
            break
        if first_errors is None:
            first_errors = errors
        stalled = (steps >= _PATIENCE * first_steps) & (errors > first_errors / 4)
        steps *= 2
        wanted = spent + len(baseline) * rows_on_a_path(game, steps, switches)
        # Each step adds its own rounding error, so past some point more of them only do harm.
        rounding = EPSILON / 4 * np.abs(inputs.outputs) * (steps / len(baseline)) ** 0.5
        helps = np.isnan(errors) | (rounding <= tolerances)
        pending = np.flatnonzero(~converged & ~stalled & (wanted <= options.budget) & helps)
        if len(pending) == 0 or steps > max_steps:
            break
        for whole, part in zip(integrals, integrate(game, rows[pending], baseline, steps), strict=True):
            whole[pending] = part
        steps_used[pending] = steps
        spent[pending] = wanted[pending]
    return _Refined(integrals=integrals, steps=steps_used, model_rows=spent, tolerances=tolerances, converged=converged)


@kernel
def _convergence(found: Integrals, outputs: Floats, baseline_value: float, tolerance: float) -> tuple[Floats, Floats]:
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
        tolerances[record] = tolerance or max(_TOLERANCE * squares**0.5, 32 * EPSILON * abs(outputs[record]))
        errors[record] = np.maximum(largest, abs(residual))
    return tolerances, errors


def _sample_of_points(inputs: AttributionInput, baseline: Rows, index: int) -> Rows:
    paths = min(len(baseline), _SUPPORT_SAMPLE_PATHS)
    starts = baseline[np.linspace(0, len(baseline) - 1, paths).astype(int)]
    steps = max(8, 32 // paths) // 2 * 2
    points, _ = points_on_paths(inputs.rows[index : index + 1], starts, inputs.game.features.is_differentiable, steps)
    return points[:, :, MIDDLE].reshape(-1, starts.shape[1])
