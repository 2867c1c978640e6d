"""Integrated gradients of a graph's own gradient. Each path is taken alone, within its share of the budget."""

import math
from typing import NamedTuple

import numpy as np

from onnxplain.contract.methods import IntegratedGradients
from onnxplain.engine.arrays import Floats, Rows
from onnxplain.engine.attribution.estimate import Estimate
from onnxplain.engine.attribution.game import AttributionInput
from onnxplain.engine.attribution.gradients.legs import Ends, Legs, add_by_owner, legs_between
from onnxplain.engine.attribution.gradients.path_means import MIN_PATHS, TOLERANCE, Refined, convergence, path_estimate
from onnxplain.engine.attribution.gradients.paths import Integrals
from onnxplain.engine.attribution.gradients.quadrature import (
    LegIntegrals,
    integrate_by_quadrature,
    integrate_exactly,
    nodes_on_a_piece,
)
from onnxplain.engine.attribution.gradients.switches import rows_for_switches
from onnxplain.engine.model.differentiation.graph_gradient import GraphGradient
from onnxplain.engine.model.finite_differences import EPSILON

_STEPS = 24  # on a lone path; several need fewer each, since their errors cancel
_CHUNK_CELLS = 1 << 19
# A chunk of legs is held in memory whole, so none may take more than this many times the usual points.
_MAX_GROWTH = 32
_FEW_POINTS = 128
# A leg is refined to this share of the tolerance. A smooth one gets there in a round or two.
_AIM = 1 / 10
_SMOOTH_AIM = 1 / 100
# The residual of an exact result is rounding: no more than this share of the numbers that make it up.
_ROUNDING = 1e-4


class Plan(NamedTuple):
    baseline: Rows  # the rows that get a path
    parts: int  # that a leg starts in
    usual_points: int  # on a leg
    max_points: int


def plan(graph: GraphGradient, inputs: AttributionInput, options: IntegratedGradients) -> Plan | None:
    """Allow each path two legs, and each leg a kink at every unit. Return None if the budget cannot."""
    baseline = inputs.game.baseline
    nodes = nodes_on_a_piece(graph)
    steps = options.steps or _STEPS / len(baseline) ** 0.5
    parts = 1 if graph.linked_sum else math.ceil(steps / nodes)
    usual_points = nodes * (parts + len(graph.units.offsets) - 1)
    for_switches = 2 * baseline.shape[1]
    paths = min(len(baseline), (options.budget - 1) // (2 * usual_points + for_switches))
    if paths < min(len(baseline), MIN_PATHS):
        return None
    if paths < len(baseline):
        baseline = inputs.random().permutation(baseline)[:paths]
    usual_points = max(usual_points, _FEW_POINTS)
    affordable = ((options.budget - 1) // paths - for_switches) // 2
    return Plan(baseline, parts, usual_points, min(affordable, _MAX_GROWTH * usual_points))


def integrated_gradients(
    graph: GraphGradient, plan: Plan, inputs: AttributionInput, options: IntegratedGradients
) -> Estimate:
    game = inputs.game
    count, width = inputs.rows.shape
    paths = len(plan.baseline)
    starts = _ends(graph, plan.baseline)
    ends = _ends(graph, inputs.rows) if count else starts
    values, squares, errors = np.zeros((3, count, width))
    points, model_rows, unresolved, along_kinks = np.zeros((4, count), int)

    chunk_size = max(1, _CHUNK_CELLS // (plan.usual_points * starts.columns.shape[1]))
    for first in range(0, count * paths, chunk_size):
        records, origins = np.divmod(np.arange(first, min(first + chunk_size, count * paths)), paths)
        legs = legs_between(graph, starts.take(origins), ends.take(records), game.features.is_differentiable)
        found = _integrate(graph, plan, legs, options.tolerance, inputs.outputs[records[legs.paths]])
        by_path = legs.switch_gains
        errors_by_path = np.zeros(by_path.shape)
        add_by_owner(by_path, legs.paths, np.ones(len(legs.paths)), found.values)
        add_by_owner(errors_by_path, legs.paths, np.ones(len(legs.paths)), found.errors)
        for totals, terms in ((values, by_path), (squares, by_path**2), (errors, errors_by_path)):
            add_by_owner(totals, records, np.full(len(records), 1 / paths), terms)
        np.add.at(points, records[legs.paths], found.points)
        np.add.at(model_rows, records, rows_for_switches(legs.switches) + 2 * (legs.switches > 0))
        unresolved[records[legs.paths[~found.is_resolved]]] = 1
        along_kinks[records[legs.paths[found.runs_along_kink]]] = 1

    integrals = Integrals(values=values, squares=squares, errors=errors, step_residuals=np.zeros(count))
    # The residual of a sample of paths is measured from their own starts.
    start_value = game.baseline_value if plan.baseline is game.baseline else game.function.predict(plan.baseline).mean()
    tolerances, misses = convergence(integrals, inputs.outputs, start_value, options.tolerance or 0.0)
    sizes = np.sqrt(squares).sum(axis=1) + np.abs(inputs.outputs) + abs(start_value)
    is_exact = (graph.linked_sum is not None) & (unresolved + along_kinks == 0) & (misses <= _ROUNDING * sizes)
    refined = Refined(
        integrals=integrals,
        steps=-(-points // paths),
        model_rows=1 + points + model_rows,
        tolerances=tolerances,
        converged=(misses <= tolerances) & (unresolved == 0),
        exact=is_exact,
        runs_along_kink=along_kinks > 0,
    )
    algorithm = "linear_pieces" if graph.linked_sum else "gauss_legendre"
    return path_estimate(inputs, plan.baseline, refined, algorithm)


def _ends(graph: GraphGradient, rows: Rows) -> Ends:
    return Ends(rows, graph.columns.of_rows(rows).astype(np.float64))


def _integrate(graph: GraphGradient, plan: Plan, legs: Legs, tolerance: float | None, outputs: Floats) -> LegIntegrals:
    """`outputs` holds that of each leg's record."""
    if graph.linked_sum is not None:
        return integrate_exactly(graph, graph.linked_sum, legs, plan.max_points)
    is_smooth = graph.network.is_smooth_between_kinks and len(graph.units.offsets) == 1

    def allowed_errors(values: Floats) -> Floats:
        norms = np.sqrt((values**2).sum(axis=1))
        aims = (_SMOOTH_AIM if is_smooth else _AIM) * (TOLERANCE * norms if tolerance is None else tolerance)
        return np.asarray(np.maximum(aims, 8 * EPSILON * (norms + np.abs(outputs))))

    return integrate_by_quadrature(graph, legs, plan.parts, plan.max_points, allowed_errors)
