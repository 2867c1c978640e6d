"""Shapley values with absent players drawn given the present ones.

Each coalition needs a conditional model of its own, which costs far more than a model row, so it gets many draws.
The whole estimate is repeated, and the spread of the repeats covers both the draws and the choice of coalitions.
"""

from functools import partial

import numpy as np

from onnxplain.engine.arrays import Bools, Floats
from onnxplain.engine.attribution.question import Estimate, Game, Question, conditional_estimate, require_budget
from onnxplain.engine.attribution.shapley.estimators import enumerate_all, sample_orders
from onnxplain.engine.background.conditional import Draw
from onnxplain.engine.jit import one_thread

_MIN_REPEATS = 32  # for a trustworthy standard error
_MAX_DRAWS = 64  # for one coalition; a larger budget buys more repeats
_MAX_TO_ENUMERATE = 5  # players


@one_thread
def explain_conditionally(question: Question, budget: int, *, may_enumerate: bool) -> Estimate:
    game, count, players = question.game, len(question.rows), len(question.game.players)
    enumerates = players == 1 or (may_enumerate and players <= _MAX_TO_ENUMERATE)
    coalitions = 2**players - 2 if enumerates else 2 * players - 2
    require_budget(budget, 1 + _MIN_REPEATS * coalitions, "a trustworthy standard error")
    allowance = (budget - 1) // coalitions if coalitions else _MIN_REPEATS
    draws = min(_MAX_DRAWS, allowance // _MIN_REPEATS)
    repeats = min(allowance // draws, _MIN_REPEATS * max(1, budget // 100_000))
    values, errors = np.zeros((2, count, players))
    for index, output in enumerate(question.outputs):
        random = question.random()
        worth = partial(_worth, game, game.conditional.given(question.rows[index : index + 1]), draws, random)
        ends = np.full(repeats, game.baseline_value), np.full(repeats, output)
        with np.errstate(invalid="ignore"):
            found = (
                enumerate_all(worth, *ends, players) if enumerates else sample_orders(worth, *ends, players, 1, random)
            )
        values[index], errors[index] = found[0].mean(axis=0), found[0].std(axis=0, ddof=1) / repeats**0.5
    return conditional_estimate(question, values, errors, 1 + repeats * coalitions * draws)


def _worth(game: Game, draw: Draw, draws: int, random: np.random.Generator, coalitions: Bools) -> Floats:
    """Every repeat that holds a coalition gets draws of its own from one fit."""
    distinct, which = np.unique(coalitions.reshape(-1, coalitions.shape[2]), axis=0, return_inverse=True)
    worth = np.empty(len(which))
    for at, coalition in enumerate(distinct):
        holders = np.flatnonzero(which == at)
        rows = draw(~coalition[game.players.of_feature], draws * len(holders), random)[0]
        worth[holders] = game.function.predict(rows).reshape(-1, draws).mean(axis=1)
    return worth.reshape(coalitions.shape[:2])
