"""Integrate along the straight paths from baseline rows to records, in a given number of steps.

At the middle of each step, a feature is credited with the change in output as it alone crosses the step. Nothing
makes these add up, so the residual is a real test. A feature without a gradient, or missing at either end, is
switched halfway along instead, which cuts each path into two legs.
"""

from typing import NamedTuple

import numpy as np

from onnxplain.engine.arrays import Bools, Columns, Floats, Ints, Rows
from onnxplain.engine.attribution.game import Game
from onnxplain.engine.attribution.gradients.switches import rows_for_switches, switch_gains
from onnxplain.engine.jit import kernel, lean_kernel
from onnxplain.engine.model.function import Function
from onnxplain.engine.model.mixing import predict_swaps
from onnxplain.engine.model.narrow_bends import turns_unseen

MIN_STEPS_FOR_ERRORS = 6  # three on each leg, to see how the slope bends
_CHUNK_CELLS = 1 << 16
# The three points of a step.
_START = 0
MIDDLE = 1
_END = 2


class Integrals(NamedTuple):
    """Means over each record's paths."""

    values: Floats  # (records, features), as are the next two
    squares: Floats  # of the paths' values
    errors: Floats  # NaN with too few steps to estimate them
    # The root sum of squares of the steps' own residuals, which cannot cancel. NaN if a spike may lie between steps.
    step_residuals: Floats


