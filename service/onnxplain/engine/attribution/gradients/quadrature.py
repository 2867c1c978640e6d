"""Integrate a graph's gradient along legs that are cut at the kinks of its piecewise-linear layers.

If the output is a link of one piecewise-linear sum, each piece has a closed form. Otherwise each piece gets
Gauss–Legendre nodes, and is halved until its error is small and no unit can have bent unseen between two nodes.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from onnxplain.engine.arrays import Bools, Floats, Ints
from onnxplain.engine.attribution.gradients.legs import Legs, add_by_owner, points_on_legs
from onnxplain.engine.jit import kernel
from onnxplain.engine.model.differentiation.graph_gradient import GraphGradient, LinkedSum
from onnxplain.engine.model.differentiation.kinks import Pieces, split_at_kinks
from onnxplain.engine.model.differentiation.path_gradients import weighted_gradients
from onnxplain.engine.model.narrow_bends import has_narrow_bend

_NODES = 8
_NODES_BETWEEN_KINKS = 3  # Those pieces are many, and short.
_SHORTEST = 2.0**-20  # Float32 hardly tells the nodes of a shorter piece apart.
_LEAST_SPAN = 1e-7  # of a link's secant, relative to the sum


class LegIntegrals(NamedTuple):
    values: Floats  # (legs, features), as is the next
    errors: Floats
    points: Ints  # how many gradients were taken
    is_resolved: Bools  # every bend that the units show was followed
    runs_along_kink: Bools


class _Rule(NamedTuple):
    nodes: Floats  # from 0 to 1
    weights: Floats
    error_weights: Floats  # (2, nodes): they give the two highest Legendre coefficients that the nodes show


def nodes_on_a_piece(graph: GraphGradient) -> int:
    if graph.linked_sum is not None:
        return 1
    return _NODES_BETWEEN_KINKS if len(graph.units.offsets) > _NODES else _NODES


def integrate_exactly(graph: GraphGradient, linked: LinkedSum, legs: Legs, max_points: int) -> LegIntegrals:
    """On a piece, the sum's gradient is constant, and the link's mean slope is its rise over the sum's."""
    pieces = split_at_kinks(graph.units, legs.origins, legs.moves, max_points)
    weights = pieces.ends - pieces.starts
    if linked.link is not None:
        weights *= _mean_slopes(linked.link, pieces.start_outputs, pieces.end_outputs)
    means = np.ascontiguousarray(weighted_gradients(graph.units, pieces, weights) @ graph.slopes)
    # The graph's own gradient shares the credit evenly along a kink, and can be had anywhere in a piece that bends.
    if (is_irregular := pieces.runs_along_kink | pieces.is_cut_short).any():
        chosen = is_irregular[pieces.paths]
        middles = points_on_legs(graph, legs, pieces.paths[chosen], (pieces.starts + pieces.ends)[chosen, None] / 2)
        (gradients,) = linked.sum.run(middles, "gradient", dtype=np.float64)
        means[is_irregular] = 0
        add_by_owner(means, pieces.paths[chosen], weights[chosen], gradients)
    return LegIntegrals(
        values=means * legs.changes,
        errors=np.zeros(means.shape),
        points=np.bincount(pieces.paths),
        is_resolved=~pieces.is_cut_short,
        runs_along_kink=pieces.runs_along_kink,
    )


def _mean_slopes(link: Callable[[Floats], Floats], starts: Floats, ends: Floats) -> Floats:
    middles = (starts + ends) / 2
    halves = np.maximum(np.abs(ends - starts) / 2, _LEAST_SPAN * np.maximum(np.abs(middles), 1))
    return np.asarray((link(middles + halves) - link(middles - halves)) / (2 * halves))


