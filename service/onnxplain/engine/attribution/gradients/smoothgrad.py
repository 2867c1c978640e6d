"""SmoothGrad: the mean gradient over noisy copies of a record."""

import numpy as np

from onnxplain.contract.methods import SmoothGrad
from onnxplain.engine.arrays import Columns, Floats, Rows
from onnxplain.engine.attribution.estimate import Estimate, require_budget, require_finite
from onnxplain.engine.attribution.game import AttributionInput
from onnxplain.engine.attribution.gradients.gradient import (
    BY_DIFFERENCES,
    BY_GRAPH,
    graph_gradient_for,
    no_gradient_flag,
)
from onnxplain.engine.jit import kernel
from onnxplain.engine.model.differentiation.graph_gradient import GraphGradient
from onnxplain.engine.model.finite_differences import float32_step

# A difference across a step is itself a mean of gradients. At this share of the noise it adds 0.3% to its spread.
_STEP = 1 / 16
_CHUNK_CELLS = 1 << 17


def smoothgrad(inputs: AttributionInput, options: SmoothGrad) -> Estimate:
    game = inputs.game
    rows = inputs.rows
    graph = graph_gradient_for(inputs, options)
    is_differentiable = game.features.is_differentiable
    for_differences = 2 * int(is_differentiable.sum())
    require_budget(
        options.budget, 1 + options.samples * (1 if graph else for_differences), f"{options.samples} samples"
    )
    has_gradient = is_differentiable & ~np.isnan(rows)
    noise = np.where(has_gradient, options.noise * game.features.spreads(rows), 0)
    normal = inputs.random().standard_normal((options.samples, rows.shape[1]))

    def noisy_copies(index: int) -> Rows:
        return np.asarray(rows[index] + normal * noise[index])

    values, deviations, steps = np.full((3, *rows.shape), np.nan)
    if graph and len(rows):
        _from_graph(graph, rows, noise, normal, values, deviations)
    # The chain rule can give zero times infinity where the output has a slope, so differences also follow a failure.
    is_differenced = (has_gradient & ~np.isfinite(values)).any(axis=1) | (graph is None)
    model_rows = 1 + options.samples * ((graph is not None) + is_differenced * for_differences)
    require_budget(options.budget, int(model_rows.max(initial=0)), f"{options.samples} samples")
    for index in np.flatnonzero(is_differenced).tolist():
        steps[index] = float32_step(rows[index], np.where(has_gradient[index], noise[index] * _STEP, 1))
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
        algorithms=np.where(is_differenced, BY_DIFFERENCES, BY_GRAPH).tolist(),
        model_rows=model_rows,
        details={"step": np.where(has_gradient, steps, np.nan), "noise": np.where(has_gradient, noise, np.nan)},
        diagnostics={"samples": np.full(len(rows), options.samples)},
        flags=[no_gradient_flag(values)],
        perturbed=noisy_copies,
    )


def _from_graph(
    graph: GraphGradient, rows: Rows, noise: Floats, normal: Floats, means: Floats, deviations: Floats
) -> None:
    """The columns are affine in the features, so the noise is added to them, and a record is preprocessed once."""
    columns = graph.columns.of_rows(rows).astype(np.float64)
    scales = np.ascontiguousarray(noise[:, graph.columns.features] * graph.columns.slopes)
    draws = np.ascontiguousarray(normal[:, graph.columns.features])
    chunk_size = max(1, _CHUNK_CELLS // draws.size)
    for first in range(0, len(rows), chunk_size):
        chunk = slice(first, first + chunk_size)
        copies = np.empty((len(columns[chunk]) * len(draws), columns.shape[1]), graph.network.dtype)
        _add_noise(columns[chunk], scales[chunk], draws, copies)
        (gradients,) = graph.gradient(copies)
        _moments(gradients, means[chunk], deviations[chunk])


@kernel
def _add_noise(columns: Floats, scales: Floats, draws: Floats, copies: Columns) -> None:
    for record in range(len(columns)):
        centre = columns[record]
        scale = scales[record]
        for sample in range(len(draws)):
            copy = copies[record * len(draws) + sample]
            draw = draws[sample]
            for column in range(len(centre)):
                copy[column] = centre[column] + scale[column] * draw[column]


@kernel
def _moments(gradients: Columns, means: Floats, deviations: Floats) -> None:
    """`gradients` has each record's samples in turn. They are measured from the first, so that no digits cancel."""
    samples = len(gradients) // len(means)
    for record in range(len(means)):
        first = gradients[record * samples].astype(np.float64)
        totals = np.zeros(len(first))
        squares = np.zeros(len(first))
        for sample in range(samples):
            gradient = gradients[record * samples + sample]
            for feature in range(len(first)):
                gap = gradient[feature] - first[feature]
                totals[feature] += gap
                squares[feature] += gap * gap
        for feature in range(len(first)):
            means[record, feature] = first[feature] + totals[feature] / samples
            variance = (squares[feature] - totals[feature] ** 2 / samples) / (samples - 1)
            deviations[record, feature] = np.sqrt(max(variance, 0.0))
