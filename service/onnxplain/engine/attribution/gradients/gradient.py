"""The gradient, with a real change beside its linear estimate, and the gradient times the input."""

from dataclasses import replace

import numpy as np

from onnxplain.contract.methods import Gradient, GradientTimesInput
from onnxplain.engine.arrays import Bools, Floats
from onnxplain.engine.attribution.estimate import Estimate, Flag, require_budget
from onnxplain.engine.attribution.game import AttributionInput
from onnxplain.engine.model.finite_differences import STEP_SIZES, Gradients
from onnxplain.errors import InvalidRequest, suggestion


def gradient(inputs: AttributionInput, options: Gradient) -> Estimate:
    function = inputs.game.function
    features = inputs.game.features
    count = len(inputs.rows)
    spreads = features.spreads(inputs.rows)
    # Where no background gives a feature's spread, a value near zero may understate it, so 1 is tried as well.
    may_be_wider = features.is_differentiable & (features.deviations == 0) & (spreads < 1)
    passes = np.where(may_be_wider.any(axis=1), 2, 1)
    model_rows = 1 + int(features.is_differentiable.sum()) * (1 + 2 * STEP_SIZES * passes)
    require_budget(options.budget, int(model_rows.max(initial=0)), "finite differences")

    gradients = function.gradient(inputs.rows, inputs.outputs, spreads, features.is_differentiable)
    if may_be_wider.any():
        _improve_with_unit_spreads(gradients, inputs, spreads, may_be_wider)

    changes = _probe_changes(features.names, spreads, options.probe)
    actual = np.full(inputs.rows.shape, np.nan)
    if count:
        probed = function.perturb(inputs.rows, changes[:, None], features.is_differentiable)
        actual[:, features.is_differentiable] = probed[:, 0] - inputs.outputs[:, None]
    has_none = np.isnan(gradients.values)
    changes[has_none] = np.nan
    actual[has_none] = np.nan
    return Estimate(
        values=gradients.values,
        std_errors=None,
        exact=np.zeros(count, bool),
        algorithms=["finite_differences"] * count,
        model_rows=model_rows,
        details={
            "numerical_error": gradients.errors,
            "step": gradients.steps,
            "change": changes,
            "actual": actual,
            "linear": changes * gradients.values,
        },
        flags=_flags(inputs, gradients),
    )


def gradient_x_input(inputs: AttributionInput, options: GradientTimesInput) -> Estimate:
    """The linear estimate of the change from zero. A feature without a gradient keeps its value there."""
    gradients = gradient(inputs, options)
    rows = inputs.rows
    players = inputs.game.players
    details = gradients.details if len(players) == rows.shape[1] else {}
    return replace(
        gradients,
        values=players.totals(gradients.values * rows),
        model_rows=gradients.model_rows + 1,
        details={**details, "numerical_error": players.totals(gradients.details["numerical_error"] * np.abs(rows))},
        references=np.where(np.isnan(gradients.values), rows, 0.0),
    )


def no_gradient_flag(values: Floats) -> Flag:
    message = "has no gradient here: it is a category, whole, binned, missing or at the edge of what the model takes."
    return Flag("no_gradient", f"{message} Use 'occlusion' or 'shapley' for it.", np.isnan(values))


def _improve_with_unit_spreads(gradients: Gradients, inputs: AttributionInput, spreads: Floats, cells: Bools) -> None:
    """Try a spread of 1 in some cells, and keep each result that agrees with the first and has a smaller error."""
    game = inputs.game
    records = cells.any(axis=1)
    wider = np.where(cells, 1, spreads)[records]
    other = game.function.gradient(
        inputs.rows[records], inputs.outputs[records], wider, game.features.is_differentiable
    )
    errors = gradients.errors[records]
    is_better = (other.errors < errors) & (np.abs(other.values - gradients.values[records]) <= errors)
    gradients.values[records] = np.where(is_better, other.values, gradients.values[records])
    gradients.errors[records] = np.where(is_better, other.errors, errors)
    gradients.steps[records] = np.where(is_better, other.steps, gradients.steps[records])
    gradients.is_kinked[records] = np.where(is_better, other.is_kinked, gradients.is_kinked[records])


def _flags(inputs: AttributionInput, gradients: Gradients) -> list[Flag]:
    is_imprecise = (gradients.errors > np.abs(gradients.values) / 4) & (gradients.values != 0) & ~gradients.is_kinked
    is_extreme = (inputs.scale == "probability") & (np.abs(inputs.outputs - 0.5) > 0.49)
    return [
        no_gradient_flag(gradients.values),
        Flag("kink", "is at a kink: the slope differs either side, and this is their mean.", gradients.is_kinked),
        Flag(
            "imprecise",
            "has a slope that float32 barely resolves here: see its numerical error, and its probe's real effect.",
            is_imprecise,
        ),
        Flag(
            "saturated",
            "The output is nearly flat here but not further off, so a small gradient does not mean that a feature "
            "is unimportant. Use the logit scale, or 'integrated_gradients'.",
            gradients.is_flat | is_extreme,
        ),
    ]


def _probe_changes(names: list[str], spreads: Floats, probe: float | dict[str, float] | None) -> Floats:
    """Return the change to try in each cell: the request's, or else a power of ten near a tenth of the spread."""
    if not isinstance(probe, dict | None):
        return np.full(spreads.shape, probe)
    changes = np.asarray(10.0 ** (np.rint(np.log10(spreads)) - 1), float)
    for name, change in (probe or {}).items():
        if name not in names:
            raise InvalidRequest(f"method.probe: The model has no feature {name!r}.{suggestion(name, names)}")
        changes[:, names.index(name)] = change
    return changes
