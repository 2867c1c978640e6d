"""Integrated gradients from each baseline row: of the graph's gradient, or else by finite differences."""

from onnxplain.contract.methods import IntegratedGradients
from onnxplain.engine.attribution.estimate import Estimate
from onnxplain.engine.attribution.game import AttributionInput
from onnxplain.engine.attribution.gradients import graph_paths, midpoint
from onnxplain.engine.attribution.gradients.gradient import graph_gradient_for


def integrated_gradients(inputs: AttributionInput, options: IntegratedGradients) -> Estimate:
    graph = graph_gradient_for(inputs, options)
    plan = graph and graph_paths.plan(graph, inputs, options)
    if graph is None or plan is None:
        return midpoint.integrated_gradients(inputs, options)
    return graph_paths.integrated_gradients(graph, plan, inputs, options)
