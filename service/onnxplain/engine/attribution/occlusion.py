"""Occlusion: the drop in output when one player is replaced and the others stay."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from onnxplain.contract.methods import Occlusion
from onnxplain.engine.arrays import Columns, Floats, Ints, Rows
from onnxplain.engine.attribution.question import (
    Estimate,
    Game,
    Question,
    conditional_estimate,
    require_budget,
    require_finite,
)
from onnxplain.engine.attribution.shapley.structured import additive_values, require_agreement, tree_explainer
from onnxplain.engine.jit import one_thread
from onnxplain.engine.model.function import Additive, Ensemble
from onnxplain.engine.trees.weights import occlusion_shares

_MIN_SAMPLES = 32  # for a trustworthy standard error
_MAX_DRAWS = 512
_ROWS_TO_JUDGE = 16  # for each player, unless the cells would be too many
_CELLS_TO_JUDGE = 1 << 22
_CELLS_AT_ONCE = 1 << 18


def occlusion(question: Question, options: Occlusion) -> Estimate:
    game, count = question.game, len(question.rows)
    judged = max(1, min(_ROWS_TO_JUDGE, _CELLS_TO_JUDGE // game.players.members.size))
    if options.replacement == "conditional":
        return _conditional(question, _samples(game, options.budget, _MAX_DRAWS), judged)
    samples, errors, structure = len(game.baseline), None, game.function.body
    if structure is not None:
        (algorithm, values), spent = _from_structure(question, structure), 0
    else:
        samples = _samples(game, options.budget, samples)
        unseen = 1 - samples / len(game.baseline)
        build = partial(_Replacements, game, samples, question.seed if unseen else 0)
        replacements = build() if unseen else game.cached("replacements", build)
        (values, variances), spent = replacements.drops(question), len(replacements)
        require_finite(values)
        algorithm = "sampling" if unseen else "enumeration"
        errors = np.sqrt(variances * unseen / (samples - 1)) if unseen else None
    return Estimate(
        values,
        errors,
        np.full(count, errors is None),
        [algorithm] * count,
        np.full(count, 1 + spent),
        diagnostics={"samples": np.full(count, samples)},
        perturbed=partial(_marginal_rows, question, judged),
    )


def _samples(game: Game, budget: int, available: int) -> int:
    """Return how many replacements the budget gives each player."""
    require_budget(budget, 1 + len(game.players) * min(available, _MIN_SAMPLES), "a trustworthy standard error")
    return min(available, (budget - 1) // len(game.players))


def _from_structure(question: Question, structure: Ensemble | Additive) -> tuple[str, Floats]:
    game = question.game
    columns = game.function.preprocess(question.rows) if len(question.rows) else game.baseline_columns[:0]
    require_agreement(question, structure, columns, structure.predict(columns))
    if isinstance(structure, Ensemble):
        return "tree", tree_explainer(game, structure, occlusion_shares)(columns)
    return "additive", additive_values(game, structure, columns)


def _marginal_rows(question: Question, count: int, index: int) -> Rows:
    game = question.game
    donors = game.cached("judged", lambda: np.random.default_rng(0).permutation(game.baseline)[:count].copy())
    return np.where(game.players.members[:, None], donors, question.rows[index])


class _Replacements:
    """Each player's distinct values in a sample of the baseline, so that each is run only once for a record."""

    def __init__(self, game: Game, samples: int, seed: int) -> None:
        picked = np.random.default_rng(seed).permutation(len(game.baseline))[:samples]
        columns = game.baseline_columns[picked]
        owned = (columns[:, game.column_players == player] for player in range(len(game.players)))
        distinct = [np.unique(own, axis=0, return_index=True, return_counts=True)[1:] for own in owned]
        firsts, counts = map(np.concatenate, zip(*distinct, strict=True))
        self._sources, self._shares = picked[firsts], counts / samples
        self._players: Ints = np.arange(len(distinct)).repeat([len(first) for first, _ in distinct])
        self._starts = self._players.searchsorted(np.arange(len(distinct)))

    def __len__(self) -> int:
        return len(self._sources)

    def drops(self, question: Question) -> Floats:
        """Return the mean and the variance of each player's drop, (2, records, players)."""
        game, found = question.game, np.zeros((2, len(question.rows), len(self._starts)))
        rows_at_once = max(1, _CELLS_AT_ONCE // len(game.column_players))
        at_once = max(1, rows_at_once // len(self))
        for first in range(0, len(question.rows), at_once):
            block = slice(first, first + at_once)
            records, starts = game.function.preprocess(question.rows[block]), range(0, len(self), rows_at_once)
            outputs = [self._outputs(game, records, slice(start, start + rows_at_once)) for start in starts]
            drops = question.outputs[block, None] - np.hstack(outputs)
            found[0, block] = means = np.add.reduceat(drops * self._shares, self._starts, axis=1)
            squares = (drops - means[:, self._players]) ** 2
            found[1, block] = np.add.reduceat(squares * self._shares, self._starts, axis=1)
        return found

    def _outputs(self, game: Game, records: Columns, part: slice) -> Floats:
        replaced = self._players[part, None] == game.column_players
        mixed = np.where(replaced, game.baseline_columns[self._sources[part]], records[:, None])
        return game.function.predict_preprocessed(mixed.reshape(-1, records.shape[1])).reshape(len(records), -1)


@one_thread
def _conditional(question: Question, samples: int, judged: int) -> Estimate:
    game, count = question.game, len(question.rows)
    values, errors = np.zeros((2, count, len(game.players)))
    for index, output in enumerate(question.outputs):
        drops = output - np.array([*map(game.function.predict, _conditional_rows(question, samples, index))])
        values[index], errors[index] = drops.mean(axis=1), drops.std(axis=1, ddof=1) / samples**0.5
    estimate = conditional_estimate(question, values, errors, 1 + len(game.players) * samples)
    return replace(
        estimate,
        diagnostics={"samples": np.full(count, samples), **estimate.diagnostics},
        perturbed=lambda index: np.array([*_conditional_rows(question, judged, index)]),
    )


def _conditional_rows(question: Question, count: int, index: int) -> Iterator[Rows]:
    draw, random = question.game.conditional.given(question.rows[index : index + 1]), question.random()
    for absent in question.game.players.members:
        yield draw(absent, count, random)[0]
