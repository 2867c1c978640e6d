"""Shapley values of any function: enumerated where the budget allows, and otherwise estimated with their errors.

A record plays one game against each baseline row, among the players on which the two differ. Each game draws its
own coalitions, so that their errors cancel in the mean instead of adding up.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from onnxplain.engine.arrays import Bools, Columns, Floats, Ints
from onnxplain.engine.attribution.estimate import Estimate, require_budget, require_finite
from onnxplain.engine.attribution.game import AttributionInput, Game
from onnxplain.engine.attribution.shapley.estimators import ValueFunction, Values, enumerate_all, regress, sample_orders
from onnxplain.engine.jit import one_thread
from onnxplain.engine.model.mixing import differs, predict_coalitions

# Baseline rows (games), their players (games, k) and coalitions of those (games, coalitions, k), to the outputs.
Play = Callable[[Ints, Ints, Bools], Floats]

_MIN_ORDERS = 32  # fewer pairs of orders than this give no trustworthy standard error
_MIN_PAIRS_TO_FIT = 32
_MIN_PAIRS_PER_PLAYER = 3  # with fewer, orders do better than a regression
_MAX_EVALUATIONS = 1 << 13  # in one game; a larger allowance is spent on playing it again
_CHUNK_CELLS = 1 << 19


class Solution(NamedTuple):
    """One record's Shapley values."""

    values: Floats
    variances: Floats
    is_exact: bool
    model_rows: int
    baseline_variances: Floats  # from the baseline's being a sample


class _Allocation(NamedTuple):
    rows: Ints  # the baseline row of each game
    allowance: int  # the evaluations that a game may use. It always gets those for one pair of orders


class _Estimator(NamedTuple):
    cost: int  # in evaluations for each game
    run: Callable[[ValueFunction, Floats, Floats], Values]


def explain_black_box(inputs: AttributionInput, budget: int, *, may_enumerate: bool) -> Estimate:
    solutions = [
        solve_record(inputs, index, record, budget, may_enumerate=may_enumerate)
        for index, record in enumerate(inputs.columns())
    ]
    return as_estimate(inputs.game, solutions, ["enumeration" if one.is_exact else "sampling" for one in solutions])


def solve_record(
    inputs: AttributionInput, index: int, record: Columns, budget: int, *, may_enumerate: bool
) -> Solution:
    game = inputs.game
    return solve(
        partial(play_games, game, record),
        differing_players(game, record),
        game.baseline_outputs,
        inputs.outputs[index],
        budget=budget,
        may_enumerate=may_enumerate,
        random=inputs.random(),
    )


def as_estimate(game: Game, solutions: list[Solution], algorithms: list[str]) -> Estimate:
    shape = (len(solutions), len(game.players))
    values = np.reshape([one.values for one in solutions], shape)
    variances = np.reshape([one.variances for one in solutions], shape)
    require_finite(values + variances)
    return Estimate(
        values=values,
        std_errors=np.sqrt(variances),
        baseline_errors=np.sqrt(np.reshape([one.baseline_variances for one in solutions], shape)),
        exact=np.array([one.is_exact for one in solutions], bool),
        algorithms=algorithms,
        model_rows=np.array([one.model_rows for one in solutions], int),
    )


def can_enumerate(game: Game, record: Columns, budget: int) -> bool:
    return rows_to_enumerate(differing_players(game, record).sum(axis=1)) <= budget


