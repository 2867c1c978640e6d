"""Gradients by finite differences, with a step chosen for each feature of each record.

A small step drowns in float32 rounding, and a large one in curvature; which is which depends on the feature's size
and on the output's. So the step doubles from the smallest that float32 can take, for as long as the slope stays
within the rounding error of every smaller step's (Lepski's rule).
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onnxplain.arrays import Bools, Floats, Rows
from onnxplain.attribution.mixing import prepare_all, swap_each
from onnxplain.attribution.question import Estimate, Flag, Game, Question, require_budget
from onnxplain.contract.methods import Gradient, GradientTimesInput
from onnxplain.errors import InvalidRequest, suggestion

EPSILON = 2.0**-23  # of float32, in which most operators work whatever the input's type
_RUNGS = 22  # from a millionth of a feature's spread to twice it
_KINK_RUNG = 11  # a five-hundredth of it
_CELLS_AT_ONCE = 1 << 14


class _Slopes(NamedTuple):
    """All but `flat` are (records, features)."""

    values: Floats
    errors: Floats
    steps: Floats
    kinked: Bools
    flat: Bools


def gradient(question: Question, options: Gradient) -> Estimate:
    game, rows, count = question.game, question.rows, len(question.rows)
    sloped, spreads = int(game.axes.has_slope.sum()), game.axes.spreads(rows)
    # Where no background gives a feature's spread, a value near zero may understate it, so 1 is tried as well.
    small = game.axes.has_slope & (game.axes.deviations == 0) & (spreads < 1)
    again = small.any(axis=1)
    cost = 1 + sloped * (1 + 2 * _RUNGS * (1 + again))
    require_budget(options.budget, int(cost.max(initial=0)), "finite differences")
    slopes = _all_slopes(game, rows, question.outputs, spreads)
    if again.any():
        wider = _all_slopes(game, rows[again], question.outputs[again], np.where(small, 1, spreads)[again])
        errors = slopes.errors[again]
        better = (wider.errors < errors) & (np.abs(wider.values - slopes.values[again]) <= errors)
        for kept, other in zip(slopes[:-1], wider[:-1], strict=True):
            kept[again] = np.where(better, other, kept[again])
    changes = np.where(np.isnan(slopes.values), np.nan, _probe_changes(game, rows, options.probe))
    probed = nudge(game, rows, np.nan_to_num(changes)[:, None])[:, 0] - question.outputs[:, None]
    extreme = (question.scale == "probability") & (np.abs(question.outputs - 0.5) > 0.49)
    return Estimate(
        slopes.values,
        None,
        np.zeros(count, bool),
        ["finite_differences"] * count,
        cost,
        details={"numerical_error": slopes.errors, "step": slopes.steps}
        | {"change": changes, "actual": probed, "linear": changes * slopes.values},
        flags=[
            no_gradient_flag(slopes.values),
            Flag("kink", "is at a kink: the slope differs either side, and this is their mean.", slopes.kinked),
            Flag(
                "imprecise",
                "has a slope that float32 barely resolves here: see its numerical error, and its probe's real effect.",
                (slopes.errors > np.abs(slopes.values) / 4) & (slopes.values != 0) & ~slopes.kinked,
            ),
            Flag(
                "saturated",
                "The output is nearly flat here but not further off, so a small gradient does not mean that a feature "
                "is unimportant. Use the logit scale, or 'integrated_gradients'.",
                slopes.flat | extreme,
            ),
        ],
    )


def gradient_x_input(question: Question, options: GradientTimesInput) -> Estimate:
    """The linear estimate of the change from zero. A feature without a gradient keeps its value there."""
    slopes, rows, players = gradient(question, options), question.rows, question.game.players
    details = slopes.details if len(players) == rows.shape[1] else {}
    return replace(
        slopes,
        values=players.totals(slopes.values * rows),
        model_rows=slopes.model_rows + 1,
        details={**details, "numerical_error": players.totals(slopes.details["numerical_error"] * np.abs(rows))},
        references=np.where(np.isnan(slopes.values), rows, 0.0),
    )


def no_gradient_flag(values: Floats) -> Flag:
    message = "has no gradient here: it is a category, whole, binned, missing or at the edge of what the model takes."
    return Flag("no_gradient", f"{message} Use 'occlusion' or 'shapley' for it.", np.isnan(values))


def nudge(game: Game, rows: Rows, changes: Floats) -> Floats:
    """Return the output after each change, (rows, changes, features), made alone. NaN for a feature with no slope."""
    function, sloped = game.function, game.axes.has_slope
    outputs = np.full(changes.shape, np.nan)
    if len(rows):
        changed = prepare_all(function, rows[:, None] + np.where(sloped, changes, 0))
        outputs[..., sloped] = swap_each(function, function.prepare(rows), changed, game.slope_columns)
    return np.where(np.isnan(rows)[:, None], np.nan, outputs)


def float32_step(rows: Rows, wanted: Floats) -> Floats:
    """Round steps up to powers of two that float32 can add to these values exactly."""
    return np.exp2(np.ceil(np.log2(np.fmax(wanted, 2 * EPSILON * np.abs(rows)))))


def _all_slopes(game: Game, rows: Rows, outputs: Floats, spreads: Floats) -> _Slopes:
    blocks = np.array_split(np.arange(len(rows)), rows.size // _CELLS_AT_ONCE + 1)
    with np.errstate(all="ignore"):
        found = [_slopes(game, rows[block], outputs[block], spreads[block]) for block in blocks]
    return _Slopes._make(map(np.concatenate, zip(*found, strict=True)))


def _slopes(game: Game, rows: Rows, outputs: Floats, spreads: Floats) -> _Slopes:
    """Arrays with three axes are (records, rungs, features)."""
    steps = float32_step(rows, spreads * 2.0**-20)[:, None] * np.exp2(np.arange(_RUNGS))[:, None]
    above, below = np.split(nudge(game, rows, np.hstack([steps, -steps])) - outputs[:, None, None], 2, axis=1)
    rises = (above - below) / 2
    slopes = rises / steps
    # Rounding is about one part in float32 of the output and of its terms; the lowest rungs show if it is more.
    terms = np.abs(outputs) + np.nansum(np.abs(rows * slopes[:, _KINK_RUNG]), axis=1)
    noise = np.maximum(EPSILON * terms[:, None], 2 * np.abs(rises[:, 1:7] / 2 - rises[:, :6]).max(axis=1))
    slack = (noise[:, None] + EPSILON * (np.abs(above) + np.abs(below))) / steps
    agrees = np.maximum.accumulate(slopes - slack, axis=1) <= np.minimum.accumulate(slopes + slack, axis=1)
    # The last rung that agrees may be as far off as the one below it allows, so take that one.
    rung = (agrees.sum(axis=1, keepdims=True) - 2).clip(min=0)

    def chosen(array: Floats, offset: int = 0) -> Floats:
        return np.take_along_axis(array, rung + offset, axis=1)[:, 0]

    values = np.where(agrees[:, 0], chosen(slopes), np.nan)
    errors = chosen(slack) + np.abs(chosen(slopes, 1) - values)
    # The gap between the slopes on the two sides halves with the step on a curve, and stays at a kink.
    near, far = (((above + below) / steps)[:, at] for at in (_KINK_RUNG, _KINK_RUNG + 1))
    kinked = (np.abs(far - near) < np.abs(near) / 2) & (np.abs(near) > 8 * noise / steps[:, _KINK_RUNG])
    linear, wide = np.abs(values) * steps[:, -1], np.fmax(np.abs(above), np.abs(below))[:, -1]
    flat = np.nansum(linear, axis=1) < 0.01 * np.nansum(wide, axis=1)
    return _Slopes(values, errors, np.where(np.isnan(values), np.nan, chosen(steps)), kinked, flat)


def _probe_changes(game: Game, rows: Rows, probe: float | dict[str, float] | None) -> Floats:
    if not isinstance(probe, dict | None):
        return np.full(rows.shape, probe)
    tenths, names = game.axes.spreads(rows) / 10, game.axes.names
    changes = 10.0 ** np.round(np.log10(tenths))
    for name, change in (probe or {}).items():
        if name not in names:
            raise InvalidRequest(f"method.probe: The model has no feature {name!r}.{suggestion(name, names)}")
        changes[:, names.index(name)] = change
    return changes
