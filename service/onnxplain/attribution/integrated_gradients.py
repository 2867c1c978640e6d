"""Integrated gradients along the straight path from each baseline row, by finite differences.

At the middle of each step, a feature is credited with the change in output as it alone crosses the step. Nothing
makes these add up, so the residual is a real test. A feature without a slope, or missing at either end, is switched
halfway along instead, which cuts each path into two legs.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from onnxplain.arrays import Bools, Floats, Rows
from onnxplain.attribution.gradient import EPSILON
from onnxplain.attribution.mixing import prepare_all, swap_each
from onnxplain.attribution.question import Estimate, Flag, Game, Question, require_budget, require_finite
from onnxplain.contract.methods import IntegratedGradients

_STEPS = 24  # on a lone path; several need fewer each, since their errors cancel
_LEAST_STEPS = 6  # three on each leg, to see how the slope bends
_MOST_STEPS = 1 << 16
_LEAST_PATHS = 32  # for a standard error, where the baseline's rows have to be sampled
_TOLERANCE = 0.01
_CELLS_AT_ONCE = 1 << 17
_POINTS_TO_JUDGE = 128


class _Integrals(NamedTuple):
    values: Floats  # (records, features), as are the next two
    variances: Floats  # among the paths
    errors: Floats
    misses: Floats  # the root sum of squares of the steps' own residuals, which cannot cancel


def integrated_gradients(question: Question, options: IntegratedGradients) -> Estimate:
    game, rows, count = question.game, question.rows, len(question.rows)
    steps, baseline = _plan(question, options)
    found = _Integrals(*np.zeros((3, *rows.shape)), np.zeros(count))
    used, spent = np.zeros(count, int), np.ones(count, int)
    tolerances, converged, pending = np.zeros(count), np.zeros(count, bool), np.arange(count)
    switches = _switched(game, rows, np.isnan(baseline).any(axis=0)).sum(axis=1)
    while len(pending):
        for whole, part in zip(found, _integrate(game, rows[pending], baseline, steps), strict=True):
            whole[pending] = part
        require_finite(found.values)
        used[pending] = steps
        spent[pending] += len(baseline) * _cost(game, steps, switches[pending])
        tolerances[:] = options.tolerance or _TOLERANCE * np.linalg.norm(found.values, axis=1)
        residuals = np.abs(found.values.sum(axis=1) - (question.outputs - game.baseline_value))
        converged = np.max([residuals, found.misses, found.errors.max(axis=1)], axis=0) <= tolerances
        steps *= 2
        affordable = spent + len(baseline) * _cost(game, steps, switches) <= options.budget
        # Each step adds its own rounding error, so past some point more of them only do harm.
        helps = (EPSILON / 4 * np.abs(question.outputs) * (steps / len(baseline)) ** 0.5 <= tolerances) | (
            used < _LEAST_STEPS
        )
        pending = pending[(~converged & affordable & helps & (steps <= _MOST_STEPS))[pending]]
    sampled = 1 - len(baseline) / len(game.baseline)
    message = (
        "The residual or a value's error is still above the tolerance. Raise method.budget; if that does not help, the "
        "path crosses a jump, runs along a kink or is lost in float32 rounding, so use 'shapley'."
    )
    return Estimate(
        game.players.totals(found.values),
        game.players.totals(np.sqrt(found.variances * sampled / (len(baseline) - 1))) if sampled else None,
        np.zeros(count, bool),
        ["midpoint_differences"] * count,
        spent,
        details={"numerical_error": game.players.totals(found.errors)},
        diagnostics={"steps": used, "tolerance": tolerances, "converged": converged}
        | {"samples": np.full(count, len(baseline))},
        flags=[Flag("not_converged", message, ~converged)],
        perturbed=partial(_points_on_paths, question, baseline),
    )


def _plan(question: Question, options: IntegratedGradients) -> tuple[int, Rows]:
    """Choose the first round's steps, and the baseline rows that the budget gives a path."""
    game, spare = question.game, options.budget - 1
    paths, most_switches = len(game.baseline), game.baseline.shape[1]
    steps = options.steps or max(_LEAST_STEPS, int(_STEPS / paths**0.5))
    steps += steps % 2
    floor = 2 if paths <= _LEAST_PATHS else _LEAST_STEPS
    while not options.steps and steps > floor and paths * _cost(game, steps, most_switches) > spare:
        steps -= 2
    cost = int(_cost(game, steps, most_switches))
    require_budget(options.budget, 1 + cost * min(paths, _LEAST_PATHS), f"paths of {steps} steps")
    return steps, game.baseline if paths * cost <= spare else question.random().permutation(game.baseline)[
        : spare // cost
    ]


def _cost(game: Game, steps: int, switches: int | np.ndarray) -> np.ndarray:
    """Count the model rows on one path."""
    return np.asarray(steps * (2 * game.axes.has_slope.sum() + 1) + 2 + 2 * np.maximum(switches - 1, 0))


def _switched(game: Game, rows: Rows, missing_in_baseline: Bools) -> Bools:
    return np.asarray(~game.axes.has_slope | np.isnan(rows) | missing_in_baseline)