def integrate(game: Game, rows: Rows, baseline: Rows, steps: int) -> Integrals:
    """Integrate from every baseline row to every record. `steps` is even."""
    count, width = rows.shape
    values, squares, errors = np.zeros((3, count, width))
    found = Integrals(values=values, squares=squares, errors=errors, step_residuals=np.zeros(count))
    function = game.function
    is_differentiable = game.features.is_differentiable
    features = is_differentiable.nonzero()[0]
    swaps = _swaps(game)
    max_paths = max(1, _CHUNK_CELLS // (steps * width))
    chunk_size = max(1, max_paths // len(baseline))
    for first in range(0, count, chunk_size):
        records = rows[first : first + chunk_size]
        gains = np.zeros((len(records), steps, len(swaps)))
        hides_spike = np.zeros(len(records), bool)
        for start in range(0, len(baseline), max_paths):
            points, switched = points_on_paths(records, baseline[start : start + max_paths], is_differentiable, steps)
            hides_spike |= _hides_spike(function, points[:, :, MIDDLE]).reshape(len(records), -1).any(axis=1)
            columns = function.preprocess_all(points)
            by_step = columns.reshape(-1, *columns.shape[2:])
            outputs = predict_swaps(function.predict_preprocessed, by_step[:, MIDDLE], by_step[:, _START::_END], swaps)
            outputs = outputs.reshape(len(points), steps, 2, -1)  # (paths, steps, start or end, swaps)
            switched_gains = _switches(game, switched, columns, outputs)
            _add_paths(outputs, switched_gains, features, len(baseline), gains, found, first)
        _estimate_errors(gains, features, found, first)
        found.step_residuals[first + np.flatnonzero(hides_spike)] = np.nan
    return found


def _hides_spike(function: Function, middles: Rows) -> Bools:
    """`middles` is (paths, steps, features)."""
    if function.curve_arguments is None:
        return np.zeros(len(middles), bool)
    arguments = function.curve_arguments(middles.reshape(-1, middles.shape[-1]))
    return turns_unseen(arguments.reshape(*middles.shape[:2], -1))


def _swaps(game: Game) -> Bools:
    """Return each differentiable feature's columns, and last all columns: that gives the output at a step's ends."""

    def build() -> Bools:
        own_columns = game.function.columns_of(game.features.is_differentiable)
        return np.vstack([own_columns, np.ones(len(game.column_players), bool)])

    return game.cached("path_swaps", build)


def rows_on_a_path(game: Game, steps: int, switches: Ints | int) -> Ints | int:
    """Count the model rows on one path: two for each swap at each step, and those for its switches."""
    return 2 * steps * len(_swaps(game)) + rows_for_switches(switches)


@kernel
def points_on_paths(records: Rows, baseline: Rows, is_differentiable: Bools, steps: int) -> tuple[Rows, Bools]:
    """Return each step's start, middle and end, (paths, steps, 3, features), and what is switched, (paths, features).

    The paths go record by record.
    """
    points = np.empty((len(records) * len(baseline), steps, 3, len(is_differentiable)))
    switched = np.empty((len(points), len(is_differentiable)), np.bool_)
    for path in range(len(points)):
        record = records[path // len(baseline)]
        start = baseline[path % len(baseline)]
        for feature in range(len(is_differentiable)):
            origin = start[feature]
            gap = record[feature] - origin
            switches = not is_differentiable[feature] or np.isnan(gap)
            switched[path, feature] = switches
            for step in range(steps):
                held = origin if 2 * step < steps else record[feature]
                for at in range(3):
                    points[path, step, at, feature] = held if switches else origin + gap * ((step + at / 2) / steps)
    return points, switched


def _switches(game: Game, switched: Bools, points: Columns, outputs: Floats) -> Floats:
    """Return each path's gains from the features that it switches, (paths, features)."""
    if not switched.any():
        return np.zeros(switched.shape)
    function = game.function
    half = points.shape[1] // 2
    before = points[:, half - 1, _END]
    after = points[:, half, _START]
    jumps = outputs[:, half, 0, -1] - outputs[:, half - 1, 1, -1]
    return switch_gains(function.predict_preprocessed, function.feature_of_column, switched, before, after, jumps)


@kernel
def _add_paths(
    outputs: Floats, values: Floats, features: Ints, paths: int, gains: Floats, found: Integrals, first: int
) -> None:
    """Add some of each record's `paths` to its means. `values` holds the switches' gains, and takes the steps'."""
    for path in range(len(outputs)):
        record = path // (len(outputs) // len(gains))
        for step in range(gains.shape[1]):
            for swap in range(gains.shape[2]):
                gain = outputs[path, step, 1, swap] - outputs[path, step, 0, swap]
                gains[record, step, swap] += gain / paths
                if swap < len(features):
                    values[path, features[swap]] += gain
        for feature in range(values.shape[1]):
            found.values[first + record, feature] += values[path, feature] / paths
            found.squares[first + record, feature] += values[path, feature] ** 2 / paths


@kernel
def _estimate_errors(gains: Floats, features: Ints, found: Integrals, first: int) -> None:
    """Estimate each feature's error, and the steps' residuals. `gains` is (records from `first` on, steps, swaps)."""
    for record in range(len(gains)):
        for swap in range(len(features)):
            found.errors[first + record, features[swap]] = _midpoint_error(gains[record, :, swap])
        squares = 0.0
        for step in range(gains.shape[1]):
            residual = -gains[record, step, -1]
            for swap in range(len(features)):
                residual += gains[record, step, swap]
            squares += residual**2
        found.step_residuals[first + record] = squares**0.5


@lean_kernel
def _midpoint_error(gains: Floats) -> float:
    """Return the midpoint rule's error, from the second differences of one feature's gains along a path.

    On a curve, a step's error is a 24th of its second difference, and these add up. At kinks they add as noise does.
    """
    steps = len(gains)
    if steps < MIN_STEPS_FOR_ERRORS:
        return np.nan
    leg = steps // 2
    total = 0.0
    squares = 0.0
    for step in range(steps):
        if 0 < step % leg < leg - 1:
            second_difference = gains[step - 1] - 2 * gains[step] + gains[step + 1]
            total += second_difference
            squares += second_difference**2
    scale = steps / (steps - 4)  # The two end steps of each leg have no second difference.
    return float(scale * abs(total) / 24 + (scale * squares / 24) ** 0.5)
