"""Cut straight paths into the pieces on which a piecewise-linear network is linear.

Every hinge is written with Relu units. Along a piece, each unit's argument is a line in the path's parameter t, so the
next kink is the nearest t at which one of these lines crosses zero. There the unit is switched, and the change in its
slope is passed on to the units that read it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, eye_array, vstack

from onnxplain.engine.arrays import Bools, Floats, Ints
from onnxplain.engine.jit import inline_kernel, kernel, lean_kernel
from onnxplain.engine.model.differentiation.backpropagation import MAX_WEIGHTS
from onnxplain.engine.model.differentiation.flattening import blocks_read
from onnxplain.engine.model.form.algebra import Unreadable
from onnxplain.engine.model.form.circuit import AffineMap, Step

# A unit runs along its kink if its argument stays within this share of the terms that move in it.
_ALONG = 1e-6
# A unit's number takes the place of its crossing's last bits. Crossings are ordered to one part in 10⁹ all the same.
_UNIT_BITS = (1 << 22) - 1


class ReluUnits(NamedTuple):
    """The sources are the columns and then the units. The targets are the units' arguments, and last the output.

    A source's weights are `weights[starts[source] : starts[source + 1]]`, on the targets from `firsts[source]` on.
    """

    weights: Floats
    starts: Ints
    firsts: Ints
    offsets: Floats  # by target


class Pieces(NamedTuple):
    """Stretches of t, from 0 to 1 on each path in turn."""

    paths: Ints
    starts: Floats
    ends: Floats
    start_outputs: Floats
    end_outputs: Floats
    is_cut_short: Bools  # by path: it has more pieces than were allowed, so its last one is not straight
    runs_along_kink: Bools  # by path


class _Lines(NamedTuple):
    """Each target on the present piece is `intercepts + slopes * t`."""

    intercepts: Floats
    slopes: Floats
    is_on: Bools
    crossings: Floats  # the t at which a unit will next be switched, or infinity
    scratch: Floats  # zero between uses


class _Rewriter:
    """Writes layers' variables as affine maps of the columns, the Relu units so far, and last a constant 1."""

    def __init__(self, columns: int, units: int) -> None:
        self.size = columns + units + 1
        self.arguments: list[csr_array] = []
        self._next = columns
        self._blocks = {range(columns): eye_array(columns, self.size, format="csr")}

    def rewrite(self, affine: AffineMap) -> csr_array:
        total = csr_array(affine.offsets[:, None]) @ eye_array(1, self.size, k=self.size - 1, format="csr")
        for block, weights in blocks_read(affine, list(self._blocks)):
            total = total + weights @ self._blocks[block]
        return total

    def add(self, layer: Step) -> None:
        # Where the order is free, a term that varies comes first: a huge constant there would swallow the others.
        is_symmetric = layer.name in ("Max", "Min")
        ordered = sorted(layer.arguments, key=lambda one: is_symmetric and not one.weights.nnz)
        value, *others = map(self.rewrite, ordered)
        match layer.name:
            case "Relu":
                value = self._relu(value)
            case "Abs":
                value = 2 * self._relu(value) - value
            case "LeakyRelu":
                slopes = layer.arguments[1].offsets[:, None]
                value = csr_array(value * slopes + self._relu(value) * (1 - slopes))
            case _:
                names = ["Max", "Min"] if layer.name == "Clip" else [layer.name] * len(others)
                for other, name in zip(others, names, strict=True):
                    value = value + self._relu(other - value) if name == "Max" else value - self._relu(value - other)
        self._blocks[layer.variables] = value

    def _relu(self, argument: csr_array) -> csr_array:
        self.arguments.append(argument)
        units = eye_array(argument.shape[0], self.size, k=self._next, format="csr")
        self._next += argument.shape[0]
        return units


