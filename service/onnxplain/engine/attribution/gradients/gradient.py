"""The gradient, with a real change beside its linear estimate, and the gradient times the input."""

from dataclasses import replace

import numpy as np

from onnxplain.contract.methods import Gradient, GradientTimesInput
from onnxplain.engine.arrays import Floats
from onnxplain.engine.attribution.gradients.finite_differences import RUNGS, find_slopes, nudge
from onnxplain.engine.attribution.question import Estimate, Flag, Question, require_budget
from onnxplain.errors import InvalidRequest, suggestion


def gradient(question: Question, options: Gradient) -> Estimate:
    game, rows, count = question.game, question.rows, len(question.rows)
    sloped, spreads = int(game.axes.has_slope.sum()), game.axes.spreads(rows)
    # Where no background gives a feature's spread, a value near zero may understate it, so 1 is tried as well.
    small = game.axes.has_slope & (game.axes.deviations == 0) & (spreads < 1)
    again = small.any(axis=1)
    cost = 1 + sloped * (1 + 2 * RUNGS * (1 + again))
    require_budget(options.budget, int(cost.max(initial=0)), "finite differences")
    slopes = find_slopes(game, rows, question.outputs, spreads)
    if again.any():
        wider = find_slopes(game, rows[again], question.outputs[again], np.where(small, 1, spreads)[again])
        errors = slopes.errors[again]
        better = (wider.errors < errors) & (np.abs(wider.values - slopes.values[again]) <= errors)
        for kept, other in zip(slopes[:-1], wider[:-1], strict=True):
            kept[again] = np.where(better, other, kept[again])
    changes, probed = _probe_changes(game.axes.names, spreads, options.probe), np.full(rows.shape, np.nan)
    if count:
        probed[:, game.axes.has_slope] = nudge(game, rows, changes[:, None])[:, 0] - question.outputs[:, None]
    changes[np.isnan(slopes.values)] = probed[np.isnan(slopes.values)] = np.nan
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


def _probe_changes(names: list[str], spreads: Floats, probe: float | dict[str, float] | None) -> Floats:
    if not isinstance(probe, dict | None):
        return np.full(spreads.shape, probe)
    changes = np.asarray(10.0 ** (np.rint(np.log10(spreads)) - 1), float)
    for name, change in (probe or {}).items():
        if name not in names:
            raise InvalidRequest(f"method.probe: The model has no feature {name!r}.{suggestion(name, names)}")
        changes[:, names.index(name)] = change
    return changes
