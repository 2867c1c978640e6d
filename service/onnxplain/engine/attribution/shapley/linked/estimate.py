"""A record's values: play its games, average them, and hold their ends against onnxruntime."""

from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
from scipy.special import expit

from onnxplain.engine.arrays import Columns, Floats, Ints
from onnxplain.engine.attribution import exact
from onnxplain.engine.attribution.estimate import Estimate
from onnxplain.engine.attribution.game import AttributionInput, Game
from onnxplain.engine.attribution.shapley import black_box
from onnxplain.engine.attribution.shapley.estimators import Values
from onnxplain.engine.attribution.shapley.linked.control import GameValues, estimate_games, mean_slopes
from onnxplain.engine.attribution.shapley.linked.games import Played, play
from onnxplain.engine.attribution.shapley.linked.schedule import certain_games, draw_blocks, draw_schedule
from onnxplain.engine.attribution.shapley.linked.series import Series
from onnxplain.engine.attribution.shapley.linked.strata import STRATA, Strata
from onnxplain.engine.attribution.shapley.linked.sums import Position, PreparedSums, prepare_sums
from onnxplain.engine.model.form.bodies import TOLERANCE, Additive, Linked
from onnxplain.engine.model.form.link import PROBABILITY_ERROR, Link
from onnxplain.engine.model.form.operators import CALIBRATORS
from onnxplain.engine.model.function import Function
from onnxplain.engine.trees.mixtures import WORD

_STEPS = {
    "Ceil",
    "Floor",
    "Greater",
    "GreaterOrEqual",
    "IsNotZero",
    "Less",
    "LessOrEqual",
    "Round",
    "Trunc",
} | CALIBRATORS
_ROUNDING = 2.0**-23
_MIN_DEGREES_OF_FREEDOM = 32  # of a standard error
_REPLAYS = 4


def reads_through_link(function: Function) -> bool:
    linked = function.linked
    return linked is not None and all(type(body) in exact.SHAPLEY for body in linked.sums)


def explain_through_link(inputs: AttributionInput, budget: int) -> Estimate:
    """A record whose coalitions all fit the budget is enumerated in onnxruntime, since that is exact."""
    game = inputs.game
    linked = game.function.linked
    assert linked
    series = game.cached(Series, lambda: _series_for(game, linked))
    solutions = []
    algorithms = []
    agrees = np.ones(len(inputs.rows), bool)
    for index, columns in enumerate(inputs.columns()):
        if black_box.can_enumerate(game, columns, budget):
            solutions.append(black_box.solve_record(inputs, index, columns, budget, may_enumerate=True))
            algorithms.append("enumeration")
            continue
        if series and (solution := series.solve(game, columns, inputs.outputs[index], budget)):
            solutions.append(solution)
            algorithms.append("link_series")
            continue
        sums = game.cached(prepare_sums, lambda: prepare_sums(game, linked.sums))
        record = _Record(game, sums, linked.link, columns, inputs.outputs[index], budget, inputs.seed)
        agrees[index] = record.ends_agree(is_logit=inputs.scale == "logit")
        solutions.append(record.solve())
        algorithms.append("link_sampling")
    exact.refuse_disagreement(agrees)
    return black_box.as_estimate(game, solutions, algorithms)


def _series_for(game: Game, linked: Linked) -> Series | None:
    body, *others = linked.sums
    is_suited = isinstance(body, Additive) and not others and not _jumps(linked.link)
    return Series.of(game, cast(Additive, body), linked.link) if is_suited else None


def _jumps(link: Link) -> bool:
    return any(curve.name in _STEPS for curve in link.curves)


