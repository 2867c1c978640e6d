"""Occlusion: the drop in output when one player is replaced and the others stay."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from onnxplain.contract.methods import Occlusion
from onnxplain.engine.arrays import Columns, Floats, Ints, Rows
from onnxplain.engine.attribution import exact
from onnxplain.engine.attribution.estimate import Estimate, conditional_estimate, require_budget, require_finite
from onnxplain.engine.attribution.game import AttributionInput, Game
from onnxplain.engine.jit import one_thread
from onnxplain.engine.model.form.bodies import Body
from onnxplain.engine.model.mixing import predict_mixtures

_MIN_SAMPLES = 32  # for a trustworthy standard error
_MAX_DRAWS = 512
# The sample of replacements that is checked against the data's support: rows for each player, and cells in all.
_SUPPORT_SAMPLE_ROWS = 16
_SUPPORT_SAMPLE_CELLS = 1 << 22
_CHUNK_CELLS = 1 << 18


class _Replacements(NamedTuple):
    """Each player's distinct values in a sample of the baseline, so that each is run only once for a record."""

    players: Ints  # whose value each replacement is, in ascending order
    rows: Ints  # a baseline row that has it
    shares: Floats  # the share of the sample that has it
    starts: Ints  # by player: its first replacement


def occlusion(inputs: AttributionInput, options: Occlusion) -> Estimate:
    game = inputs.game
    if options.replacement == "conditional":
        return _conditional(inputs, _samples(game, options.budget, _MAX_DRAWS))
    body = game.function.body
    if body is not None and type(body) in exact.OCCLUSION:
        return _from_body(inputs, body)
    return _black_box(inputs, _samples(game, options.budget, len(game.baseline)))


def _samples(game: Game, budget: int, available: int) -> int:
    """Return how many replacements the budget gives each player."""
    require_budget(budget, 1 + len(game.players) * min(available, _MIN_SAMPLES), "a trustworthy standard error")
    return min(available, (budget - 1) // len(game.players))


def _support_sample_size(game: Game) -> int:
    return max(1, min(_SUPPORT_SAMPLE_ROWS, _SUPPORT_SAMPLE_CELLS // game.players.members.size))


def _from_body(inputs: AttributionInput, body: Body) -> Estimate:
    game = inputs.game
    columns = inputs.columns()
    exact.require_agreement(inputs, body, columns, body.predict(columns))
    algorithm = exact.OCCLUSION[type(body)]
    values = algorithm.compute(game, body, columns)
    return _marginal_estimate(inputs, values, None, algorithm.name, samples=len(game.baseline), model_rows=1)


def _black_box(inputs: AttributionInput, samples: int) -> Estimate:
    game = inputs.game
    unseen = 1 - samples / len(game.baseline)
    if unseen:
        replacements = _distinct_replacements(game, samples, inputs.seed)
    else:
        replacements = game.cached("replacements", lambda: _distinct_replacements(game, samples, seed=0))
    values, variances = _drops(inputs, replacements)
    require_finite(values)
    errors = np.sqrt(variances * unseen / (samples - 1)) if unseen else None
    algorithm = "sampling" if unseen else "enumeration"
    return _marginal_estimate(inputs, values, errors, algorithm, samples=samples, model_rows=1 + len(replacements.rows))


def _marginal_estimate(
    inputs: AttributionInput, values: Floats, errors: Floats | None, algorithm: str, *, samples: int, model_rows: int
) -> Estimate:
    count = len(values)
    return Estimate(
        values=values,
        std_errors=errors,
        exact=np.full(count, errors is None),
        algorithms=[algorithm] * count,
        model_rows=np.full(count, model_rows),
        diagnostics={"samples": np.full(count, samples)},
        perturbed=partial(_marginal_rows, inputs),
    )


def _marginal_rows(inputs: AttributionInput, index: int) -> Rows:
    game = inputs.game
    count = _support_sample_size(game)
    donors = game.cached("support_sample", lambda: np.random.default_rng(0).permutation(game.baseline)[:count].copy())
    return np.where(game.players.members[:, None], donors, inputs.rows[index])


def _distinct_replacements(game: Game, samples: int, seed: int) -> _Replacements:
    picked = np.random.default_rng(seed).permutation(len(game.baseline))[:samples]
    columns = game.baseline_columns[picked]
    everyone = np.arange(len(game.players))
    rows = []
    counts = []
    for player in everyone:
        own = columns[:, game.column_players == player]
        _, firsts, occurrences = np.unique(own, axis=0, return_index=True, return_counts=True)
        rows.append(picked[firsts])
        counts.append(occurrences)
    players = everyone.repeat([len(distinct) for distinct in rows])
    return _Replacements(
        players=players,
        rows=np.concatenate(rows),
        shares=np.concatenate(counts) / samples,
        starts=players.searchsorted(everyone),
    )


def _drops(inputs: AttributionInput, replacements: _Replacements) -> tuple[Floats, Floats]:
    """Return the mean and the variance of each player's drop, each (records, players)."""
    game = inputs.game
    means, variances = np.zeros((2, len(inputs.rows), len(game.players)))
    max_rows = max(1, _CHUNK_CELLS // len(game.column_players))
    chunk_size = max(1, max_rows // len(replacements.rows))
    for first in range(0, len(inputs.rows), chunk_size):
        chunk = slice(first, first + chunk_size)
        records = game.function.preprocess(inputs.rows[chunk])
        drops = inputs.outputs[chunk, None] - _replaced_outputs(game, records, replacements, max_rows)
        means[chunk] = np.add.reduceat(drops * replacements.shares, replacements.starts, axis=1)
        squares = (drops - means[chunk, replacements.players]) ** 2
        variances[chunk] = np.add.reduceat(squares * replacements.shares, replacements.starts, axis=1)
    return means, variances


def _replaced_outputs(game: Game, records: Columns, replacements: _Replacements, chunk_size: int) -> Floats:
    """Return (records, replacements)."""
    outputs = []
    for first in range(0, len(replacements.rows), chunk_size):
        chunk = slice(first, first + chunk_size)
        donors = game.baseline_columns[replacements.rows[chunk]]
        replaced = replacements.players[chunk, None] == game.column_players
        outputs.append(predict_mixtures(game.function.predict_preprocessed, records[:, None], donors, replaced))
    return np.hstack(outputs)


@one_thread
def _conditional(inputs: AttributionInput, samples: int) -> Estimate:
    game = inputs.game
    count = len(inputs.rows)
    values, errors = np.zeros((2, count, len(game.players)))
    for index, output in enumerate(inputs.outputs):
        drops = output - np.array([game.function.predict(rows) for rows in _conditional_rows(inputs, samples, index)])
        values[index] = drops.mean(axis=1)
        errors[index] = drops.std(axis=1, ddof=1) / samples**0.5
    estimate = conditional_estimate(game.conditional, values, errors, 1 + len(game.players) * samples)
    return replace(
        estimate,
        diagnostics={"samples": np.full(count, samples), **estimate.diagnostics},
        perturbed=lambda index: np.array(list(_conditional_rows(inputs, _support_sample_size(game), index))),
    )


def _conditional_rows(inputs: AttributionInput, count: int, index: int) -> Iterator[Rows]:
    """Yield, for each player, copies of a record with that player drawn given the others."""
    draw = inputs.game.conditional.given(inputs.rows[index : index + 1])
    random = inputs.random()
    for absent in inputs.game.players.members:
        yield draw(absent, count, random)[0]
