"""Shapley values of any function: enumerated where the budget allows, and otherwise estimated with their errors.

A record plays one game against each baseline row, among the players on which the two differ. Each game draws its
own coalitions, so that their errors cancel in the mean instead of adding up.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from onnxplain.engine.arrays import Bools, Columns, Floats, Ints
from onnxplain.engine.attribution.question import Estimate, Game, Question, require_budget, require_finite
from onnxplain.engine.attribution.shapley.estimators import enumerate_all, regress, sample_orders
from onnxplain.engine.jit import kernel, one_thread

# Baseline rows (games), their players (games, k) and coalitions of those (games, coalitions, k), to their worth.
Play = Callable[[Ints, Ints, Bools], Floats]

_MIN_ORDERS = 32  # fewer pairs of orders than this give no trustworthy standard error
_MIN_PAIRS_TO_FIT = 3  # for each player; with fewer, orders do better than a regression
_MAX_EVALUATIONS = 1 << 13  # in one game; a larger allowance is spent on playing it again
_CELLS_AT_ONCE = 1 << 19


def explain_black_box(question: Question, budget: int, *, may_enumerate: bool) -> Estimate:
    game, count = question.game, len(question.rows)
    values, variances = np.zeros((2, count, len(game.players)))
    exact, model_rows = np.zeros(count, bool), np.zeros(count, int)
    for index, record in enumerate(game.function.preprocess(question.rows) if count else ()):
        values[index], variances[index], exact[index], model_rows[index] = solve(
            partial(play_games, game, record),
            differing_players(game, record),
            game.baseline_outputs,
            question.outputs[index],
            budget=budget,
            may_enumerate=may_enumerate,
            random=np.random.default_rng(question.seed),
        )
    require_finite(values + variances)
    algorithms = ["enumeration" if flag else "sampling" for flag in exact]
    return Estimate(values, np.sqrt(variances), exact, algorithms, model_rows)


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
) -> tuple[Floats, Floats, bool, int]:
    """Return one record's values, their variances, whether they are exact, and the model rows spent.

    `active` is (baseline rows, players), `empty` holds the rows' outputs, and `full` is the record's.
    """
    sizes, spare = active.sum(axis=1), budget - 1
    exact = bool(may_enumerate and rows_to_enumerate(sizes) <= budget)
    rows, allowance = (np.arange(len(active)), spare) if exact else _share_out(sizes, spare, random)
    values, variances = np.zeros((2, len(rows), active.shape[1]))
    spent = 1
    for size in np.unique(sizes[rows][sizes[rows] > 0]).tolist():
        if size == 1 or (may_enumerate and 2**size - 2 <= allowance):
            cost, estimator = 2**size - 2, partial(enumerate_all, players=size)
        elif allowance // 2 >= max(_MIN_PAIRS_TO_FIT * size, 32):
            cost, estimator = allowance // 2 * 2, partial(regress, players=size, pairs=allowance // 2, random=random)
        else:
            pairs = max(1, allowance // (2 * size - 2))
            cost, estimator = pairs * (2 * size - 2), partial(sample_orders, players=size, pairs=pairs, random=random)
        alike = np.flatnonzero(sizes[rows] == size)
        at_once = max(1, _CELLS_AT_ONCE // (max(cost, 1) * active.shape[1]))
        for games in np.split(alike, range(at_once, len(alike), at_once)):
            players = np.nonzero(active[rows[games]])[1].reshape(len(games), size)
            with np.errstate(invalid="ignore"):
                found = estimator(partial(play, rows[games], players), empty[rows[games]], np.full(len(games), full))
            values[games[:, None], players], variances[games[:, None], players] = found
        spent += cost * len(alike)
    if len(rows) < len(active):
        return *_from_a_sample(values, empty[rows], empty.mean()), False, spent
    # A game with one pair of orders has no variance of its own. The spread among such games overstates it.
    lone = np.isnan(variances).any(axis=1)
    spread = lone.sum() * values[lone].var(axis=0, ddof=1) if lone.sum() > 1 else (values[lone] ** 2).sum(axis=0)
    return values.mean(axis=0), (variances[~lone].sum(axis=0) + spread) / len(rows) ** 2, exact, spent


def rows_to_enumerate(sizes: Ints) -> float:
    """Count the model rows for every coalition of games of these sizes, and the record's own."""
    return float(1 + (np.exp2(sizes.clip(1, 60)) - 2).sum())


def _share_out(sizes: Ints, budget: int, random: np.random.Generator) -> tuple[Ints, int]:
    """Choose the baseline rows to play against, and the evaluations that each game may use."""
    one_pair = 2 * (sizes.clip(min=1) - 1)
    require_budget(budget + 1, 1 + _MIN_ORDERS * int(one_pair.max()), "a trustworthy standard error")
    if one_pair.sum() > budget:
        return random.choice(len(sizes), budget // one_pair.max(), replace=False), 0
    allowance = budget // len(sizes)
    repeats = max(1, allowance // max(_MAX_EVALUATIONS, 4 * _MIN_PAIRS_TO_FIT * int(sizes.max())))
    # Where the widest games need more than an even share for their one pair, no game may take a second.
    return np.tile(np.arange(len(sizes)), repeats), allowance // repeats if allowance >= one_pair.max() else 0


def _from_a_sample(values: Floats, outputs: Floats, mean_output: float) -> tuple[Floats, Floats]:
    """Average over sampled baseline rows, correcting by regression for how far their outputs are from typical."""
    count, spread, centred = len(values), outputs - outputs.mean(), values - values.mean(axis=0)
    squares, gap = spread @ spread or np.inf, mean_output - outputs.mean()
    slopes = spread @ centred / squares
    noise = ((centred - np.outer(spread, slopes)) ** 2).sum(axis=0) / (count - 2)
    return values.mean(axis=0) + slopes * gap, noise * (1 / count + gap**2 / squares)


def differing_players(game: Game, record: Columns) -> Bools:
    baseline = game.baseline_columns
    rows, columns = np.nonzero((baseline != record) & ((baseline == baseline) | (record == record)))
    active = np.zeros((len(baseline), len(game.players)), bool)
    active[rows, game.column_players[columns]] = True
    return active


def play_games(game: Game, record: Columns, rows: Ints, players: Ints, coalitions: Bools) -> Floats:
    slots = np.zeros((len(rows), len(game.players)), np.uint32)  # a player that does not differ may follow any other
    np.put_along_axis(slots, players, np.arange(players.shape[1]), axis=1)
    # As whole numbers of the same width, one compiled kernel serves many types.
    bits = np.dtype(f"u{record.itemsize}")
    columns = (record.view(bits), game.baseline_columns[rows].view(bits))
    mixed = _mix(
        *columns, np.ascontiguousarray(slots[:, game.column_players]), np.require(coalitions, None, ["C", "W"])
    )
    return game.function.predict_preprocessed(mixed.view(record.dtype)).reshape(coalitions.shape[:2])


@kernel
def _mix(record: Columns, baseline: Columns, slots: Ints, coalitions: Bools) -> Columns:
    """Take each column from the record where its player is in the coalition, and else from the game's row."""
    games, count, _ = coalitions.shape
    mixed = np.empty((games * count, len(record)), record.dtype)
    for game in range(games):
        for index in range(count):
            for column in range(len(record)):
                theirs = baseline[game, column]
                takes = coalitions[game, index, slots[game, column]]
                mixed[game * count + index, column] = theirs ^ ((theirs ^ record[column]) * takes)
    return mixed
