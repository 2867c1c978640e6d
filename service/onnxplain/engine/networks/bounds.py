"""A linear upper bound on a network's score over a box, in the manner of CROWN and DeepPoly.

Each run of the box has a variable t, which goes from 0 at its near end to 1 at its far end. The region is the part of
the box whose extra cost, over that of its near corner, is at most `spare`.

1. Forward. Each unit's sum is held as a linear function of the t's, give or take a radius. That gives its range over
   the region, and so a line above its activation and a line below.
2. Backward. The score starts as the output unit. From the last unit to the first, each is replaced by its upper line
   if its coefficient is positive, and otherwise by its lower line. What remains is linear in the t's.

Each sum may also be off by its `rounding`, in both passes. So the bound holds for what onnxruntime computes, and at a
single point it is the score plus what float32 can lose there.
"""

from typing import NamedTuple

import numpy as np

from onnxplain.engine.arrays import Floats, Ints
from onnxplain.engine.jit import inline_kernel, lean_kernel
from onnxplain.engine.networks.tracks import FAR, NEAR, TRACK, Tracks, extra_cost, line_of
from onnxplain.engine.networks.units import Bends, Units

_OVERFLOW = 1e37
_UNLIMITED = 1e30
_SOFTPLUS_ERROR = 1e-5  # of onnxruntime's, or of the exponentials in the softmax that it stands for
_BELOW, _ABOVE = range(2)


class Workspace(NamedTuple):
    """What one bound works out. The first seven have an entry for each unit."""

    centres: Floats  # of its sum, where every t is 0
    radii: Floats
    sizes: Floats  # the most that the magnitudes of its terms add up to
    slopes: Floats  # (runs, units)
    lines: Floats  # (units, below or above, slope or intercept)
    slack: Floats  # the widest gap between its activation and the chord, as a share of its sum's range
    coefficients: Floats
    reach: Floats  # for each run, the t at which it alone would use up the spare cost
    gains: Floats  # for each run, the bound's coefficient of its t
    looseness: Floats  # for each run, about how much of the bound's excess is due to its length


class Scene(NamedTuple):
    """A network around one record."""

    units: Units
    tracks: Tracks
    own: Floats  # the record's columns
    own_sums: Floats  # for each unit, its offset plus the terms of those columns
    own_sizes: Floats
    space: Workspace


class Bound(NamedTuple):
    """The score is at most `constant` plus each run's gain times its t. With no bound, the constant is infinite."""

    constant: float
    rounding: float  # the part of the constant that allows for float32


def scene_of(units: Units, tracks: Tracks, own: Floats, max_runs: int) -> Scene:
    count = len(units.offsets)
    own = own.astype(np.float64)
    weights = units.weights[: len(own)]
    terms = np.multiply(weights, own[:, None], out=np.zeros(weights.shape), where=weights != 0)
    space = Workspace(
        centres=np.zeros(count),
        radii=np.zeros(count),
        sizes=np.zeros(count),
        slopes=np.zeros((max_runs, count)),
        lines=np.zeros((count, 2, 2)),
        slack=np.zeros(count),
        coefficients=np.zeros(count),
        reach=np.zeros(max_runs),
        gains=np.zeros(max_runs),
        looseness=np.zeros(max_runs),
    )
    sizes = np.abs(units.offsets) + np.abs(terms).sum(axis=0)
    return Scene(units, tracks, own, units.offsets + terms.sum(axis=0), sizes, space)


def work_of_a_bound(units: Units) -> int:
    """Count the weights that one bound reads. A unit takes as long as many weights do."""
    return int(np.diff(units.reads).sum() + 32 * len(units.offsets) + 512)


@lean_kernel
def upper_bound(scene: Scene, box: Ints, spare: float, sign: int) -> Bound:
    """Bound the output times `sign`, and fill in the workspace's `gains` and `looseness`."""
    space = scene.space
    for run in range(box.shape[1]):
        cost = extra_cost(scene.tracks, box, run)
        space.reach[run] = min(spare / cost, _UNLIMITED) if cost else _UNLIMITED
        space.gains[run] = 0
        space.looseness[run] = 0
    _move_columns(scene, box)
    if not _forward(scene.units, space, len(scene.own), box.shape[1]):
        return Bound(np.inf, np.inf)
    constant, rounding = _backward(scene.units, space, scene.own_sums, box.shape[1], sign)
    return Bound(constant + rounding + _in_runs(scene, box), rounding)


@inline_kernel
def _add_multiple(totals: Floats, factor: float, weights: Floats) -> None:
    for at in range(len(weights)):
        totals[at] += factor * weights[at]


