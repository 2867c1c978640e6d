"""Add up a piecewise-linear network's gradients on all the pieces of a path, without a pass for each piece.

A target's adjoint is the output's derivative by it. Switching a unit changes only the adjoints of what that unit
reads, so they are updated, not worked out afresh. The gradient is linear in the first layer's adjoints, so only their
weighted totals go through the first layer's weights, once.

Let `elapsed` be the weight of the pieces so far. The weighted total of a later target's adjoint over them is always
`adjoints × elapsed + corrections`. The total for a unit of the first layer is what the totals of its readers gained
while it was on, so it needs work only where that unit is switched.
"""

from typing import NamedTuple

import numpy as np

from onnxplain.engine.arrays import Bools, Floats
from onnxplain.engine.jit import inline_kernel, kernel, lean_kernel
from onnxplain.engine.model.differentiation.kinks import Pieces
from onnxplain.engine.model.differentiation.relu_units import ReluUnits, add_row


class _State(NamedTuple):
    """All but `scratch` are by target."""

    is_on: Bools
    if_on: Floats  # the adjoint that a target has while it is on
    adjoints: Floats
    corrections: Floats  # in the first layer: the total of the stretches that have ended, less the present one's start
    scratch: Floats  # by source, and zero between uses


@kernel
def weighted_gradients(units: ReluUnits, pieces: Pieces, weights: Floats) -> Floats:
    """Return (paths, columns): the sum over each path's pieces of their weights times the gradient."""
    size = len(units.offsets)
    sources = len(units.by_source.firsts)
    totals = np.empty((len(pieces.is_on_at_start), sources - (size - 1)))
    state = _State(np.zeros(size, np.bool_), np.zeros(size), np.zeros(size), np.zeros(size), np.zeros(sources))
    piece = 0
    switch = 0
    for path in range(len(totals)):
        _begin(units, pieces.is_on_at_start[path], state)
        elapsed = 0.0
        while piece < len(weights) and pieces.paths[piece] == path:
            while switch < pieces.switches_before[piece]:
                _switch(units, pieces.switched[switch], elapsed, state)
                switch += 1
            elapsed += weights[piece]
            piece += 1
        _finish(units, elapsed, state, totals[path])
    return totals


@lean_kernel
def _begin(units: ReluUnits, is_on: Bools, state: _State) -> None:
    for target in range(len(is_on)):
        state.is_on[target] = is_on[target]
        state.if_on[target] = 0
        state.adjoints[target] = 0
        state.corrections[target] = 0
    output = len(is_on) - 1
    state.is_on[output] = False
    state.if_on[output] = 1
    _switch(units, output, 0.0, state)


@lean_kernel
def _switch(units: ReluUnits, switched: int, elapsed: float, state: _State) -> None:
    sign = -1.0 if state.is_on[switched] else 1.0
    state.is_on[switched] = sign > 0
    columns = len(state.scratch) - (len(state.is_on) - 1)
    if switched < units.first_layer:
        state.corrections[switched] -= sign * _total_of_readers(units, columns + switched, elapsed, state)
        return
    unread = _change_adjoint(units, switched, sign * state.if_on[switched], elapsed, state)
    unit = switched - 1
    while unit >= unread:
        change = state.scratch[np.uint64(columns + unit)]
        state.scratch[np.uint64(columns + unit)] = 0
        state.if_on[np.uint64(unit)] += change
        if state.is_on[np.uint64(unit)] & (change != 0):
            unread = min(unread, _change_adjoint(units, unit, change, elapsed, state))
        unit -= 1


@inline_kernel
def _change_adjoint(units: ReluUnits, target: int, change: float, elapsed: float, state: _State) -> int:
    """Pass the change back to the units past the first layer that the target reads. Return the first of them."""
    state.adjoints[target] += change
    state.corrections[target] -= change * elapsed
    runs = units.by_target
    columns = len(state.scratch) - (len(state.is_on) - 1)
    first = max(runs.firsts[target], columns + units.first_layer)
    start = runs.starts[target] + first - runs.firsts[target]
    if start >= runs.starts[target + 1]:
        return len(state.is_on)
    for at in range(np.uint64(runs.starts[target + 1] - start)):
        state.scratch[np.uint64(first) + at] += change * runs.weights[np.uint64(start) + at]
    return int(first - columns)


@inline_kernel
def _total_of_readers(units: ReluUnits, source: int, elapsed: float, state: _State) -> float:
    runs = units.by_source
    start = np.uint64(runs.starts[source])
    first = np.uint64(runs.firsts[source])
    total = 0.0
    for at in range(np.uint64(runs.starts[source + 1]) - start):
        total += runs.weights[start + at] * (state.adjoints[first + at] * elapsed + state.corrections[first + at])
    return total


@lean_kernel
def _finish(units: ReluUnits, elapsed: float, state: _State, by_column: Floats) -> None:
    totals = state.scratch
    for target in range(units.first_layer, len(state.is_on)):
        total = state.adjoints[target] * elapsed + state.corrections[target]
        if total:
            add_row(units.by_target, target, total, totals)
    for unit in range(units.first_layer):
        total = state.corrections[unit] + (totals[len(by_column) + unit] if state.is_on[unit] else 0.0)
        if total:
            add_row(units.by_target, unit, total, totals)
    for column in range(len(by_column)):
        by_column[column] = totals[column]
    totals[:] = 0