def relu_units(layers: Sequence[Step], output: AffineMap, columns: int) -> ReluUnits:
    """Write piecewise-linear layers with Relu alone. `output` counts only where it reads them or the columns."""
    hinges = (len(one.variables) * (1 if one.name in ("Abs", "Relu") else len(one.arguments) - 1) for one in layers)
    rewriter = _Rewriter(columns, sum(hinges))
    for layer in layers:
        rewriter.add(layer)
    by_source = csr_array(vstack([*rewriter.arguments, rewriter.rewrite(output)]).T)
    by_source.sort_indices()
    offsets = by_source[[-1]].toarray()[0]
    by_source = by_source[:-1]
    counts = np.diff(by_source.indptr)
    targets = np.append(by_source.indices, 0).astype(np.int64)
    firsts = np.where(counts > 0, targets[by_source.indptr[:-1]], 0)
    starts = np.cumsum([0, *np.where(counts > 0, targets[by_source.indptr[1:] - 1] + 1 - firsts, 0)])
    if starts[-1] > MAX_WEIGHTS:
        raise Unreadable(f"A network of more than {MAX_WEIGHTS:,} weights")
    weights = np.zeros(starts[-1])
    weights[np.repeat(starts[:-1] - firsts, counts) + by_source.indices] = by_source.data
    return ReluUnits(weights, starts, firsts, offsets)


@kernel
def split_at_kinks(units: ReluUnits, origins: Floats, moves: Floats, max_pieces: int) -> Pieces:
    """A path is the columns `origins + t * moves`."""
    size = len(units.offsets)
    lines = _Lines(np.empty(size), np.empty(size), np.zeros(size, np.bool_), np.full(size, np.inf), np.zeros(size))
    bits = lines.crossings.view(np.int64)
    paths = []
    stretches = []
    is_cut_short = np.zeros(len(origins), np.bool_)
    runs_along_kink = np.zeros(len(origins), np.bool_)
    for path in range(len(origins)):
        _begin(units, origins[path], moves[path], lines)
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
                intercept = lines.intercepts[-1]
                stretches.append((start, end, intercept + lines.slopes[-1] * start, intercept + lines.slopes[-1] * end))
                pieces += 1
                runs_along_kink[path] |= may_be_level and _runs_along_kink(units, moves[path], lines)
                may_be_level = False
            if end < 1:
                may_be_level |= _switch(units, unit, end, lines)
            start = end
    table = np.array(stretches).T.copy()
    return Pieces(np.array(paths), table[0], table[1], table[2], table[3], is_cut_short, runs_along_kink)


@inline_kernel
def _pass_on(units: ReluUnits, source: int, amount: float, targets: Floats) -> None:
    """Unsigned indices spare the check for negative ones, so that the loop is vectorised."""
    start = np.uint64(units.starts[source])
    first = np.uint64(units.firsts[source])
    for at in range(np.uint64(units.starts[source + 1]) - start):
        targets[first + at] += amount * units.weights[start + at]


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
        _pass_on(units, column, origin[column], lines.intercepts)
        _pass_on(units, column, move[column], lines.slopes)
    for unit in range(len(units.offsets) - 1):
        lines.is_on[unit] = lines.intercepts[unit] > 0
        lines.crossings[unit] = _crossing(lines.intercepts[unit], lines.slopes[unit], lines.is_on[unit])
        if lines.is_on[unit]:
            _pass_on(units, len(origin) + unit, lines.intercepts[unit], lines.intercepts)
            _pass_on(units, len(origin) + unit, lines.slopes[unit], lines.slopes)


@lean_kernel
def _switch(units: ReluUnits, switched: int, t: float, lines: _Lines) -> bool:
    """Every line keeps its value at t, and changes its slope. Return whether that leaves any of them level."""
    size = len(units.offsets)
    columns = len(units.firsts) - (size - 1)
    lines.is_on[switched] = not lines.is_on[switched]
    lines.crossings[switched] = np.inf
    gain = lines.slopes[switched] if lines.is_on[switched] else -lines.slopes[switched]
    changes = lines.scratch
    _pass_on(units, columns + switched, gain, changes)
    first = np.uint64(max(units.firsts[columns + switched], switched + 1))
    for unit in range(first, np.uint64(size - 1)):
        if lines.is_on[unit] & (changes[unit] != 0):
            _pass_on(units, columns + int(unit), changes[unit], changes)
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
    for source in range(len(units.firsts)):
        unit = source - len(move)
        speed = move[source] if unit < 0 else lines.slopes[unit] * lines.is_on[unit]
        start = np.uint64(units.starts[source])
        first = np.uint64(units.firsts[source])
        for at in range(np.uint64(units.starts[source + 1]) - start if speed else np.uint64(0)):
            lines.scratch[first + at] += abs(speed * units.weights[start + at])
    found = False
    for target in range(size):
        extent = abs(lines.intercepts[target]) + abs(lines.slopes[target])
        found |= target < size - 1 and extent < _ALONG * lines.scratch[target]
        lines.scratch[target] = 0
    return found
