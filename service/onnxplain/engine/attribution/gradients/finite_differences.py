"""Slopes by finite differences, with a step chosen for each feature of each record.

A small step drowns in float32 rounding, and a large one in curvature; which is which depends on the feature's size
and on the output's. So the step doubles from the smallest that float32 can take, for as long as the slope stays
within the rounding error of every smaller step's (Lepski's rule).
"""

from typing import NamedTuple

import numpy as np

from onnxplain.engine.arrays import Bools, Floats, Ints, Rows
from onnxplain.engine.attribution.mixing import prepare_all, swap_each
from onnxplain.engine.attribution.question import Game
from onnxplain.engine.jit import kernel, lean_kernel

EPSILON = 2.0**-23  # of float32, in which most operators work whatever the input's type
RUNGS = 22  # from a millionth of a feature's spread to twice it
_KINK_RUNG = 11  # a five-hundredth of it
_NOISY_RUNGS = 6
_LADDER = np.concatenate([np.exp2(np.arange(RUNGS)), -np.exp2(np.arange(RUNGS))])[:, None]
_CELLS_AT_ONCE = 1 << 12


class Slopes(NamedTuple):
    """All but `flat` are (records, features). A feature without a slope has NaN."""

    values: Floats
    errors: Floats
    steps: Floats
    kinked: Bools
    flat: Bools


def find_slopes(game: Game, rows: Rows, outputs: Floats, spreads: Floats) -> Slopes:
    values, errors, steps = np.full((3, *rows.shape), np.nan)
    slopes = Slopes(values, errors, steps, np.zeros(rows.shape, bool), np.zeros(len(rows), bool))
    least, sloped = float32_step(rows, spreads * 2.0**-20), game.axes.has_slope.nonzero()[0]
    at_once = max(1, _CELLS_AT_ONCE // rows.shape[1])
    for first in range(0, len(rows), at_once):
        block = slice(first, first + at_once)
        changes = nudge(game, rows[block], least[block, None] * _LADDER) - outputs[block, None, None]
        _climb(changes, rows, outputs, least, sloped, slopes, first)
    return slopes


def nudge(game: Game, rows: Rows, changes: Floats) -> Floats:
    """Return the output after each of `changes`, (rows, changes, features), made alone.

    The result is (rows, changes, features with a slope).
    """
    prepared = prepare_all(game.function, _moved(np.ascontiguousarray(rows), changes, game.axes.has_slope))
    return swap_each(game.function, prepared[:, -1], prepared[:, :-1], game.slope_columns)


def float32_step(rows: Rows, wanted: Floats) -> Floats:
    """Round steps up to powers of two that float32 can add to these values exactly."""
    return np.exp2(np.ceil(np.log2(np.fmax(wanted, 2 * EPSILON * np.abs(rows)))))


@kernel
def _moved(rows: Rows, changes: Floats, has_slope: Bools) -> Rows:
    """Return each row after each change to all its features with a slope, and last the row itself."""
    moved = np.empty((len(rows), changes.shape[1] + 1, len(has_slope)))
    for row in range(len(rows)):
        for at in range(changes.shape[1] + 1):
            for feature in range(len(has_slope)):
                moves = at < changes.shape[1] and has_slope[feature]
                moved[row, at, feature] = rows[row, feature] + (changes[row, at, feature] if moves else 0)
    return moved


@kernel
def _climb(
    changes: Floats, rows: Rows, outputs: Floats, least: Floats, sloped: Ints, slopes: Slopes, first: int
) -> None:
    """`changes` is what each rung up, and then each rung down, does to the output of the records from `first` on."""
    for record in range(first, first + len(changes)):
        above, below = changes[record - first, :RUNGS], changes[record - first, RUNGS:]
        # Rounding is about one part in float32 of the output and of its terms.
        terms = abs(outputs[record])
        for at, feature in enumerate(sloped):
            rise = (above[_KINK_RUNG, at] - below[_KINK_RUNG, at]) / 2
            term = abs(rows[record, feature] * rise / (least[record, feature] * 2**_KINK_RUNG))
            terms += term if np.isfinite(term) else 0
        linear = actual = 0.0  # at the top rung
        for at, feature in enumerate(sloped):
            value, error, rung, kinked = _choose(above[:, at], below[:, at], EPSILON * terms)
            if rung >= 0 and not np.isnan(rows[record, feature]):
                step = least[record, feature]
                slopes.values[record, feature], slopes.errors[record, feature] = value / step, error / step
                slopes.steps[record, feature], slopes.kinked[record, feature] = step * 2**rung, kinked
                furthest = np.fmax(abs(above[-1, at]), abs(below[-1, at]))
                if np.isfinite(furthest):
                    linear, actual = linear + abs(value) * 2 ** (RUNGS - 1), actual + furthest
        slopes.flat[record] = linear < actual / 100


@lean_kernel
def _choose(above: Floats, below: Floats, noise: float) -> tuple[float, float, int, bool]:
    """Return one feature's slope and its error, both per least step, its rung or -1, and whether it is at a kink."""
    for rung in range(_NOISY_RUNGS):  # the lowest rungs show if there is more noise than rounding would make
        noise = np.maximum(noise, abs((above[rung + 1] - below[rung + 1]) / 2 - (above[rung] - below[rung])))
    low, high, agreeing = -np.inf, np.inf, 0
    for rung in range(RUNGS):
        slope, slack = _reading(above, below, noise, rung)
        low, high = max(low, slope - slack), min(high, slope + slack)
        if low > high or not np.isfinite(slope + slack):
            break
        agreeing += 1
    # The last rung that agrees may be as far off as the one below it allows, so take that one.
    rung = max(agreeing - 2, 0)
    slope, slack = _reading(above, below, noise, rung)
    error = slack + abs(_reading(above, below, noise, rung + 1)[0] - slope)
    # The gap between the slopes on the two sides halves with the step on a curve, and stays at a kink.
    near, far = above[_KINK_RUNG] + below[_KINK_RUNG], (above[_KINK_RUNG + 1] + below[_KINK_RUNG + 1]) / 2
    return slope, error, rung if agreeing else -1, (abs(far - near) < abs(near) / 2) & (abs(near) > 8 * noise)


@lean_kernel
def _reading(above: Floats, below: Floats, noise: float, rung: int) -> tuple[float, float]:
    """Return a rung's slope, and how far rounding may have moved it."""
    slack = noise + EPSILON * (abs(above[rung]) + abs(below[rung]))
    return (above[rung] - below[rung]) / (2 << rung), slack / (1 << rung)
