"""Integrated gradients by finite differences, with the steps doubled until the error is within a tolerance."""

import numpy as np

from onnxplain.contract.methods import IntegratedGradients
from onnxplain.engine.arrays import Rows
from onnxplain.engine.attribution.estimate import Estimate, require_budget
from onnxplain.engine.attribution.game import AttributionInput
from onnxplain.engine.attribution.gradients.path_means import MIN_PATHS, Refined, convergence, path_estimate
from onnxplain.engine.attribution.gradients.paths import MIN_STEPS_FOR_ERRORS, integrate, rows_on_a_path
from onnxplain.engine.model.finite_differences import EPSILON

_STEPS = 24  # on a lone path; several need fewer each, since their errors cancel
_MAX_STEPS = 1 << 16
_PATIENCE = 128  # an error that so many times the steps have hardly cut comes from a jump or a kink
_MAX_CELLS = 1 << 22  # on one path, which is held in memory whole


def integrated_gradients(inputs: AttributionInput, options: IntegratedGradients) -> Estimate:
    first_steps, baseline = _plan(inputs, options)
    refined = _refine(inputs, options, baseline, first_steps)
    return path_estimate(inputs, baseline, refined, "midpoint_differences")


def _plan(inputs: AttributionInput, options: IntegratedGradients) -> tuple[int, Rows]:
    """Choose the first round's steps, and the baseline rows that the budget gives a path."""
    game = inputs.game
    spare = options.budget - 1
    paths, max_switches = game.baseline.shape
    steps = options.steps or max(MIN_STEPS_FOR_ERRORS, int(_STEPS / paths**0.5))
    steps += steps % 2
    if not options.steps:
        min_steps = 2 if paths <= MIN_PATHS else MIN_STEPS_FOR_ERRORS
        while steps > min_steps and paths * rows_on_a_path(game, steps, max_switches) > spare:
            steps -= 2
    cost = int(rows_on_a_path(game, steps, max_switches))
    require_budget(options.budget, 1 + cost * min(paths, MIN_PATHS), f"paths of {steps} steps")
    if paths * cost <= spare:
        return steps, game.baseline
    return steps, inputs.random().permutation(game.baseline)[: spare // cost]


def _refine(inputs: AttributionInput, options: IntegratedGradients, baseline: Rows, first_steps: int) -> Refined:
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
        is_finite = np.isfinite(integrals.values).all(axis=1)
        tolerances, errors = convergence(integrals, inputs.outputs, game.baseline_value, options.tolerance or 0.0)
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
        pending = np.flatnonzero(is_finite & ~converged & ~stalled & (wanted <= options.budget) & helps)
        if len(pending) == 0 or steps > max_steps:
            break
        for whole, part in zip(integrals, integrate(game, rows[pending], baseline, steps), strict=True):
            whole[pending] = part
        steps_used[pending] = steps
        spent[pending] = wanted[pending]
    return Refined(
        integrals=integrals,
        steps=steps_used,
        model_rows=spent,
        tolerances=tolerances,
        converged=converged,
        exact=np.zeros(len(rows), bool),
        runs_along_kink=np.zeros(len(rows), bool),
    )
