"""Draw some of a row's features given its others, for any mix of numbers, categories and missing values.

This is predictive mean matching with local residuals. A linear model over normal scores and indicators predicts the
absent features from the known ones. A draw takes them together from a donor row whose prediction is close, and then
moves its numbers by the gap that is left. So independent features keep their own distribution, and a feature that
the others determine gets the value that they determine.
"""

from collections.abc import Callable
from functools import partial
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from onnxplain.engine.arrays import Bools, Floats, Ints, Rows
from onnxplain.errors import NotApplicable

Draw = Callable[[Bools, int, np.random.Generator], Rows]

_MAX_DONORS = 2_000
_MAX_CATEGORIES = 32  # of one feature; the rarer ones share the absence of an indicator
# Squared, in standard deviations. Any donor whose prediction is this close is as good as the closest.
_CLOSE = 0.05
_CHUNK_ROWS = 256


class _Indicator(NamedTuple):
    feature: int
    level: float  # NaN indicates a missing value


class Conditional:
    """The linear model and the donor rows, fitted to one set of rows."""

    def __init__(self, rows: Rows, is_category: Bools) -> None:
        self._scores, indicators = _choose_terms(rows, is_category)
        self._indicated = np.array([indicator.feature for indicator in indicators], int)
        self._levels = np.array([indicator.level for indicator in indicators])
        self._feature_of_term = np.array([*self._scores, *self._indicated], int)
        self.rows_per_term = len(rows) / max(len(self._feature_of_term), 1)
        if self.rows_per_term <= 1:
            raise NotApplicable(
                f"Conditional replacement is fitted to the baseline, and {len(rows)} rows are too few for its "
                f"{len(self._feature_of_term)} terms. Use a larger baseline, or marginal replacement."
            )
        terms = self._terms(rows)
        centred = terms - terms.mean(axis=0)
        self._covariance = centred.T @ centred / len(rows) + 1e-9 * np.eye(len(self._feature_of_term))
        kept = np.sort(np.random.default_rng(0).permutation(len(rows))[:_MAX_DONORS])
        self._donors = rows[kept]
        self._donor_terms = terms[kept]
        self.name = f"predictive mean matching on normal scores, fitted to {len(rows):,} rows"
        self.nbytes = self._donors.nbytes + self._donor_terms.nbytes + self._covariance.nbytes

    def draw(self, rows: Rows, absent: Bools, count: int, random: np.random.Generator) -> Rows:
        """Return (rows, count, features): copies of each row with the `absent` features drawn afresh."""
        blocks = np.split(rows, range(_CHUNK_ROWS, len(rows), _CHUNK_ROWS))
        return np.concatenate([self.given(block)(absent, count, random) for block in blocks])

    def given(self, rows: Rows) -> Draw:
        """Return `draw` for a few rows, to be called again and again."""
        return partial(self._draw, rows, self._terms(rows))

    def _draw(self, rows: Rows, terms: Floats, absent: Bools, count: int, random: np.random.Generator) -> Rows:
        # Regress the terms of the absent features on those of the known ones.
        hidden = absent[self._feature_of_term]
        coefficients = np.zeros((len(hidden), hidden.sum()))
        known = self._covariance[~hidden]
        coefficients[~hidden] = np.linalg.solve(known[:, ~hidden], known[:, hidden])
        predicted = terms @ coefficients
        donors_predicted = self._donor_terms @ coefficients
        donors = _match(predicted, donors_predicted, count, random)
        # Copy the absent features from the donors, and move the numbers by the gap between the two predictions.
        drawn = np.where(absent, self._donors[donors], rows[:, None])
        moved = self._donor_terms[donors][..., hidden] + predicted[:, None] - donors_predicted[donors]
        for at, feature in enumerate(feature for feature in self._scores if absent[feature]):
            values = drawn[..., feature]
            np.copyto(values, self._scores[feature].values(moved[..., at]), where=~np.isnan(values))
        return drawn

    def _terms(self, rows: Rows) -> Floats:
        cells = rows[:, self._indicated]
        # Twice an indicator has about the spread of a score.
        indicators = 2.0 * ((cells == self._levels) | (np.isnan(cells) & np.isnan(self._levels)))
        scores = [scores.of(rows[:, feature]) for feature, scores in self._scores.items()]
        return np.asarray(np.nan_to_num(np.column_stack([*scores, indicators])))


class _NormalScores:
    """One numeric feature's values, and the normal quantiles of their ranks."""

    def __init__(self, levels: Floats, counts: Ints) -> None:
        ranks = (np.cumsum(counts) - counts / 2) / counts.sum()
        self._levels = levels
        self._scores = np.array([NormalDist().inv_cdf(rank) for rank in ranks.tolist()])
        # Whole numbers and repeated values suggest that nothing lies between them.
        is_discrete = counts.max() > 1 or not (levels % 1).any()
        self._borders = (self._scores[1:] + self._scores[:-1]) / 2 if is_discrete else None

    def of(self, values: Floats) -> Floats:
        return np.asarray(np.interp(values, self._levels, self._scores))

    def values(self, scores: Floats) -> Floats:
        if self._borders is None:
            return np.asarray(np.interp(scores, self._scores, self._levels))
        return np.asarray(self._levels[self._borders.searchsorted(scores)])


def _choose_terms(rows: Rows, is_category: Bools) -> tuple[dict[int, _NormalScores], list[_Indicator]]:
    """Return the linear model's terms: a score for each number that varies, and indicators of categories and gaps."""
    scores = {}
    indicators = []
    for feature, column in enumerate(rows.T):
        levels, counts = np.unique(column[~np.isnan(column)], return_counts=True)
        if is_category[feature]:
            commonest = levels[np.argsort(-counts)[:_MAX_CATEGORIES]]
            indicators += [_Indicator(feature, level) for level in commonest]
        elif len(levels) > 1:
            scores[feature] = _NormalScores(levels, counts)
        if counts.sum() < len(rows):
            indicators.append(_Indicator(feature, np.nan))
    return scores, indicators


def _match(predicted: Floats, donors_predicted: Floats, count: int, random: np.random.Generator) -> Ints:
    """Pick donors for each of our predictions, spread evenly over the close ones or else the closest few."""
    distances = (
        np.vecdot(donors_predicted, donors_predicted)
        - 2 * predicted @ donors_predicted.T
        + np.vecdot(predicted, predicted)[:, None]
    )
    few = int(len(donors_predicted) ** 0.5 / 4)
    close = distances <= np.partition(distances, few, axis=1)[:, few, None] + _CLOSE
    sizes = close.sum(axis=1, keepdims=True)
    places = (np.arange(count) + random.random((len(predicted), count))) / count
    picks = np.cumsum(sizes)[:, None] - sizes + (random.permuted(places, axis=1) * sizes).astype(int)
    return np.asarray(np.flatnonzero(close)[picks] % len(donors_predicted))