def integrate_by_quadrature(
    graph: GraphGradient, legs: Legs, parts: int, max_points: int, allowed_errors: Callable[[Floats], Floats]
) -> LegIntegrals:
    """Each leg starts in `parts` or more. `allowed_errors` gives each leg's from a first estimate of its values."""
    rule = _rule(nodes_on_a_piece(graph))
    count = len(legs.paths)
    pieces = split_at_kinks(graph.units, legs.origins, legs.moves, max_points // len(rule.nodes) - parts + 1)
    which, starts, lengths = _in_parts(pieces, parts)
    totals, total_errors = np.zeros((2, *legs.changes.shape))
    points = np.bincount(which) * len(rule.nodes)
    is_resolved = ~pieces.is_cut_short
    allowed = None
    while len(which):
        columns = points_on_legs(graph, legs, which, starts[:, None] + lengths[:, None] * rule.nodes)
        gradients, bends = graph.gradient(columns, "bends")
        values, errors = _apply_rule(rule, gradients, legs.changes, which, lengths)
        if allowed is None:
            first_values = np.zeros(totals.shape)
            add_by_owner(first_values, which, np.ones(len(which)), values)
            allowed = allowed_errors(first_values)
        is_narrow = has_narrow_bend(bends.reshape(len(which), len(rule.nodes), -1))
        is_coarse = errors.max(axis=1) > allowed[which] * np.sqrt(lengths)
        is_halved = (is_narrow | is_coarse) & (lengths > _SHORTEST)
        wanted = points + 2 * len(rule.nodes) * np.bincount(which[is_halved], minlength=count)
        is_halved &= (wanted <= max_points)[which]
        points = np.where(wanted <= max_points, wanted, points)
        is_resolved[which[is_narrow & ~is_halved]] = False
        is_kept = np.where(is_halved, 0.0, 1.0)
        add_by_owner(totals, which, is_kept, values)
        add_by_owner(total_errors, which, is_kept, errors)
        which = which[is_halved].repeat(2)
        halves = lengths[is_halved] / 2
        starts = np.column_stack([starts[is_halved], starts[is_halved] + halves]).ravel()
        lengths = halves.repeat(2)
    return LegIntegrals(totals, total_errors, points, is_resolved, pieces.runs_along_kink)


def _in_parts(pieces: Pieces, parts: int) -> tuple[Ints, Floats, Floats]:
    """Cut the pieces again at every multiple of 1 / `parts`. Return each one's leg, start and length."""
    firsts = np.floor(pieces.starts * parts).astype(int)
    counts = np.maximum(np.ceil(pieces.ends * parts).astype(int) - firsts, 1)
    cells = np.arange(counts.sum()) + (firsts + counts - counts.cumsum()).repeat(counts)
    starts = np.maximum(pieces.starts.repeat(counts), cells / parts)
    ends = np.minimum(pieces.ends.repeat(counts), (cells + 1) / parts)
    return pieces.paths.repeat(counts), starts, (ends - starts).clip(min=0)


@cache
def _rule(count: int) -> _Rule:
    nodes, weights = legendre.leggauss(count)
    degrees = np.array([count - 1, count - 2])
    coefficients = legendre.legvander(nodes, count - 1).T[degrees] * weights * (degrees[:, None] + 0.5)
    # With three nodes the lower degree is the plain slope, which says nothing of the error.
    return _Rule((nodes + 1) / 2, weights / 2, np.ascontiguousarray(coefficients * (degrees[:, None] > 1)))


@kernel
def _apply_rule(rule: _Rule, gradients: Floats, changes: Floats, legs: Ints, lengths: Floats) -> tuple[Floats, Floats]:
    """Return each piece's integrals and their errors, (pieces, features). `gradients` has a row for each node."""
    width = changes.shape[1]
    values = np.zeros((len(legs), width))
    errors = np.zeros((len(legs), width))
    next_highest = np.empty(width)
    for piece, leg in enumerate(legs):
        mean = values[piece]
        highest = errors[piece]
        next_highest[:] = 0
        for node in range(len(rule.nodes)):
            gradient = gradients[piece * len(rule.nodes) + node]
            weight = rule.weights[node]
            for_highest = rule.error_weights[0, node]
            for_next = rule.error_weights[1, node]
            for feature in range(width):
                mean[feature] += weight * gradient[feature]
                highest[feature] += for_highest * gradient[feature]
                next_highest[feature] += for_next * gradient[feature]
        for feature in range(width):
            change = changes[leg, feature] * lengths[piece]
            error = (abs(highest[feature]) + abs(next_highest[feature])) * abs(change) / 2
            values[piece, feature] = mean[feature] * change if change else 0
            errors[piece, feature] = error if change else 0
    return values, errors
