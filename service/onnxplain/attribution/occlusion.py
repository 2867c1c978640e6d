"""Occlusion: the drop in output when one player is replaced and the others stay."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from onnxplain.arrays import Floats, Ints, Rows, one_thread
from onnxplain.attribution.question import Estimate, Game, Question, conditional_flag, require_budget, require_finite
from onnxplain.contract.methods import Occlusion
from onnxplain.model.function import Columns

_LEAST_SAMPLES = 32  # for a trustworthy standard error
_MOST_DRAWS = 512
_ROWS_TO_JUDGE = 32  # for each player


@one_thread
def occlusion(question: Question, options: Occlusion) -> Estimate:
    game, count, players = question.game, len(question.rows), len(question.game.players)
    is_marginal = options.replacement == "marginal"
    available = len(game.baseline) if is_marginal else _MOST_DRAWS
    require_budget(options.budget, 1 + players * min(available, _LEAST_SAMPLES), "a trustworthy standard error")
    samples = min(available, (options.budget - 1) // players)
    if is_marginal:
        picked = question.random().permutation(available)[:samples]
        distinct = (
            _distinct(game, picked) if samples < available else game.remember("distinct", partial(_distinct, game))
        )
        outputs, rows = partial(_marginal_outputs, question, distinct), partial(_marginal_rows, question, picked)
        spent, unseen, about = sum(len(choices) for choices, _ in distinct), 1 - samples / available, {}
    else:
        outputs, rows = partial(_conditional_outputs, question, samples), partial(_conditional_rows, question)
        spent, unseen, about = players * samples, 1.0, {"conditional_model": game.conditional.name}
    values, variances = np.zeros((2, count, players))
    for index in range(count):
        drops = question.outputs[index] - np.array([*outputs(index)])
        values[index], variances[index] = drops.mean(axis=1), drops.var(axis=1)
    require_finite(values)
    return Estimate(
        values,
        np.sqrt(variances * unseen / (samples - 1)) if unseen else None,
        np.full(count, not unseen),
        ["sampling" if unseen else "enumeration"] * count,
        np.full(count, 1 + spent),
        diagnostics={name: np.full(count, value) for name, value in {"samples": samples, **about}.items()},
        flags=[] if is_marginal else [conditional_flag(question)],
        perturbed=lambda index: np.array([*rows(_ROWS_TO_JUDGE, index)]),
    )


def _distinct(game: Game, picked: Ints | slice = slice(None)) -> list[tuple[Columns, Ints]]:
    """Return each player's distinct values among the picked rows, and which is each row's: each is run only once."""
    columns = game.baseline_columns[picked]
    players = (columns[:, game.column_players == player] for player in range(len(game.players)))
    return [np.unique(own, axis=0, return_inverse=True) for own in players]


def _marginal_outputs(question: Question, distinct: list[tuple[Columns, Ints]], index: int) -> Iterator[Floats]:
    game = question.game
    record = game.function.prepare(question.rows[index : index + 1])
    for player, (choices, of_row) in enumerate(distinct):
        mixed = record.repeat(len(choices), axis=0)
        mixed[:, game.column_players == player] = choices
        yield game.function.finish(mixed)[of_row]


def _marginal_rows(question: Question, picked: Ints, count: int, index: int) -> Iterator[Rows]:
    for absent in question.game.players.members:
        yield np.where(absent, question.game.baseline[picked[:count]], question.rows[index])


def _conditional_outputs(question: Question, count: int, index: int) -> Iterator[Floats]:
    return map(question.game.function.predict, _conditional_rows(question, count, index))


def _conditional_rows(question: Question, count: int, index: int) -> Iterator[Rows]:
    game, record, random = question.game, question.rows[index : index + 1], question.random()
    for absent in game.players.members:
        yield game.conditional.draw(record, absent, count, random)[0]
