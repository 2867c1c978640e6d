"""Exact pairwise Shapley interactions of any function, from the same coalitions that give its exact values."""

import math
from functools import partial

import numpy as np

from onnxplain.contract import limits
from onnxplain.engine.arrays import Bools, Columns, Floats, Ints
from onnxplain.engine.attribution.estimate import Estimate, require_finite
from onnxplain.engine.attribution.game import AttributionInput, Game
from onnxplain.engine.attribution.shapley.black_box import differing_players, play_games, rows_to_enumerate, solve
from onnxplain.engine.trees.weights import shapley_weights
from onnxplain.errors import Fault, InvalidRecords


def enumerate_interactions(inputs: AttributionInput, budget: int) -> Estimate:
    game = inputs.game
    records = inputs.columns()
    costs = [rows_to_enumerate(differing_players(game, record).sum(axis=1)) for record in records]
    if faults := [Fault(_advice(cost), index) for index, cost in enumerate(costs) if cost > budget]:
        raise InvalidRecords(faults)

    players = len(game.players)
    values = np.zeros((len(records), players))
    pairs = np.zeros((len(records), math.comb(players, 2)))
    for index, record in enumerate(records):
        active = differing_players(game, record)
        output = inputs.outputs[index]
        # Outputs are measured from the empty coalition's, so of the two that are never played only the full one counts.
        from_full = (output - game.baseline_outputs) / (active.sum(axis=1) - 1).clip(min=1)
        sums = active.T * from_full @ active
        play = partial(_play_and_add, sums, game, record)
        values[index] = solve(
            play, active, game.baseline_outputs, output, budget=budget, may_enumerate=True, random=inputs.random()
        ).values
        pairs[index] = sums[np.triu_indices(players, 1)] / len(active)
    require_finite(values)
    return Estimate(
        values=values,
        std_errors=np.zeros_like(values),
        exact=np.ones(len(records), bool),
        algorithms=["enumeration"] * len(records),
        model_rows=np.array(costs, int),
        interactions=pairs,
    )


def _advice(cost: float) -> str:
    raising = f"Set method.budget to {cost:.0f} or more, or use" if cost <= limits.BUDGET else "Use"
    return (
        "Interactions are exact, and on this scale that takes every coalition, which is over the budget. "
        f'{raising} "grouped": true, a baseline of fewer rows, or one of the model\'s `exact_scales`.'
    )


def _play_and_add(sums: Floats, game: Game, record: Columns, rows: Ints, players: Ints, coalitions: Bools) -> Floats:
    """Play a record's games, and add each coalition's part in every pair's interaction to `sums`, (players, players).

    Every game must be given the same coalitions.
    """
    outputs = play_games(game, record, rows, players, coalitions)
    gains = outputs - game.baseline_outputs[rows, None]
    inside = coalitions[0].astype(float)
    outside = (~coalitions[0]).astype(float)
    present = coalitions[0].sum(axis=1)
    absent = (~coalitions[0]).sum(axis=1)
    # These are `pair_weight` for both of a pair inside a coalition, for one of them, and for neither.
    weights = shapley_weights(players.shape[1])
    both = weights[present - 1, absent]
    one = -weights[present, absent - 1]
    neither = weights[absent - 1, present]
    with_inside = inside.T * both + outside.T * one
    with_outside = inside.T * one + outside.T * neither
    found = (with_inside * gains[:, None]) @ inside + (with_outside * gains[:, None]) @ outside
    np.add.at(sums, (players[:, :, None], players[:, None]), found)
    return outputs