@inline_kernel
def _feed(space: Workspace, start: int, weights: Floats, centre: float, radius: float, size: float) -> None:
    """Add a variable's terms to the sums of the units from `start` on."""
    centres = space.centres[start:]
    radii = space.radii[start:]
    sizes = space.sizes[start:]
    for at in range(len(weights)):
        weight = weights[at]
        centres[at] += weight * centre
        radii[at] += abs(weight) * radius
        sizes[at] += abs(weight) * size


@lean_kernel
def _move_columns(scene: Scene, box: Ints) -> None:
    """Start each unit's sum with the terms of the columns."""
    units, tracks, own, own_sums, own_sizes, space = scene
    for unit in range(len(own_sums)):
        space.centres[unit] = own_sums[unit]
        space.sizes[unit] = own_sizes[unit]
    space.radii.fill(0)
    for run in range(box.shape[1]):
        space.slopes[run].fill(0)
        for place in range(tracks.width[box[TRACK, run]]):
            column = tracks.columns[tracks.columns_from[box[TRACK, run]] + place]
            line = line_of(tracks, box, run, place)
            start = units.feeds[column, 0]
            weights = units.weights[column, start : units.feeds[column, 1]]
            growth = max(abs(line.near), abs(line.far)) + line.deviation - abs(own[column])
            _feed(space, start, weights, line.near - own[column], line.deviation, 0.0 if growth < 0 else growth)
            _add_multiple(space.slopes[run, start:], line.far - line.near, weights)


@lean_kernel
def _forward(units: Units, space: Workspace, columns: int, runs: int) -> bool:
    """Fill in each unit's `lines`. Return False if a sum may overflow, or is not a number."""
    bends = units.bends
    for unit in range(len(units.offsets)):
        if not space.sizes[unit] < _OVERFLOW:
            return False
        radius = space.radii[unit] + units.rounding[unit] * space.sizes[unit]
        fall, rise = _extent(space, unit, runs)
        low = space.centres[unit] - fall - radius
        high = space.centres[unit] + rise + radius
        if bends.is_softplus[unit]:
            slope, intercept, half_gap, size = _enclose_softplus(space, unit, low, high)
        else:
            at_low = _activation(bends, unit, low)
            at_high = _activation(bends, unit, high)
            slope, intercept, half_gap = _enclose(bends, space, unit, low, high, at_low, at_high)
            size = max(abs(at_low), abs(at_high))
        if not size:
            continue
        start = units.feeds[columns + unit, 0]
        weights = units.weights[columns + unit, start : units.feeds[columns + unit, 1]]
        centre = slope * space.centres[unit] + intercept
        _feed(space, start, weights, centre, abs(slope) * radius + half_gap, size)
        for run in range(runs):
            factor = slope * space.slopes[run, unit]
            if factor:
                _add_multiple(space.slopes[run, start:], factor, weights)
    return True


@inline_kernel
def _extent(space: Workspace, unit: int, runs: int) -> tuple[float, float]:
    """Return how far the t's can lower and raise a sum: all at their ends, or the best with all the spare cost."""
    fall = rise = fall_by_cost = rise_by_cost = 0.0
    for run in range(runs):
        slope = space.slopes[run, unit]
        fall += max(-slope, 0.0)
        rise += max(slope, 0.0)
        fall_by_cost = max(fall_by_cost, -slope * space.reach[run])
        rise_by_cost = max(rise_by_cost, slope * space.reach[run])
    return min(fall, fall_by_cost), min(rise, rise_by_cost)


@inline_kernel
def _activation(bends: Bends, unit: int, total: float) -> float:
    left = bends.left_knot[unit]
    right = bends.right_knot[unit]
    beyond = bends.left_slope[unit] * min(total - left, 0.0) + bends.right_slope[unit] * max(total - right, 0.0)
    return float(min(max(total, left), right) + beyond)


