"""Conditional (observational) Shapley values: absent players are drawn given the present ones.

Each coalition needs a conditional model of its own, which costs far more than a model row, so it gets many draws.
The whole estimate is repeated, and the spread of the repeats covers both the draws and the choice of coalitions.
"""

from functools import partial

import numpy as np

from onnxplain.engine.arrays import Bools, Floats
from onnxplain.engine.attribution.estimate import Estimate, conditional_estimate, require_budget
from onnxplain.engine.attribution.game import AttributionInput, Game
from onnxplain.engine.attribution.shapley.estimators import enumerate_all, sample_orders
from onnxplain.engine.background.conditional import Draw
from onnxplain.engine.jit import one_thread

_MIN_REPEATS = 32  # for a trustworthy standard error
_MAX_DRAWS = 64  # for one coalition; a larger budget buys more repeats
_MAX_TO_ENUMERATE = 5  # players


@one_thread
def explain_conditionally(inputs: AttributionInput, budget: int, *, may_enumerate: bool) -> Estimate:
    game = inputs.game
    players = len(game.players)
    enumerates = players == 1 or (may_enumerate and players <= _MAX_TO_ENUMERATE)
    coalitions = 2**players - 2 if enumerates else 2 * players - 2
    require_budget(budget, 1 + _MIN_REPEATS * coalitions, "a trustworthy standard error")
    allowance = (budget - 1) // coalitions if coalitions else _MIN_REPEATS
    draws = min(_MAX_DRAWS, allowance // _MIN_REPEATS)
    repeats = min(allowance // draws, _MIN_REPEATS * max(1, budget // 100_000))

    values, errors = np.zeros((2, len(inputs.rows), players))
    empty = np.full(repeats, game.baseline_value)
    for index, output in enumerate(inputs.outputs):
        random = inputs.random()
        draw = game.conditional.given(inputs.rows[index : index + 1])
        value_function = partial(_conditional_means, game, draw, draws, random)
        full = np.full(repeats, output)
        with np.errstate(invalid="ignore"):
            if enumerates:
                found = enumerate_all(value_function, empty, full, players)
            else:
                found = sample_orders(value_function, empty, full, players, 1, random)
        values[index] = found.values.mean(axis=0)
        errors[index] = found.values.std(axis=0, ddof=1) / repeats**0.5
    return conditional_estimate(game.conditional, values, errors, 1 + repeats * coalitions * draws)


def _conditional_means(game: Game, draw: Draw, draws: int, random: np.random.Generator, coalitions: Bools) -> Floats:
    """Return each coalition's mean output. Every repeat that holds a coalition gets draws of its own from one fit."""
    distinct, which = np.unique(coalitions.reshape(-1, coalitions.shape[2]), axis=0, return_inverse=True)
    means = np.empty(len(which))
    for at, coalition in enumerate(distinct):
        holders = np.flatnonzero(which == at)
        rows = draw(~coalition[game.players.of_feature], draws * len(holders), random)[0]
        means[holders] = game.function.predict(rows).reshape(-1, draws).mean(axis=1)
    return means.reshape(coalitions.shape[:2])
