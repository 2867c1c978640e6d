"""Integrated gradients from each baseline row, with the steps doubled until the error is within a tolerance."""

from functools import partial

import numpy as np

from onnxplain.contract.methods import IntegratedGradients
from onnxplain.engine.arrays import Floats, Rows
from onnxplain.engine.attribution.gradients.finite_differences import EPSILON
from onnxplain.engine.attribution.gradients.paths import (
    MIN_STEPS_TO_JUDGE,
    Integrals,
    integrate,
    points_on_paths,
    rows_on_a_path,
)
from onnxplain.engine.attribution.question import Estimate, Flag, Question, require_budget, require_finite
from onnxplain.engine.jit import kernel

_STEPS = 24  # on a lone path; several need fewer each, since their errors cancel
_MAX_STEPS = 1 << 16
_PATIENCE = 128  # an error that so many times the steps have hardly cut comes from a jump or a kink
_MAX_CELLS = 1 << 22  # on one path, which is held in memory whole
_MIN_PATHS = 32  # for a standard error, where the baseline's rows have to be sampled
_TOLERANCE = 0.02
_PATHS_TO_JUDGE = 16
_NOT_CONVERGED = (
    "The residual or a value's error is still above the tolerance. Raise method.budget; if that does not help, the "
    "path crosses a jump, runs along a kink or is lost in float32 rounding, so use 'shapley'."
)


def integrated_gradients(question: Question, options: IntegratedGradients) -> Estimate:
    game, rows, outputs, count = question.game, question.rows, question.outputs, len(question.rows)
    steps, baseline = _plan(question, options)
    always = game.cached("switched", lambda: ~game.axes.has_slope | np.isnan(game.baseline).any(axis=0))
    switches = (always | np.isnan(rows)).sum(axis=1)
    found, used = integrate(game, rows, baseline, steps), np.full(count, steps)
    spent = np.asarray(1 + len(baseline) * rows_on_a_path(game, steps, switches))
    first_steps, first_errors = steps, None
    while True:
        require_finite(found.values)
        tolerances, errors = _standing(found, outputs, game.baseline_value, options.tolerance or 0.0)
        if (converged := errors <= tolerances).all():
            break
        first_errors = errors if first_errors is None else first_errors
        stalled = (steps >= _PATIENCE * first_steps) & (errors > first_errors / 4)
        steps *= 2
        wanted = spent + len(baseline) * rows_on_a_path(game, steps, switches)
        # Each step adds its own rounding error, so past some point more of them only do harm.
        helps = np.isnan(errors) | (EPSILON / 4 * np.abs(outputs) * (steps / len(baseline)) ** 0.5 <= tolerances)
        pending = (~converged & ~stalled & (wanted <= options.budget) & helps).nonzero()[0]
        if not len(pending) or steps > min(_MAX_STEPS, _MAX_CELLS // rows.shape[1]):
            break
        for whole, part in zip(found, integrate(game, rows[pending], baseline, steps), strict=True):
            whole[pending] = part
        used[pending], spent[pending] = steps, wanted[pending]
    std_errors, paths = None, np.full(count, len(baseline))
    if unseen := 1 - len(baseline) / len(game.baseline):
        variances = (found.squares - found.values**2).clip(min=0) * unseen / (len(baseline) - 1)
        std_errors = game.players.totals(np.sqrt(variances))  # for a group, an upper bound
    return Estimate(
        game.players.totals(found.values),
        std_errors,
        np.zeros(count, bool),
        ["midpoint_differences"] * count,
        spent,
        details={"numerical_error": game.players.totals(found.errors)},
        diagnostics={"steps": used, "tolerance": tolerances, "converged": converged, "samples": paths},
        flags=[Flag("not_converged", _NOT_CONVERGED, ~converged)],
        perturbed=partial(_sample_of_points, question, baseline),
    )


def _plan(question: Question, options: IntegratedGradients) -> tuple[int, Rows]:
    """Choose the first round's steps, and the baseline rows that the budget gives a path."""
    game, spare = question.game, options.budget - 1
    paths, most_switches = game.baseline.shape
    steps = options.steps or max(MIN_STEPS_TO_JUDGE, int(_STEPS / paths**0.5))
    steps += steps % 2
    floor = 2 if paths <= _MIN_PATHS else MIN_STEPS_TO_JUDGE
    while not options.steps and steps > floor and paths * rows_on_a_path(game, steps, most_switches) > spare:
        steps -= 2
    cost = int(rows_on_a_path(game, steps, most_switches))
    require_budget(options.budget, 1 + cost * min(paths, _MIN_PATHS), f"paths of {steps} steps")
    if paths * cost <= spare:
        return steps, game.baseline
    return steps, question.random().permutation(game.baseline)[: spare // cost]


@kernel
def _standing(found: Integrals, outputs: Floats, baseline_value: float, tolerance: float) -> tuple[Floats, Floats]:
    """Return each record's tolerance, if none is given, and the largest of the errors that must be within it."""
    tolerances, errors = np.empty(len(outputs)), np.empty(len(outputs))
    for record in range(len(outputs)):
        residual, squares, largest = baseline_value - outputs[record], 0.0, found.misses[record]
        for feature in range(found.values.shape[1]):
            value = found.values[record, feature]
            residual, squares = residual + value, squares + value**2
            largest = np.maximum(largest, found.errors[record, feature])
        # A record beside its baseline has values that are all rounding.
        tolerances[record] = tolerance or max(_TOLERANCE * squares**0.5, 32 * EPSILON * abs(outputs[record]))
        errors[record] = np.maximum(largest, abs(residual))
    return tolerances, errors


def _sample_of_points(question: Question, baseline: Rows, index: int) -> Rows:
    paths = min(len(baseline), _PATHS_TO_JUDGE)
    starts, steps = baseline[np.linspace(0, len(baseline) - 1, paths).astype(int)], max(8, 32 // paths) // 2 * 2
    points, _ = points_on_paths(question.rows[index : index + 1], starts, question.game.axes.has_slope, steps)
    return points[:, :, 1].reshape(-1, starts.shape[1])
