"""Integrated gradients from each baseline row: of the graph's gradient, or else by finite differences."""

from dataclasses import replace

import numpy as np

from onnxplain.contract.methods import IntegratedGradients
from onnxplain.engine.arrays import Ints
from onnxplain.engine.attribution.estimate import Estimate, join_estimates, require_finite
from onnxplain.engine.attribution.game import AttributionInput
from onnxplain.engine.attribution.gradients import graph_paths, midpoint
from onnxplain.engine.attribution.gradients.gradient import graph_gradient_for


def integrated_gradients(inputs: AttributionInput, options: IntegratedGradients) -> Estimate:
    graph = graph_gradient_for(inputs, options)
    plan = None if graph is None else graph_paths.plan(graph, inputs, options)
    if graph is None or plan is None:
        estimate = midpoint.integrated_gradients(inputs, options)
    else:
        estimate = graph_paths.integrated_gradients(graph, plan, inputs, options)
        if len(failed := np.flatnonzero(np.isnan(estimate.values).any(axis=1))):
            estimate = _with_differences(estimate, failed, inputs, options)
    require_finite(estimate.values)
    return estimate


def _with_differences(
    estimate: Estimate, failed: Ints, inputs: AttributionInput, options: IntegratedGradients
) -> Estimate:
    """The chain rule can give zero times infinity where the output has a slope, as in the root of a dead Relu."""
    chosen = replace(inputs, rows=inputs.rows[failed], outputs=inputs.outputs[failed])
    parts = [estimate, midpoint.integrated_gradients(chosen, options)]
    if any(part.std_errors is not None for part in parts):
        parts = [
            replace(part, std_errors=np.full(part.values.shape, np.nan)) if part.std_errors is None else part
            for part in parts
        ]
    order = np.arange(len(inputs.rows))
    order[failed] = len(order) + np.arange(len(failed))
    return join_estimates(parts, order)