def _points(game: Game, records: Rows, baseline: Rows, along: Floats) -> Rows:
    """Return (paths, 2 legs, points, features), at shares of the whole path that are given as (2, points)."""
    ends = np.stack([baseline, records], axis=1)[:, :, None]
    line = baseline[:, None, None] + (records - baseline)[:, None, None] * along[..., None]
    return np.where(_switched(game, records, np.isnan(baseline))[:, None, None], ends, line)


def _integrate(game: Game, rows: Rows, baseline: Rows, steps: int) -> _Integrals:
    """Average over the paths, a few at a time."""
    count, width = rows.shape
    at_once = max(1, _CELLS_AT_ONCE // (steps * width))
    records_at_once = max(1, at_once // len(baseline))
    found = []
    for block in np.split(rows, range(records_at_once, count, records_at_once)):
        sums: list[Floats] = [np.zeros(1)] * 4
        for starts in np.split(baseline, range(at_once, len(baseline), at_once)):
            walked = _walk(game, block.repeat(len(starts), axis=0), np.tile(starts, (len(block), 1)), steps)
            by_record = [part.reshape(len(block), len(starts), *part.shape[1:]).sum(axis=1) for part in walked]
            sums = [total + part / len(baseline) for total, part in zip(sums, by_record, strict=True)]
        values, squares, gains, misses = sums
        misses = np.sqrt(np.square(misses).sum(axis=(1, 2)))
        found.append((values, (squares - values**2).clip(min=0), _errors(gains), misses))
    return _Integrals._make(map(np.concatenate, zip(*found, strict=True)))


def _walk(game: Game, records: Rows, baseline: Rows, steps: int) -> tuple[Floats, Floats, Floats, Floats]:
    """Return each path's values and their squares, its gains (paths, 2, steps / 2, features) and steps' residuals."""
    function, sloped, half = game.function, game.axes.has_slope, steps // 2
    along = np.arange(steps + 1) / (2 * steps) + np.array([[0], [0.5]])
    points = prepare_all(function, _points(game, records, baseline, along))
    width, edges = points.shape[-1], points[:, :, ::2]
    either_end = np.stack([edges[:, :, :-1], edges[:, :, 1:]], axis=3).reshape(-1, 2, width)
    crossed = swap_each(function, points[:, :, 1::2].reshape(-1, width), either_end, np.flatnonzero(sloped))
    gains = np.zeros((len(records), 2, half, len(sloped)))
    gains[..., sloped] = (crossed[:, 1] - crossed[:, 0]).reshape(len(records), 2, half, -1)
    outputs = function.finish(edges.reshape(-1, width)).reshape(len(records), 2, half + 1)
    values = gains.sum(axis=(1, 2))
    switched = _switched(game, records, np.isnan(baseline))
    # Paths with the same switches go together, so that none runs a row that its own record does not need.
    for pattern in np.unique(switched, axis=0) if (switched != switched[0]).any() else switched[:1]:
        if pattern.any():
            alike = np.flatnonzero((switched == pattern).all(axis=1))
            sides = edges[alike, 0, -1], edges[alike, 1, 0], outputs[alike, 0, -1], outputs[alike, 1, 0]
            values[alike[:, None], pattern] = _switch(game, np.flatnonzero(pattern), *sides)
    return values, values**2, gains, gains.sum(axis=3) - np.diff(outputs, axis=2)


def _switch(game: Game, features: np.ndarray, before: Floats, after: Floats, first: Floats, last: Floats) -> Floats:
    """Switch the features one by one, in their order and in its reverse, and return each one's mean gain."""
    leading = np.cumsum(features[:, None] == game.function.owners, axis=0)[:-1] > 0
    mixed = np.where(np.array([leading, ~leading])[:, None], after[:, None], before[:, None])
    outputs = game.function.finish(mixed.reshape(-1, mixed.shape[-1])) if len(leading) else np.empty(0)
    forward, backward = outputs.reshape(2, len(before), len(leading))
    ends = (last - first)[:, None]
    return np.diff(forward - backward, axis=1, prepend=-ends, append=ends) / 2


def _errors(gains: Floats) -> Floats:
    """Judge each feature's error by how its gains bend from step to step: curves add up, and kinks add as noise."""
    if gains.shape[2] < _LEAST_STEPS // 2:
        return np.full((len(gains), gains.shape[3]), np.nan)
    bends = np.diff(gains, n=2, axis=2)
    seen = gains.shape[2] / bends.shape[2]  # the steps at a leg's ends have no bend of their own
    return np.asarray(seen * np.abs(bends.sum(axis=(1, 2))) / 24 + np.sqrt(seen * (bends**2).sum(axis=(1, 2)) / 24))


def _points_on_paths(question: Question, baseline: Rows, index: int) -> Rows:
    paths = min(len(baseline), _POINTS_TO_JUDGE // 8)
    starts, each = baseline[np.linspace(0, len(baseline) - 1, paths).astype(int)], max(8, 32 // paths) // 2 * 2
    along = ((np.arange(each) + 0.5) / each).reshape(2, -1)
    records = np.broadcast_to(question.rows[index], starts.shape)
    return _points(question.game, records, starts, along).reshape(-1, starts.shape[1])
