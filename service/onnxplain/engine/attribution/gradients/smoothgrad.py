"""SmoothGrad: the mean gradient over noisy copies of a record."""

import numpy as np

from onnxplain.contract.methods import SmoothGrad
from onnxplain.engine.arrays import Rows
from onnxplain.engine.attribution.gradients.finite_differences import float32_step, nudge
from onnxplain.engine.attribution.gradients.gradient import no_gradient_flag
from onnxplain.engine.attribution.question import Estimate, Question, require_budget, require_finite

# A difference across a step is itself a mean of gradients. At this share of the noise it adds 0.3% to its spread.
_STEP = 1 / 16


def smoothgrad(question: Question, options: SmoothGrad) -> Estimate:
    game, rows, count = question.game, question.rows, len(question.rows)
    cost = 1 + 2 * options.samples * int(game.axes.has_slope.sum())
    require_budget(options.budget, cost, f"{options.samples} samples")
    sloped = game.axes.has_slope & ~np.isnan(rows)
    noise = np.where(sloped, options.noise * game.axes.spreads(rows), 0)
    normal = question.random().standard_normal((options.samples, rows.shape[1]))

    def copies(index: int) -> Rows:
        return np.asarray(rows[index] + normal * noise[index])

    (values, errors), moved = np.full((2, *rows.shape), np.nan), game.axes.has_slope
    steps = float32_step(rows, np.where(sloped, noise * _STEP, 1))
    for index, step in enumerate(steps):
        outputs = nudge(game, copies(index), np.array([[step, -step]]).repeat(options.samples, axis=0))
        slopes = (outputs[:, 0] - outputs[:, 1]) / (2 * step[moved])
        values[index, moved], errors[index, moved] = slopes.mean(axis=0), slopes.std(axis=0, ddof=1)
    values[~sloped] = errors[~sloped] = np.nan
    require_finite(np.where(sloped, values, 0))
    return Estimate(
        values,
        errors / options.samples**0.5,
        np.zeros(count, bool),
        ["finite_differences"] * count,
        np.full(count, cost),
        details={"step": np.where(sloped, steps, np.nan), "noise": np.where(sloped, noise, np.nan)},
        diagnostics={"samples": np.full(count, options.samples)},
        flags=[no_gradient_flag(values)],
        perturbed=copies,
    )
