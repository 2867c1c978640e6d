"""A surrogate: a weighted linear fit to the model near a record.

A neighbour takes some players from a baseline row, and weighs less the more it takes. The fit's terms are how far
each prepared column moved, and whether each player changed at all, which serves steps. A player's value is the
fit's mean drop when it is replaced, so an additive model is fitted exactly and gets its Shapley values.
"""

import numpy as np

from onnxplain.contract.methods import Surrogate
from onnxplain.engine.arrays import Bools, Columns, Floats
from onnxplain.engine.attribution.question import Estimate, Flag, Game, Question, require_budget, require_finite
from onnxplain.engine.jit import one_thread

_POOR_FIT = 0.5
_FRESH = 5  # one neighbour in so many is kept back to test the fit
_ROWS_PER_TERM = 10
_ROWS_TO_JUDGE = 128


@one_thread
def surrogate(question: Question, options: Surrogate) -> Estimate:
    game, rows, count = question.game, question.rows, len(question.rows)
    players, width, random, samples = len(game.players), options.width, question.random(), options.budget - 1
    require_budget(options.budget, 1 + _ROWS_PER_TERM * (len(game.column_players) + players + 1), "a fit")
    # Past three widths a neighbour would have no weight.
    replaced = random.random((samples, players)) < random.uniform(0, min(1, 3 * width), (samples, 1))
    weights = np.exp(-0.5 * (replaced.mean(axis=1) / width) ** 2)
    donors = np.resize(random.permutation(len(game.baseline)), samples)
    values, errors = np.zeros((2, count, players))
    misses, spreads = np.zeros((2, count))
    for index, record in enumerate(game.function.preprocess(rows) if count else ()):
        neighbours = np.where(replaced[:, game.column_players], game.baseline_columns[donors], record)
        changes = game.function.predict_preprocessed(neighbours) - question.outputs[index]
        with np.errstate(invalid="ignore"):
            found = _fit(game, record, neighbours, changes, weights)
        values[index], errors[index], misses[index], spreads[index] = found
    require_finite(values)
    explained = 1 - np.divide(misses, spreads, out=np.zeros(count), where=spreads > 0)
    neighbourhood = f"players replaced from the baseline, weighted by a Gaussian of width {width:g} in their share"
    message = "The fit explains less than half of how the output varies nearby. Lower its `width`, or use 'shapley'."
    taken, judged = replaced[:_ROWS_TO_JUDGE, game.players.of_feature], game.baseline[donors[:_ROWS_TO_JUDGE]]
    return Estimate(
        values,
        errors,
        np.zeros(count, bool),
        ["weighted_least_squares"] * count,
        np.full(count, options.budget),
        diagnostics={"samples": np.full(count, samples), "neighbourhood": np.full(count, neighbourhood)}
        | {"fit_error": np.sqrt(misses), "fit_r2": explained},
        flags=[Flag("poor_fit", message, explained < _POOR_FIT)],
        perturbed=lambda index: np.where(taken, judged, rows[index]),
    )


def _fit(
    game: Game, record: Columns, neighbours: Columns, changes: Floats, weights: Floats
) -> tuple[Floats, Floats, float, float]:
    """Return the values, their standard errors, and the mean squared error and the variance on fresh neighbours."""
    fresh, owns = len(neighbours) // _FRESH, np.arange(len(game.players))[:, None] == game.column_players
    terms = np.column_stack([_terms(owns, record, neighbours), np.ones(len(neighbours))])
    weighted = terms[fresh:] * weights[fresh:, None]
    gram = weighted.T @ terms[fresh:]
    sizes = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    # Terms repeat each other: a category's columns sum to zero, and a feature may have only one other value.
    inverse = np.linalg.pinv(gram / np.outer(sizes, sizes), rtol=1e-10, hermitian=True) / np.outer(sizes, sizes)
    slopes = inverse @ (changes[fresh:] @ weighted)
    misses = changes - terms @ slopes
    drops = np.hstack([owns, np.eye(len(owns))]) * -_terms(owns, record, game.baseline_columns).mean(axis=0)
    influence = weighted @ (inverse[:, :-1] @ drops.T) * misses[fresh:, None]
    errors = np.sqrt((influence**2).sum(axis=0) * len(weighted) / (len(weighted) - len(gram)))
    shares = weights[:fresh] / weights[:fresh].sum()
    spread = shares @ (changes[:fresh] - shares @ changes[:fresh]) ** 2
    return drops @ slopes[:-1], errors, float(shares @ misses[:fresh] ** 2), float(spread)


def _terms(owns: Bools, record: Columns, columns: Columns) -> Floats:
    gaps = np.subtract(columns, record, dtype=np.float64)
    changed = (gaps != 0) & ((columns == columns) | (record == record))
    return np.hstack([np.where(np.isfinite(gaps), gaps, 0), changed.astype(np.float32) @ owns.T > 0])
