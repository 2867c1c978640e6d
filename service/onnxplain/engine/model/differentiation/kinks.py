"""Cut straight paths into the pieces on which a piecewise-linear network is linear.

Every hinge is written with Relu units. Along a piece, each unit's argument is a line in the path's parameter t, so the
next kink is the nearest t at which one of these lines crosses zero. There the unit is switched, and the change in its
slope is passed on to the units that read it.
"""

from typing import NamedTuple

import numpy as np

from onnxplain.engine.arrays import Bools, Floats, Ints
from onnxplain.engine.jit import inline_kernel, kernel, lean_kernel
from onnxplain.engine.model.differentiation.relu_units import ReluUnits, add_row

# A unit runs along its kink if its argument stays within this share of the terms that move in it.
_ALONG = 1e-6
# A unit's number takes the place of its crossing's last bits. Crossings are ordered to one part in 10⁹ all the same.
_UNIT_BITS = (1 << 22) - 1


class Pieces(NamedTuple):
    """Stretches of t, from 0 to 1 on each path in turn."""

    paths: Ints
    starts: Floats
    ends: Floats
    start_outputs: Floats
    end_outputs: Floats
    is_cut_short: Bools  # by path: it has more pieces than were allowed, so its last one is not straight
    runs_along_kink: Bools  # by path
    is_on_at_start: Bools  # (paths, targets)
    switched: Ints  # the units, in the order in which they are switched
    switches_before: Ints  # by piece: how many of those came before it


class _Lines(NamedTuple):
    """Each target on the present piece is `intercepts + slopes * t`."""

    intercepts: Floats
    slopes: Floats
    is_on: Bools
    crossings: Floats  # the t at which a unit will next be switched, or infinity
    scratch: Floats  # zero between uses


@kernel
def split_at_kinks(units: ReluUnits, origins: Floats, moves: Floats, max_pieces: int) -> Pieces:
    """A path is the columns `origins + t * moves`."""
    size = len(units.offsets)
    lines = _Lines(np.empty(size), np.empty(size), np.zeros(size, np.bool_), np.full(size, np.inf), np.zeros(size))
    bits = lines.crossings.view(np.int64)
    paths = []
    stretches = []
    switched: list[int] = []
    switches_before = []
    is_on_at_start = np.empty((len(origins), size), np.bool_)
    is_cut_short = np.zeros(len(origins), np.bool_)
    runs_along_kink = np.zeros(len(origins), np.bool_)
    for path in range(len(origins)):
        _begin(units, origins[path], moves[path], lines)
        is_on_at_start[path] = lines.is_on
        may_be_level = True
        start = 0.0
        pieces = 0
        while start < 1:
            unit = _next_crossing(bits)
            end = min(max(lines.crossings[unit], start), 1.0)
            if start < end < 1 and pieces + 1 == max_pieces:
                is_cut_short[path] = True
                end = 1.0
            if end > start:
                paths.append(path)
                switches_before.append(len(switched))
                intercept = lines.intercepts[-1]
                stretches.append((start, end, intercept + lines.slopes[-1] * start, intercept + lines.slopes[-1] * end))
                pieces += 1
                runs_along_kink[path] |= may_be_level and _runs_along_kink(units, moves[path], lines)
                may_be_level = False
            if end < 1:
                switched.append(unit)
                may_be_level |= _switch(units, unit, end, lines)
            start = end
    table = np.array(stretches).T.copy()
    return Pieces(
        paths=np.array(paths),
        starts=table[0],
        ends=table[1],
        start_outputs=table[2],
        end_outputs=table[3],
        is_cut_short=is_cut_short,
        runs_along_kink=runs_along_kink,
        is_on_at_start=is_on_at_start,
        switched=np.array(switched),
        switches_before=np.array(switches_before),
    )


@inline_kernel
def _crossing(intercept: float, slope: float, is_on: bool) -> float:
    is_approaching = (-slope if is_on else slope) > 0
    crossing = -intercept / slope
    crossing = crossing if crossing > 0 else 0.0
    return crossing if is_approaching else np.inf


