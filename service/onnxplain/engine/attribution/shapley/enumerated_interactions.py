"""Exact pairwise Shapley interactions of any function, from the same coalitions that give its exact values."""

import math

import numpy as np

from onnxplain.contract import limits
from onnxplain.engine.arrays import Bools, Columns, Floats, Ints
from onnxplain.engine.attribution.question import Estimate, Game, Question, require_finite
from onnxplain.engine.attribution.shapley.black_box import differing_players, play_games, rows_to_enumerate, solve
from onnxplain.engine.trees.weights import order_shares
from onnxplain.errors import Fault, InvalidRecords


def enumerate_interactions(question: Question, budget: int) -> Estimate:
    game, count, players = question.game, len(question.rows), len(question.game.players)
    records = game.function.preprocess(question.rows) if count else ()
    needs = [rows_to_enumerate(differing_players(game, record).sum(axis=1)) for record in records]
    if faults := [Fault(_advice(need), index) for index, need in enumerate(needs) if need > budget]:
        raise InvalidRecords(faults)
    values, pairs = np.zeros((count, players)), np.zeros((count, math.comb(players, 2)))
    for index, record in enumerate(records):
        active, output = differing_players(game, record), question.outputs[index]
        tally = _PairTally(game, record, active, output)
        values[index] = solve(
            tally.play,
            active,
            game.baseline_outputs,
            output,
            budget=budget,
            may_enumerate=True,
            random=question.random(),
        )[0]
        pairs[index] = tally.sums[np.triu_indices(players, 1)] / len(active)
    require_finite(values)
    exact, model_rows = np.ones(count, bool), np.array(needs, int)
    return Estimate(values, np.zeros_like(values), exact, ["enumeration"] * count, model_rows, interactions=pairs)


def _advice(need: float) -> str:
    raising = f"Set method.budget to {need:.0f} or more, or use" if need <= limits.BUDGET else "Use"
    return (
        "Interactions are exact, and on this scale that takes every coalition, which is over the budget. "
        f'{raising} "grouped": true, a baseline of fewer rows, or one of the model\'s `exact_scales`.'
    )


class _PairTally:
    """Plays one record's games, and adds each coalition's worth to every pair's interaction as it goes by."""

    def __init__(self, game: Game, record: Columns, active: Bools, output: float) -> None:
        self._game, self._record = game, record
        # Worth is measured from the empty coalition's, so of the two that are never played only the full one counts.
        full = (output - game.baseline_outputs) / (active.sum(axis=1) - 1).clip(min=1)
        self.sums = active.T * full @ active

    def play(self, rows: Ints, players: Ints, coalitions: Bools) -> Floats:
        """Every game must be given the same coalitions."""
        worth = play_games(self._game, self._record, rows, players, coalitions)
        gains, shares = worth - self._game.baseline_outputs[rows, None], order_shares(players.shape[1])
        inside, outside = coalitions[0].astype(float), (~coalitions[0]).astype(float)
        present, absent = coalitions[0].sum(axis=1), (~coalitions[0]).sum(axis=1)
        # These are `pair_share` for both of a pair inside a coalition, for one of them, and for neither.
        both, one, neither = shares[present - 1, absent], -shares[present, absent - 1], shares[absent - 1, present]
        with_inside = inside.T * both + outside.T * one
        with_outside = inside.T * one + outside.T * neither
        found = (with_inside * gains[:, None]) @ inside + (with_outside * gains[:, None]) @ outside
        np.add.at(self.sums, (players[:, :, None], players[:, None]), found)
        return worth