@one_thread
def solve(
    play: Play,
    active: Bools,
    empty: Floats,
    full: float,
    *,
    budget: int,
    may_enumerate: bool,
    random: np.random.Generator,
) -> Solution:
    """Play one record's games, those of the same size together, and average them.

    `active` is (baseline rows, players), `empty` holds the rows' outputs, and `full` is the record's.
    """
    sizes = active.sum(axis=1)
    is_exact = bool(may_enumerate and rows_to_enumerate(sizes) <= budget)
    if is_exact:
        rows, allowance = _Allocation(np.arange(len(active)), budget - 1)
    else:
        rows, allowance = _allocate(sizes, budget - 1, random)
    values, variances = np.zeros((2, len(rows), active.shape[1]))
    model_rows = 1
    for size in np.unique(sizes[rows][sizes[rows] > 0]).tolist():
        estimator = _choose_estimator(size, allowance, random, may_enumerate=may_enumerate)
        same_size = np.flatnonzero(sizes[rows] == size)
        chunk_size = max(1, _CHUNK_CELLS // (max(estimator.cost, 1) * active.shape[1]))
        for start in range(0, len(same_size), chunk_size):
            games = same_size[start : start + chunk_size]
            players = np.nonzero(active[rows[games]])[1].reshape(len(games), size)
            value_function = partial(play, rows[games], players)
            with np.errstate(invalid="ignore"):
                found = estimator.run(value_function, empty[rows[games]], np.full(len(games), full))
            values[games[:, None], players] = found.values
            variances[games[:, None], players] = found.variances
        model_rows += estimator.cost * len(same_size)
    if len(rows) < len(active):
        mean = mean_of_sample(values, empty[rows], empty.mean())
    else:
        mean = _mean_of_all(values, variances)
    with np.errstate(invalid="ignore"):
        baseline_variances = values.var(axis=0) / (len(active) - 1) if len(active) > 1 else np.zeros(active.shape[1])
    return Solution(
        values=mean.values,
        variances=mean.variances,
        is_exact=is_exact,
        model_rows=model_rows,
        baseline_variances=baseline_variances,
    )


def rows_to_enumerate(sizes: Ints) -> float:
    """Count the model rows for every coalition of games of these sizes, and the record's own."""
    return float(1 + (np.exp2(sizes.clip(1, 60)) - 2).sum())


def _allocate(sizes: Ints, budget: int, random: np.random.Generator) -> _Allocation:
    """Choose the baseline rows to play against, and the evaluations that each game may use."""
    one_pair = 2 * (sizes.clip(min=1) - 1)
    require_budget(budget + 1, 1 + _MIN_ORDERS * int(one_pair.max()), "a trustworthy standard error")
    if one_pair.sum() > budget:
        return _Allocation(random.choice(len(sizes), budget // one_pair.max(), replace=False), 0)
    allowance = budget // len(sizes)
    repeats = max(1, allowance // max(_MAX_EVALUATIONS, 4 * _MIN_PAIRS_PER_PLAYER * int(sizes.max())))
    rows = np.tile(np.arange(len(sizes)), repeats)
    # Where the widest games need more than an even share for their one pair, no game may take a second.
    return _Allocation(rows, allowance // repeats if allowance >= one_pair.max() else 0)


def _choose_estimator(players: int, allowance: int, random: np.random.Generator, *, may_enumerate: bool) -> _Estimator:
    coalitions = 2**players - 2
    if players == 1 or (may_enumerate and coalitions <= allowance):
        return _Estimator(coalitions, partial(enumerate_all, players=players))
    pairs = allowance // 2
    if pairs >= max(_MIN_PAIRS_PER_PLAYER * players, _MIN_PAIRS_TO_FIT):
        return _Estimator(2 * pairs, partial(regress, players=players, pairs=pairs, random=random))
    pair_cost = 2 * players - 2
    pairs = max(1, allowance // pair_cost)
    return _Estimator(pairs * pair_cost, partial(sample_orders, players=players, pairs=pairs, random=random))


def _mean_of_all(values: Floats, variances: Floats) -> Values:
    """Average over games against every baseline row."""
    # A game with one pair of orders has no variance of its own. The spread among such games overstates it.
    lacks_variance = np.isnan(variances).any(axis=1)
    lacking = values[lacks_variance]
    spread = len(lacking) * lacking.var(axis=0, ddof=1) if len(lacking) > 1 else (lacking**2).sum(axis=0)
    return Values(values.mean(axis=0), (variances[~lacks_variance].sum(axis=0) + spread) / len(values) ** 2)


def mean_of_sample(values: Floats, outputs: Floats, mean_output: float) -> Values:
    """Average over sampled baseline rows, with their outputs as a control variate: the mean of all is known."""
    count = len(values)
    centred_outputs = outputs - outputs.mean()
    centred_values = values - values.mean(axis=0)
    squares = centred_outputs @ centred_outputs or np.inf
    slopes = centred_outputs @ centred_values / squares
    noise = ((centred_values - np.outer(centred_outputs, slopes)) ** 2).sum(axis=0) / (count - 2)
    gap = mean_output - outputs.mean()
    return Values(values.mean(axis=0) + slopes * gap, noise * (1 / count + gap**2 / squares))


def differing_players(game: Game, record: Columns) -> Bools:
    """Return (baseline rows, players): where each row differs from the record."""
    rows, columns = np.nonzero(differs(game.baseline_columns, record))
    active = np.zeros((len(game.baseline), len(game.players)), bool)
    active[rows, game.column_players[columns]] = True
    return active


def play_games(game: Game, record: Columns, rows: Ints, players: Ints, coalitions: Bools) -> Floats:
    """The `Play` of one record."""
    # Each player's position in its game's coalitions. One that does not differ may follow any other.
    positions = np.zeros((len(rows), len(game.players)), np.uint32)
    np.put_along_axis(positions, players, np.arange(players.shape[1]), axis=1)
    predict = game.function.predict_preprocessed
    return predict_coalitions(
        predict, record, game.baseline_columns[rows], positions[:, game.column_players], coalitions
    )