@lean_kernel
def _next_crossing(bits: Ints) -> int:
    """Of units that cross together, the earliest goes first, since the later ones may depend on it.

    `bits` is the crossings seen as whole numbers, which have the same order and can be searched with vectors.
    """
    least = bits[-1] | (len(bits) - 1)
    for unit in range(len(bits) - 1):
        least = min(least, (bits[unit] & ~_UNIT_BITS) | unit)
    return int(least & _UNIT_BITS)


@lean_kernel
def _begin(units: ReluUnits, origin: Floats, move: Floats, lines: _Lines) -> None:
    for target in range(len(units.offsets)):
        lines.intercepts[target] = units.offsets[target]
        lines.slopes[target] = 0
    for column in range(len(origin)):
        add_row(units.by_source, column, origin[column], lines.intercepts)
        add_row(units.by_source, column, move[column], lines.slopes)
    for unit in range(len(units.offsets) - 1):
        lines.is_on[unit] = lines.intercepts[unit] > 0
        lines.crossings[unit] = _crossing(lines.intercepts[unit], lines.slopes[unit], lines.is_on[unit])
        if lines.is_on[unit]:
            add_row(units.by_source, len(origin) + unit, lines.intercepts[unit], lines.intercepts)
            add_row(units.by_source, len(origin) + unit, lines.slopes[unit], lines.slopes)


@lean_kernel
def _switch(units: ReluUnits, switched: int, t: float, lines: _Lines) -> bool:
    """Every line keeps its value at t, and changes its slope. Return whether that leaves any of them level."""
    size = len(units.offsets)
    columns = len(units.by_source.firsts) - (size - 1)
    lines.is_on[switched] = not lines.is_on[switched]
    lines.crossings[switched] = np.inf
    gain = lines.slopes[switched] if lines.is_on[switched] else -lines.slopes[switched]
    changes = lines.scratch
    add_row(units.by_source, columns + switched, gain, changes)
    first = np.uint64(max(units.by_source.firsts[columns + switched], switched + 1))
    for unit in range(first, np.uint64(size - 1)):
        if lines.is_on[unit] & (changes[unit] != 0):
            add_row(units.by_source, columns + int(unit), changes[unit], changes)
    level = 0
    for target in range(first, np.uint64(size)):
        slope = lines.slopes[target] + changes[target]
        intercept = lines.intercepts[target] - changes[target] * t
        level += abs(slope) < _ALONG * abs(changes[target])
        lines.slopes[target] = slope
        lines.intercepts[target] = intercept
        lines.crossings[target] = _crossing(intercept, slope, lines.is_on[target])
        changes[target] = 0
    lines.crossings[-1] = np.inf  # The output is never switched.
    return level > 0


@lean_kernel
def _runs_along_kink(units: ReluUnits, move: Floats, lines: _Lines) -> bool:
    """Does some unit's argument stay at zero, although terms of it move? There the gradient does not exist."""
    size = len(units.offsets)
    for source in range(len(units.by_source.firsts)):
        unit = source - len(move)
        speed = move[source] if unit < 0 else lines.slopes[unit] * lines.is_on[unit]
        if unit >= 0 and lines.is_on[unit] and abs(speed) < _ALONG * lines.scratch[unit]:
            speed = lines.scratch[unit]  # It stands still only because its own terms cancel.
        start = np.uint64(units.by_source.starts[source])
        first = np.uint64(units.by_source.firsts[source])
        for at in range(np.uint64(units.by_source.starts[source + 1]) - start if speed else np.uint64(0)):
            lines.scratch[first + at] += abs(speed * units.by_source.weights[start + at])
    found = False
    for target in range(size):
        extent = abs(lines.intercepts[target]) + abs(lines.slopes[target])
        found |= target < size - 1 and extent < _ALONG * lines.scratch[target]
        lines.scratch[target] = 0
    return found
