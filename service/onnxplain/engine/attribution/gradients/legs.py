"""Straight paths from baseline rows to records, through a graph gradient's columns.

A feature without a gradient, or missing at either end, is switched halfway along, which cuts its path into two legs.
"""

from typing import NamedTuple

import numpy as np

from onnxplain.engine.arrays import Bools, Columns, Floats, Ints, Rows
from onnxplain.engine.attribution.gradients.switches import switch_gains
from onnxplain.engine.jit import kernel
from onnxplain.engine.model.differentiation.graph_gradient import GraphGradient


class Ends(NamedTuple):
    """One end of each path."""

    rows: Rows
    columns: Floats

    def take(self, indices: Ints) -> Ends:
        return Ends(self.rows[indices], self.columns[indices])


class Legs(NamedTuple):
    """A leg is the columns `origins + t * moves`, for t from 0 to 1. Each path's first leg has the path's index."""

    paths: Ints
    origins: Floats
    moves: Floats
    changes: Floats  # (legs, features): how far each feature moves
    switch_gains: Floats  # (paths, features)
    switches: Ints  # by path


def legs_between(graph: GraphGradient, starts: Ends, ends: Ends, is_differentiable: Bools) -> Legs:
    changes = ends.rows - starts.rows
    switched = ~is_differentiable | np.isnan(changes)
    moves = ends.columns - starts.columns
    paths = np.arange(len(changes))
    gains = np.zeros(changes.shape)
    cut = np.flatnonzero(switched.any(axis=1))
    if len(cut) == 0:
        return Legs(paths, starts.columns, moves, changes, gains, np.zeros(len(paths), int))

    is_held = switched[cut][:, graph.columns.features]
    moves[cut] = np.where(is_held, 0, moves[cut] / 2)
    changes[cut] = np.where(switched[cut], 0, changes[cut] / 2)
    before = starts.columns[cut] + moves[cut]
    after = np.where(is_held, ends.columns[cut], before)
    jumps = graph.predict(after) - graph.predict(before)
    dtype = graph.network.dtype
    gains[cut] = switch_gains(
        graph.predict, graph.columns.features, switched[cut], before.astype(dtype), after.astype(dtype), jumps
    )
    return Legs(
        paths=np.concatenate([paths, cut]),
        origins=np.concatenate([starts.columns, after]),
        moves=np.concatenate([moves, moves[cut]]),
        changes=np.concatenate([changes, changes[cut]]),
        switch_gains=gains,
        switches=switched.sum(axis=1),
    )


def points_on_legs(graph: GraphGradient, legs: Legs, which: Ints, along: Floats) -> Columns:
    """Return the columns at each t of `along`, (pieces, nodes), on each piece's leg."""
    points = np.empty((along.size, legs.origins.shape[1]), graph.network.dtype)
    _fill_points(legs.origins, legs.moves, which, along, points)
    return points


@kernel
def _fill_points(origins: Floats, moves: Floats, legs: Ints, along: Floats, points: Columns) -> None:
    for piece, leg in enumerate(legs):
        for node in range(along.shape[1]):
            t = along[piece, node]
            point = points[piece * along.shape[1] + node]
            origin = origins[leg]
            move = moves[leg]
            for column in range(len(point)):
                point[column] = origin[column] + t * move[column]


@kernel
def add_by_owner(totals: Floats, owners: Ints, weights: Floats, terms: Floats) -> None:
    """Add each weighted row of `terms` to its owner's total, in order, so that no total depends on the others."""
    for index, owner in enumerate(owners):
        total = totals[owner]
        term = terms[index]
        weight = weights[index]
        for at in range(len(total)):
            total[at] += weight * term[at]
