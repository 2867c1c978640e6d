"""A local surrogate, in the manner of LIME: a weighted linear fit to the model near a record.

A neighbour takes some players from a baseline row, and weighs less the more it takes. The fit's terms are how far
each preprocessed column moved, and whether each player changed at all, which serves steps. A player's value is the
fit's mean drop when it is replaced, so an additive model is fitted exactly and gets its Shapley values.
"""

from typing import NamedTuple

import numpy as np

from onnxplain.contract.methods import Surrogate
from onnxplain.engine.arrays import Bools, Columns, Floats
from onnxplain.engine.attribution.estimate import Estimate, Flag, require_budget, require_finite
from onnxplain.engine.attribution.game import AttributionInput, Game
from onnxplain.engine.jit import one_thread
from onnxplain.engine.model.mixing import differs

_MIN_R2 = 0.5
_POOR_FIT = "The fit explains less than half of how the output varies nearby. Lower its `width`, or use 'shapley'."
_HOLD_OUT = 5  # one neighbour in so many is kept back to test the fit
_ROWS_PER_TERM = 10
_SUPPORT_SAMPLE_ROWS = 128


class _Fit(NamedTuple):
    values: Floats
    std_errors: Floats
    squared_error: float  # the mean, on the neighbours that were held out
    variance: float  # of the output on the same neighbours


@one_thread
def surrogate(inputs: AttributionInput, options: Surrogate) -> Estimate:
    game = inputs.game
    count = len(inputs.rows)
    players = len(game.players)
    require_budget(options.budget, 1 + _ROWS_PER_TERM * (len(game.column_players) + players + 1), "a fit")

    samples = options.budget - 1
    random = inputs.random()
    # Past three widths a neighbour would have no weight.
    replaced = random.random((samples, players)) < random.uniform(0, min(1, 3 * options.width), (samples, 1))
    weights = np.exp(-0.5 * (replaced.mean(axis=1) / options.width) ** 2)
    donors = np.resize(random.permutation(len(game.baseline)), samples)

    values, errors = np.zeros((2, count, players))
    squared_errors, variances = np.zeros((2, count))
    for index, record in enumerate(inputs.columns()):
        neighbours = np.where(replaced[:, game.column_players], game.baseline_columns[donors], record)
        changes = game.function.predict_preprocessed(neighbours) - inputs.outputs[index]
        with np.errstate(invalid="ignore"):
            fit = _fit(game, record, neighbours, changes, weights)
        values[index], errors[index], squared_errors[index], variances[index] = fit
    require_finite(values)

    r2 = 1 - np.divide(squared_errors, variances, out=np.zeros(count), where=variances > 0)
    neighbourhood = (
        f"players replaced from the baseline, weighted by a Gaussian of width {options.width:g} in their share"
    )
    sample_replaced = replaced[:_SUPPORT_SAMPLE_ROWS, game.players.of_feature]
    sample_donors = game.baseline[donors[:_SUPPORT_SAMPLE_ROWS]]
    return Estimate(
        values=values,
        std_errors=errors,
        exact=np.zeros(count, bool),
        algorithms=["weighted_least_squares"] * count,
        model_rows=np.full(count, options.budget),
        diagnostics={
            "samples": np.full(count, samples),
            "neighbourhood": np.full(count, neighbourhood),
            "fit_error": np.sqrt(squared_errors),
            "fit_r2": r2,
        },
        flags=[Flag("poor_fit", _POOR_FIT, r2 < _MIN_R2)],
        perturbed=lambda index: np.where(sample_replaced, sample_donors, inputs.rows[index]),
    )


def _fit(game: Game, record: Columns, neighbours: Columns, changes: Floats, weights: Floats) -> _Fit:
    """Fit by weighted least squares, with heteroscedasticity-consistent (sandwich) standard errors."""
    held_out = slice(len(neighbours) // _HOLD_OUT)
    training = slice(held_out.stop, None)
    owns = np.arange(len(game.players))[:, None] == game.column_players
    terms = np.column_stack([_terms(owns, record, neighbours), np.ones(len(neighbours))])

    weighted = terms[training] * weights[training, None]
    gram = weighted.T @ terms[training]
    sizes = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    # Terms repeat each other: a category's columns sum to zero, and a feature may have only one other value.
    inverse = np.linalg.pinv(gram / np.outer(sizes, sizes), rtol=1e-10, hermitian=True) / np.outer(sizes, sizes)
    coefficients = inverse @ (changes[training] @ weighted)
    residuals = changes - terms @ coefficients

    # (players, terms): how far each term drops, on average, when a player is replaced.
    drops = np.hstack([owns, np.eye(len(owns))]) * -_terms(owns, record, game.baseline_columns).mean(axis=0)
    influence = weighted @ (inverse[:, :-1] @ drops.T) * residuals[training, None]
    shares = weights[held_out] / weights[held_out].sum()
    return _Fit(
        values=drops @ coefficients[:-1],
        std_errors=np.sqrt((influence**2).sum(axis=0) * len(weighted) / (len(weighted) - len(gram))),
        squared_error=float(shares @ residuals[held_out] ** 2),
        variance=float(shares @ (changes[held_out] - shares @ changes[held_out]) ** 2),
    )


def _terms(owns: Bools, record: Columns, columns: Columns) -> Floats:
    """Return how far each column moved from the record, and then whether each player changed."""
    gaps = np.subtract(columns, record, dtype=np.float64)
    player_changed = differs(columns, record).astype(np.float32) @ owns.T > 0
    return np.hstack([np.where(np.isfinite(gaps), gaps, 0), player_changed])
