"""The values that a search moves the columns through, and straight lines that stand for runs of them.

A *track* is a list of *rows*, each with values for the same few columns and a position that never falls along it. A
track is halved again and again into *spans*, whose lengths are powers of two. Within a span, each column stays within
a known distance, its *deviation*, of the chord between the span's ends. For a scaled number that is only rounding. For
a logarithm or a ratio it shrinks as the span does.

A *box* takes a run of rows from each of a few tracks, which share no column.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros

from onnxplain.engine.arrays import Floats, Ints
from onnxplain.engine.jit import inline_kernel, lean_kernel

# A box is (3, runs), with these rows.
TRACK, NEAR, FAR = range(3)


class Bundle(NamedTuple):
    """Tracks that move the same columns, end to end."""

    columns: Ints
    values: Floats  # (columns, rows)
    starts: Ints  # each track's first row
    radii: Floats | None = None  # laid out as `values`: a row stands for all the values so near its own


class Tracks(NamedTuple):
    first: Ints  # for each track, its nearest row
    last: Ints
    columns_from: Ints  # for each track, in `columns`
    width: Ints  # how many columns it moves
    values_from: Ints  # for each track, in `values`
    columns: Ints
    values: Floats  # row by row
    radii: Floats  # laid out as `values`
    deviations: Floats  # likewise. A span's are at the first row of its second half
    positions: Floats  # for each row
    costs: Floats  # for each row. Along a track they are constant, or are the positions


class Line(NamedTuple):
    """One column along a run of rows. It is `deviation` or less from the line between `near` and `far`."""

    near: float
    far: float
    deviation: float


def tracks_of(bundles: Sequence[Bundle], costs: Floats) -> Tracks:
    """Number the bundles' rows in order. `costs` has an entry for each, and never falls along a track."""
    rows, widths, counts = np.array([(one.values.shape[1], len(one.columns), len(one.starts)) for one in bundles]).T
    starts = np.concatenate([bundle.starts for bundle in bundles])

    def before(sizes: Ints) -> Ints:
        return np.repeat(np.cumsum(sizes) - sizes, counts)

    first = before(rows) + starts
    last = np.append(first[1:], len(costs)) - 1
    width = np.repeat(widths, counts)
    values = np.concatenate([bundle.values.T.ravel() for bundle in bundles], dtype=np.float64)
    radii = [np.zeros(one.values.size) if one.radii is None else one.radii.T.ravel() for one in bundles]
    has_rising_cost = np.repeat(costs[last] > costs[first], last - first + 1)
    tracks = Tracks(
        first=first,
        last=last,
        columns_from=before(widths),
        width=width,
        values_from=before(rows * widths) + starts * width,
        columns=np.concatenate([bundle.columns for bundle in bundles]),
        values=values,
        radii=np.concatenate(radii),
        deviations=np.zeros(len(values)),
        positions=np.where(has_rising_cost, costs, np.arange(len(costs))),
        costs=costs,
    )
    _measure_deviations(tracks)
    return tracks


@lean_kernel
def _measure_deviations(tracks: Tracks) -> None:
    for track in range(len(tracks.first)):
        for middle in range(tracks.first[track] + 1, tracks.last[track] + 1):
            start, end = _span_around(tracks, track, middle)
            for place in range(tracks.width[track]):
                origin, slope = _chord(tracks, track, start, end, place)
                deviation = 0.0
                for row in range(start, end + 1):
                    on_chord = origin + slope * (tracks.positions[row] - tracks.positions[start])
                    at = _at(tracks, track, row, place)
                    distance = abs(tracks.values[at] - on_chord) + tracks.radii[at]
                    deviation = max(deviation, distance) if distance < np.inf else np.inf
                tracks.deviations[_at(tracks, track, middle, place)] = deviation


@inline_kernel
def _at(tracks: Tracks, track: int, row: int, place: int) -> int:
    return int(tracks.values_from[track] + (row - tracks.first[track]) * tracks.width[track] + place)


@inline_kernel
def _span_around(tracks: Tracks, track: int, middle: int) -> tuple[int, int]:
    """Return the first and the last row of the span whose second half starts at `middle`."""
    offset = middle - tracks.first[track]
    half = offset & -offset
    return middle - half, min(middle + half - 1, tracks.last[track])


@inline_kernel
def _chord(tracks: Tracks, track: int, start: int, end: int, place: int) -> tuple[float, float]:
    """Return a column's value at the row `start`, and its mean slope by position from there to the row `end`."""
    origin = tracks.values[_at(tracks, track, start, place)]
    length = tracks.positions[end] - tracks.positions[start]
    return origin, (tracks.values[_at(tracks, track, end, place)] - origin) / length if length else 0.0


@lean_kernel
def middle_of(tracks: Tracks, box: Ints, run: int) -> int:
    """Return where the second half starts, in the least span that holds a run of two rows or more."""
    first = tracks.first[box[TRACK, run]]
    near = box[NEAR, run] - first
    far = box[FAR, run] - first
    level = 63 - leading_zeros(near ^ far)
    return int(first + (far >> level << level))


@lean_kernel
def line_of(tracks: Tracks, box: Ints, run: int, place: int) -> Line:
    """Return the line of the column at `place` among those of a run's track."""
    track = box[TRACK, run]
    if box[NEAR, run] == box[FAR, run]:
        at = _at(tracks, track, box[NEAR, run], place)
        return Line(tracks.values[at], tracks.values[at], tracks.radii[at])
    middle = middle_of(tracks, box, run)
    start, end = _span_around(tracks, track, middle)
    origin, slope = _chord(tracks, track, start, end, place)
    return Line(
        origin + slope * (tracks.positions[box[NEAR, run]] - tracks.positions[start]),
        origin + slope * (tracks.positions[box[FAR, run]] - tracks.positions[start]),
        tracks.deviations[_at(tracks, track, middle, place)],
    )


@lean_kernel
def is_point(box: Ints) -> bool:
    rows_beyond = 0
    for run in range(box.shape[1]):
        rows_beyond += box[FAR, run] - box[NEAR, run]
    return rows_beyond == 0


@lean_kernel
def extra_cost(tracks: Tracks, box: Ints, run: int) -> float:
    """Return how much more a run's far end costs than its near end."""
    return float(tracks.costs[box[FAR, run]] - tracks.costs[box[NEAR, run]])
