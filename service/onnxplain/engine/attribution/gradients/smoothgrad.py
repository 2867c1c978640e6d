"""SmoothGrad: the mean gradient over noisy copies of a record."""

import numpy as np

from onnxplain.contract.methods import SmoothGrad
from onnxplain.engine.arrays import Rows
from onnxplain.engine.attribution.estimate import Estimate, require_budget, require_finite
from onnxplain.engine.attribution.game import AttributionInput
from onnxplain.engine.attribution.gradients.gradient import no_gradient_flag
from onnxplain.engine.model.finite_differences import float32_step

# A difference across a step is itself a mean of gradients. At this share of the noise it adds 0.3% to its spread.
_STEP = 1 / 16


def smoothgrad(inputs: AttributionInput, options: SmoothGrad) -> Estimate:
    game = inputs.game
    rows = inputs.rows
    is_differentiable = game.features.is_differentiable
    model_rows = 1 + 2 * options.samples * int(is_differentiable.sum())
    require_budget(options.budget, model_rows, f"{options.samples} samples")
    has_gradient = is_differentiable & ~np.isnan(rows)
    noise = np.where(has_gradient, options.noise * game.features.spreads(rows), 0)
    normal = inputs.random().standard_normal((options.samples, rows.shape[1]))

    def noisy_copies(index: int) -> Rows:
        return np.asarray(rows[index] + normal * noise[index])

    values, deviations = np.full((2, *rows.shape), np.nan)
    steps = float32_step(rows, np.where(has_gradient, noise * _STEP, 1))
    for index in range(len(rows)):
        gradients = game.function.gradient_over_steps(noisy_copies(index), steps[index], is_differentiable)
        values[index, is_differentiable] = gradients.mean(axis=0)
        deviations[index, is_differentiable] = gradients.std(axis=0, ddof=1)
    values[~has_gradient] = np.nan
    deviations[~has_gradient] = np.nan
    require_finite(np.where(has_gradient, values, 0))
    return Estimate(
        values=values,
        std_errors=deviations / options.samples**0.5,
        exact=np.zeros(len(rows), bool),
        algorithms=["finite_differences"] * len(rows),
        model_rows=np.full(len(rows), model_rows),
        details={"step": np.where(has_gradient, steps, np.nan), "noise": np.where(has_gradient, noise, np.nan)},
        diagnostics={"samples": np.full(len(rows), options.samples)},
        flags=[no_gradient_flag(values)],
        perturbed=noisy_copies,
    )
