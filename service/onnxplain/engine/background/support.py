"""The one measure of "outside the data": too far from every background row, all features taken together.

Distance is the Mahalanobis distance to the nearest row, so a row that breaks a relation between features is far away
even where each of its values is common. "Too far" is calibrated so that about 1% of fresh rows like the background's
are outside.
"""

import math

import numpy as np
from numpy.typing import NDArray

from onnxplain.engine.arrays import Bools, Floats, Rows
from onnxplain.engine.jit import kernel
from onnxplain.engine.model.model import Model

_INSIDE_SHARE = 0.99
# In standard deviations. Without it, every small gap between the rows of a dense background would be outside.
_MIN_RADIUS = 0.5
# A value this far beyond the background's range, as a share of that range, is outside whatever the others are.
_REACH = 0.1
_MAX_ROWS = 2_048
_MAX_CATEGORIES = 32
_BLOCK = 64


def support_of(model: Model) -> Support | None:
    """Return the support of a model's background, or None if it has none."""
    return model.cached(_fit_support)


def _fit_support(model: Model) -> Support | None:
    return None if model.background is None else Support(model.background, model.features.is_category)


class Support:
    def __init__(self, background: Rows, is_category: Bools) -> None:
        self._embed = _Embedding(background, is_category)
        sample = self._embed(background[np.random.default_rng(0).permutation(len(background))[:_MAX_ROWS]])
        count, width = sample.shape
        self._mean = sample.mean(axis=0)
        self._whitening = _whitening(sample)
        distinct = sample[np.sort(np.unique(sample, axis=0, return_index=True)[1])]
        anchors = (distinct - self._mean) @ self._whitening
        self._radius = max(_MIN_RADIUS, np.quantile(_held_out_distances(anchors, count), _INSIDE_SHARE))
        reach = max(_REACH, 5 * len(is_category) / len(background))  # a few rows understate every range
        # The last column says how far a row is beyond the ranges. Scale it so that `reach` alone makes one radius.
        self._whitening[-1] *= self._radius / reach / np.linalg.norm(self._whitening[-1])
        blocks = np.resize(anchors, (math.ceil(len(anchors) / _BLOCK), _BLOCK, width))
        self._anchors = np.ascontiguousarray(blocks.transpose(0, 2, 1), np.float32)

    def relative_distance(self, rows: Rows) -> Floats:
        """Return 1 for each row within the data, and otherwise its distance as a multiple of the greatest within."""
        pieces = np.array_split(rows, len(rows) // 8_192 + 1)
        found = [_nearest(self._embed(p) - self._mean, self._whitening, self._anchors, self._radius) for p in pieces]
        return np.asarray(np.concatenate(found) / self._radius)

    def outside(self, rows: Rows) -> Bools:
        return self.relative_distance(rows) > 1


class _Embedding:
    """Writes rows as numbers: amounts with their long tails drawn in, a flag for each common category and for each
    kind of gap, and last how far the row goes beyond anything that the background holds.
    """

    def __init__(self, background: Rows, is_category: Bools) -> None:
        missing = np.isnan(background)
        self._amounts = np.flatnonzero(~is_category & ~missing.all(axis=0))
        amounts = background[:, self._amounts]
        self._low = np.fmin.reduce(amounts)
        self._high = np.fmax.reduce(amounts)
        self._middle = np.array([np.nanmedian(column) for column in amounts.T])
        spread = np.nansum(np.abs(amounts - self._middle), axis=0) / len(amounts)
        self._spread = np.where(spread > 0, spread, 1)
        self._span = np.maximum(self._high - self._low, self._spread)
        self._gaps = np.flatnonzero(missing.any(axis=0))
        self._complete = np.flatnonzero(~missing.any(axis=0))
        self._seen: dict[int, Floats] = {}  # each category's values, commonest first
        for index in np.flatnonzero(is_category).tolist():
            values, counts = np.unique(background[:, index], return_counts=True)
            self._seen[index] = values[np.argsort(-counts, kind="stable")]

    def __call__(self, rows: Rows) -> Floats:
        amounts = rows[:, self._amounts]
        missing = np.isnan(rows)
        amounts = np.where(missing[:, self._amounts], self._middle, amounts)
        beyond = (np.abs(amounts - amounts.clip(self._low, self._high)) / self._span).sum(axis=1)
        beyond += missing[:, self._complete].any(axis=1)
        parts = [np.arcsinh((amounts - self._middle) / self._spread), missing[:, self._gaps]]
        for index, seen in self._seen.items():
            parts.append(rows[:, index, None] == seen[:_MAX_CATEGORIES])
            beyond += ~(parts[-1].any(axis=1) | missing[:, index] | np.isin(rows[:, index], seen[_MAX_CATEGORIES:]))
        return np.ascontiguousarray(np.column_stack([*parts, beyond]))


def _whitening(sample: Floats) -> Floats:
    """Return the matrix that makes the centred sample's columns uncorrelated, each with a variance near 1."""
    count = len(sample)
    spread = np.where(np.ptp(sample, axis=0) > 0, sample.std(axis=0), 1)
    standard = (sample - sample.mean(axis=0)) / spread
    variances, axes = np.linalg.eigh(standard.T @ standard / count)
    # The fewer the rows for their width, the less a relation among them is believed.
    ridge = np.clip(0.1 * (standard.any(axis=0).sum() / count) ** 2, 1e-3, 1)
    return np.ascontiguousarray(axes / np.sqrt(variances + ridge) / spread[:, None])


def _held_out_distances(points: Floats, count: int) -> Floats:
    """Return each point's distance to the nearest other, as if the whitening had been fitted without it."""
    if len(points) == 1:
        return np.zeros(1)
    lengths = (points**2).sum(axis=1)
    nearest = []
    for block in np.array_split(np.arange(len(points)), len(points) // _BLOCK + 1):
        own = lengths[block, None]
        products = points[block] @ points.T
        squares = own + lengths - 2 * products + (own - products) ** 2 / (count - own)  # by Sherman and Morrison
        squares[np.arange(len(block)), block] = np.inf
        nearest.append(squares.min(axis=1))
    return np.asarray(np.sqrt(np.concatenate(nearest).clip(min=0)))


@kernel
def _nearest(rows: Floats, whitening: Floats, anchors: NDArray[np.float32], enough: float) -> Floats:
    """Return each whitened row's distance to the nearest anchor, or `enough` as soon as one is that near.

    `anchors` is (blocks, width, anchors in a block). Sums run in one order, so no row depends on the others.
    """
    width = len(whitening)
    distances = np.empty(len(rows))
    point = np.empty(width)
    squares = np.empty(_BLOCK, np.float32)
    for row in range(len(rows)):
        point[:] = 0
        for source in range(width):
            value = rows[row, source]
            for axis in range(width):
                point[axis] += value * whitening[source, axis]
        nearest = np.float32(1e38)
        for block in range(len(anchors)):
            squares[:] = 0
            for axis in range(width):
                position = np.float32(point[axis])
                for at in range(squares.size):
                    squares[at] += (anchors[block, axis, at] - position) ** 2
            for square in squares:
                nearest = min(nearest, square)
            if nearest <= enough**2:
                break
        distances[row] = max(np.sqrt(nearest), enough)
    return distances
