"""Integrate along the straight paths from baseline rows to records, in a given number of steps.

At the middle of each step, a feature is credited with the change in output as it alone crosses the step. Nothing
makes these add up, so the residual is a real test. A feature without a slope, or missing at either end, is switched
halfway along instead, which cuts each path into two legs.
"""

from typing import NamedTuple

import numpy as np

from onnxplain.engine.arrays import Bools, Columns, Floats, Ints, Rows
from onnxplain.engine.attribution.mixing import prepare_all, swap_each
from onnxplain.engine.attribution.question import Game
from onnxplain.engine.jit import kernel

MIN_STEPS_TO_JUDGE = 6  # three on each leg, to see how the slope bends
_CELLS_AT_ONCE = 1 << 16
_START, _MIDDLE, _END = 0, 1, 2


class Integrals(NamedTuple):
    """Means over each record's paths."""

    values: Floats  # (records, features), as are the next two
    squares: Floats  # of the paths' values
    errors: Floats  # NaN with too few steps to judge
    misses: Floats  # the root sum of squares of the steps' own residuals, which cannot cancel


def integrate(game: Game, rows: Rows, baseline: Rows, steps: int) -> Integrals:
    """`steps` is even."""
    count, width = rows.shape
    found = Integrals(np.zeros(rows.shape), np.zeros(rows.shape), np.zeros(rows.shape), np.zeros(count))
    sloped = game.axes.has_slope.nonzero()[0]
    # After the features' own swaps, one of every column gives the output at each end of a step.
    swaps = game.cached("steps", lambda: np.vstack([game.slope_columns, np.ones(len(game.column_players), bool)]))
    at_once = max(1, _CELLS_AT_ONCE // (steps * width))
    records_at_once = max(1, at_once // len(baseline))
    for first in range(0, count, records_at_once):
        block = rows[first : first + records_at_once]
        gains = np.zeros((len(block), steps, len(swaps)))
        for start in range(0, len(baseline), at_once):
            points, switched = points_on_paths(block, baseline[start : start + at_once], game.axes.has_slope, steps)
            prepared = prepare_all(game.function, points)
            by_step = prepared.reshape(-1, *prepared.shape[2:])
            outputs = swap_each(game.function, by_step[:, _MIDDLE], by_step[:, _START::_END], swaps)
            outputs = outputs.reshape(len(points), steps, 2, -1)
            _add_paths(
                outputs, _switches(game, switched, prepared, outputs), sloped, len(baseline), gains, found, first
            )
        _judge(gains, sloped, found, first)
    return found


def rows_on_a_path(game: Game, steps: int, switches: Ints | int) -> Ints | int:
    """Count the model rows on one path."""
    return 2 * steps * (len(game.slope_columns) + 1) + 2 * (switches - (switches > 0))


@kernel
def points_on_paths(records: Rows, baseline: Rows, has_slope: Bools, steps: int) -> tuple[Rows, Bools]:
    """Return each step's start, middle and end, (paths, steps, 3, features), and what is switched, (paths, features).

    The paths go record by record.
    """
    points = np.empty((len(records) * len(baseline), steps, 3, len(has_slope)))
    switched = np.empty((len(points), len(has_slope)), np.bool_)
    for path in range(len(points)):
        record, start = records[path // len(baseline)], baseline[path % len(baseline)]
        for feature in range(len(has_slope)):
            origin, gap = start[feature], record[feature] - start[feature]
            switched[path, feature] = switches = not has_slope[feature] or gap != gap
            for step in range(steps):
                held = origin if 2 * step < steps else record[feature]
                for at in range(3):
                    points[path, step, at, feature] = held if switches else origin + gap * ((step + at / 2) / steps)
    return points, switched


def _switches(game: Game, switched: Bools, points: Columns, outputs: Floats) -> Floats:
    """Return each path's gains from the features that it switches, (paths, features)."""
    gains, half = np.zeros(switched.shape), points.shape[1] // 2
    if not switched.any():
        return gains
    # Paths with the same switches go together, so that none runs a row that its own record does not need.
    for pattern in np.unique(switched, axis=0) if (switched != switched[0]).any() else switched[:1]:
        if pattern.any():
            alike = (switched == pattern).all(axis=1).nonzero()[0]
            before, after = points[alike, half - 1, _END], points[alike, half, _START]
            change = outputs[alike, half, 0, -1] - outputs[alike, half - 1, 1, -1]
            gains[alike[:, None], pattern] = _switch(game, pattern.nonzero()[0], before, after, change[:, None])
    return gains


def _switch(game: Game, features: Ints, before: Columns, after: Columns, change: Floats) -> Floats:
    """Switch the features one by one, in their order and in its reverse, and return each one's mean gain."""
    leading = np.cumsum(features[:, None] == game.function.feature_of_column, axis=0)[:-1] > 0
    outputs = swap_each(game.function, before, after[:, None], np.concatenate([leading, ~leading]))[:, 0]
    leads = np.concatenate([-change, outputs[:, : len(leading)] - outputs[:, len(leading) :], change], axis=1)
    return (leads[:, 1:] - leads[:, :-1]) / 2


@kernel
def _add_paths(
    outputs: Floats, values: Floats, sloped: Ints, paths: int, gains: Floats, found: Integrals, first: int
) -> None:
    """Add some of each record's `paths` to its means. `values` holds the switches' gains, and takes the steps'."""
    for path in range(len(outputs)):
        record = path // (len(outputs) // len(gains))
        for step in range(gains.shape[1]):
            for swap in range(gains.shape[2]):
                gain = outputs[path, step, 1, swap] - outputs[path, step, 0, swap]
                gains[record, step, swap] += gain / paths
                if swap < len(sloped):
                    values[path, sloped[swap]] += gain
        for feature in range(values.shape[1]):
            found.values[first + record, feature] += values[path, feature] / paths
            found.squares[first + record, feature] += values[path, feature] ** 2 / paths


@kernel
def _judge(gains: Floats, sloped: Ints, found: Integrals, first: int) -> None:
    """Judge each feature's error by how its gains bend from step to step: curves add up, and kinks add as noise."""
    steps = gains.shape[1]
    seen = steps / (steps - 4) if steps >= MIN_STEPS_TO_JUDGE else np.nan  # a leg's end steps have no bend
    for record in range(len(gains)):
        for swap in range(len(sloped)):
            total = squares = 0.0
            for step in range(steps):
                if 0 < step % (steps // 2) < steps // 2 - 1:
                    bend = gains[record, step - 1, swap] - 2 * gains[record, step, swap] + gains[record, step + 1, swap]
                    total, squares = total + bend, squares + bend**2
            found.errors[first + record, sloped[swap]] = seen * abs(total) / 24 + (seen * squares / 24) ** 0.5
        squares = 0.0
        for step in range(steps):
            miss = -gains[record, step, -1]
            for swap in range(len(sloped)):
                miss += gains[record, step, swap]
            squares += miss**2
        found.misses[first + record] = squares**0.5