@lean_kernel
def _enclose(
    bends: Bends, space: Workspace, unit: int, low: float, high: float, at_low: float, at_high: float
) -> tuple[float, float, float]:
    """Set a unit's two lines. Return the slope, intercept and half-width of a strip that holds its activation.

    An activation is furthest from any line at a knot or at an end of the range. On a side where it bulges past its
    chord, the line takes its slope at the middle of the range, and on any other side the line is the chord.
    """
    middle = (low + high) / 2
    tangent = 1.0
    if middle < bends.left_knot[unit]:
        tangent = bends.left_slope[unit]
    elif middle > bends.right_knot[unit]:
        tangent = bends.right_slope[unit]
    if not (low < bends.left_knot[unit] < high or low < bends.right_knot[unit] < high):
        intercept = at_low - tangent * low
        for side in (_BELOW, _ABOVE):
            space.lines[unit, side, 0] = tangent
            space.lines[unit, side, 1] = intercept
        space.slack[unit] = 0
        return tangent, intercept, 0.0
    left = min(max(bends.left_knot[unit], low), high)
    right = min(max(bends.right_knot[unit], low), high)
    at_left = _activation(bends, unit, left)
    at_right = _activation(bends, unit, right)
    chord = (at_high - at_low) / (high - low)
    on_chord = at_low - chord * low
    least = min(on_chord, at_left - chord * left, at_right - chord * right)
    most = max(on_chord, at_left - chord * left, at_right - chord * right)
    below = tangent if least < on_chord else chord
    above = tangent if most > on_chord else chord
    space.lines[unit, _BELOW, 0] = below
    space.lines[unit, _BELOW, 1] = min(
        at_low - below * low, at_left - below * left, at_right - below * right, at_high - below * high
    )
    space.lines[unit, _ABOVE, 0] = above
    space.lines[unit, _ABOVE, 1] = max(
        at_low - above * low, at_left - above * left, at_right - above * right, at_high - above * high
    )
    space.slack[unit] = (most - least) / (high - low)
    return chord, (least + most) / 2, (most - least) / 2


@lean_kernel
def _enclose_softplus(space: Workspace, unit: int, low: float, high: float) -> tuple[float, float, float, float]:
    """Do as `_enclose` does, and also return the activation's greatest size. Softplus is convex."""
    at_low = np.logaddexp(0.0, low)
    at_high = np.logaddexp(0.0, high)
    tangent = 1 / (1 + np.exp(-(low + high) / 2))
    chord = min(max((at_high - at_low) / (high - low), 0.0), 1.0) if high > low else tangent
    least = _intercept_of_tangent(chord) - _SOFTPLUS_ERROR
    most = max(at_low - chord * low, at_high - chord * high) + _SOFTPLUS_ERROR
    space.lines[unit, _BELOW, 0] = tangent
    space.lines[unit, _BELOW, 1] = _intercept_of_tangent(tangent) - _SOFTPLUS_ERROR
    space.lines[unit, _ABOVE, 0] = chord
    space.lines[unit, _ABOVE, 1] = most
    space.slack[unit] = (most - least) / (high - low) if high > low else 0.0
    return chord, (least + most) / 2, (most - least) / 2, at_high + _SOFTPLUS_ERROR


@lean_kernel
def _intercept_of_tangent(slope: float) -> float:
    """For Softplus, it is the entropy of the slope."""
    return float(-slope * np.log(slope) - (1 - slope) * np.log1p(-slope)) if 0 < slope < 1 else 0.0


@lean_kernel
def _backward(units: Units, space: Workspace, own_sums: Floats, runs: int, sign: int) -> tuple[float, float]:
    """Leave the coefficient of each unit's sum. Return the bound at the record's own columns, and the rounding."""
    coefficients = space.coefficients
    coefficients.fill(0)
    coefficients[-1] = sign
    constant = rounding = 0.0
    for unit in range(len(own_sums) - 1, -1, -1):
        of_activation = coefficients[unit]
        side = _ABOVE if of_activation > 0 else _BELOW
        of_sum = of_activation * space.lines[unit, side, 0]
        coefficients[unit] = of_sum
        constant += of_activation * space.lines[unit, side, 1] + of_sum * own_sums[unit]
        rounding += abs(of_sum) * units.rounding[unit] * space.sizes[unit]
        if space.slack[unit]:
            for run in range(runs):
                space.looseness[run] += abs(of_activation * space.slopes[run, unit]) * space.slack[unit]
        start = units.reads[unit, 0]
        if of_sum and start < units.reads[unit, 1]:
            _add_multiple(coefficients[start:], of_sum, units.weights_in[unit, start : units.reads[unit, 1]])
    return constant, rounding


@lean_kernel
def _in_runs(scene: Scene, box: Ints) -> float:
    """Write the moved columns in terms of the t's. Return what that adds to the constant."""
    units, tracks, own, _, _, space = scene
    constant = 0.0
    for run in range(box.shape[1]):
        for place in range(tracks.width[box[TRACK, run]]):
            column = tracks.columns[tracks.columns_from[box[TRACK, run]] + place]
            coefficient = 0.0
            for unit in range(units.feeds[column, 0], units.feeds[column, 1]):
                coefficient += units.weights[column, unit] * space.coefficients[unit]
            if not coefficient:
                continue
            line = line_of(tracks, box, run, place)
            constant += coefficient * (line.near - own[column]) + abs(coefficient) * line.deviation
            if box[NEAR, run] < box[FAR, run]:
                space.gains[run] += coefficient * (line.far - line.near)
                space.looseness[run] += abs(coefficient) * line.deviation
    return constant