@dataclass(frozen=True, eq=False)
class _Record:
    game: Game
    sums: PreparedSums
    link: Link
    columns: Columns
    output: float
    budget: int
    seed: int

    @property
    def jumps(self) -> bool:
        return _jumps(self.link)

    @cached_property
    def positions(self) -> list[Position]:
        return [one.position(self.game, self.columns) for one in self.sums]

    @cached_property
    def played(self) -> Played:
        blocks = draw_schedule(
            len(self.game.baseline), len(self.game.players), self.budget, self.seed, jumps=self.jumps
        )
        order = self.game.cached(_most_unusual_first, lambda: _most_unusual_first(self.game))
        return play(self.sums, self.link, self.positions, [one._replace(rows=order[one.rows]) for one in blocks])

    @cached_property
    def starts(self) -> Floats:
        """(sums, games): the sums of each game's baseline row."""
        return np.array([one.baseline_sums[self.played.rows] for one in self.sums])

    @cached_property
    def slopes(self) -> Floats:
        return mean_slopes(self.link, self.starts, self.played.exact)

    @cached_property
    def totals(self) -> Floats:
        return self.output - self.game.baseline_outputs[self.played.rows]

    def solve(self) -> black_box.Solution:
        games = estimate_games(self.played, self.slopes, self.totals)
        self._replay_heavy_games(games)
        count = len(games.values)
        baseline_rows = len(self.game.baseline)
        with np.errstate(invalid="ignore"):
            if count < baseline_rows:
                mean = self._mean_of_sampled_rows(games)
            else:
                mean = Values(games.values.mean(axis=0), games.variances.sum(axis=0) / count**2)
            of_rows = games.values.var(axis=0) / (baseline_rows - 1) if baseline_rows > 1 else 0 * mean.values
            variances = mean.variances + self._unseen_errors() ** 2
        return black_box.Solution(mean.values, variances, is_exact=False, model_rows=1, baseline_variances=of_rows)

    def ends_agree(self, *, is_logit: bool) -> bool:
        """Does every game lead from onnxruntime's output for its baseline row to its output for the record?"""
        rows = self.played.rows
        sizes = np.array([one.body.size(self.columns[None]) + one.baseline_sizes[rows] for one in self.sums])
        slack = TOLERANCE * sizes[:, None] + 1e-6
        ends = np.stack([self.starts, self.starts + self.played.exact.sum(axis=2)], axis=1)
        outputs = np.array([self.game.baseline_outputs[rows], np.full(len(rows), self.output)])
        low, high = self.link.bounds(ends - slack, ends + slack)
        agrees = (low <= outputs) & (outputs <= high)
        if is_logit:  # It may have been read from a probability in float32.
            agrees |= np.abs(expit(outputs.clip(low, high)) - expit(outputs)) <= PROBABILITY_ERROR
        return bool(agrees.all())

    def _replay_heavy_games(self, games: GameValues) -> None:
        """Estimate again, from many more coalitions, any game on which the standard error would rest too heavily.

        An outlier under `exp` is one. The choice does not look at the draws, so it adds no bias.
        """
        sizes = np.einsum("gp,gp->g", games.known, games.known)
        heavy = np.flatnonzero(sizes * _MIN_DEGREES_OF_FREEDOM > sizes.sum() * (len(self.played.of_link) - 1))
        if len(heavy):
            again = heavy.repeat(_REPLAYS)
            random = np.random.default_rng([self.seed, 1])
            blocks = draw_blocks(self.played.rows[again], WORD, len(self.game.players), random)
            played = play(self.sums, self.link, self.positions, blocks)
            replays = estimate_games(played, self.slopes[:, again], self.totals[again])
            games.values[heavy] = replays.values.reshape(len(heavy), _REPLAYS, -1).mean(axis=1)
            games.variances[heavy] = replays.variances.reshape(len(heavy), _REPLAYS, -1).mean(axis=1) / _REPLAYS

    def _mean_of_sampled_rows(self, games: GameValues) -> Values:
        """The sums' exact values against each stratum are a control variate for the choice of rows too."""
        game = self.game
        strata = game.cached(Strata, lambda: Strata.of(game))
        own_strata = strata.of_row[self.played.rows]
        slopes = np.array([self.slopes[:, own_strata == stratum].mean(axis=1) for stratum in range(STRATA)])
        known = np.einsum("sk,skp->p", slopes, strata.exact_values(game, self.columns))
        rest = games.values - np.einsum("gk,kgp->gp", slopes[own_strata], self.played.exact)
        certain = certain_games(len(rest))
        known += rest[:certain].sum(axis=0) / len(game.baseline)
        share = 1 - certain / len(game.baseline)  # of the rows that the other games stand for
        total = (self.output - game.baseline_value - known.sum()) / share
        mean = black_box.mean_of_sample(rest[certain:], rest[certain:].sum(axis=1), total)
        of_certain = games.variances[:certain].sum(axis=0) / len(game.baseline) ** 2
        # The larger the share of the rows that is played, the more of the spread is the coalitions' alone.
        played = (len(rest) - certain) / (len(game.baseline) - certain)
        of_coalitions = games.variances[certain:].mean(axis=0) / (len(rest) - certain)
        of_sampled = (1 - played) * mean.variances + played * of_coalitions
        return Values(known + share * mean.values, of_certain + share**2 * of_sampled)

    def _unseen_errors(self) -> Floats:
        """No spread shows float32's rounding, nor a step that no draw happened to cross. So allow for one of each."""
        outputs = self.played.outputs
        error = _ROUNDING * float(np.abs(outputs).mean())
        if self.jumps:
            error += float(np.diff(np.sort(outputs, axis=None)).max()) / outputs.size
        return np.asarray(error * self.played.exact.any(axis=(0, 1)))


def _most_unusual_first(game: Game) -> Ints:
    """Order the baseline's rows by how far their outputs are from the median."""
    return np.argsort(-np.abs(game.baseline_outputs - np.median(game.baseline_outputs)), kind="stable")
