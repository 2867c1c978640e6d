"""95% intervals, and groups of correlated features."""

import numpy as np
import polars as pl

from onnxplain.contract.summaries import Interval
from onnxplain.engine.arrays import Floats, Ints, Rows
from onnxplain.engine.model.features.features import Features

_Z = 1.959964
# With fewer, the spread itself is too uncertain for an interval to mean much.
_MIN_DRAWS = 5


def mean_interval(values: Floats, clusters: Ints | None = None) -> Interval:
    """Return Student's interval for a mean. Values in one cluster may depend on each other."""
    deviations = values - values.mean()
    if clusters is not None:
        deviations = np.bincount(clusters, deviations)[np.bincount(clusters) > 0]
    draws = len(deviations)
    if draws < _MIN_DRAWS:
        return None
    half_width = _student(draws - 1) * np.sqrt(deviations @ deviations * draws / (draws - 1)) / len(values)
    return float(values.mean() - half_width), float(values.mean() + half_width)


def share_interval(count: int, rows: int) -> Interval:
    """Return Wilson's interval, which holds up at shares near 0 and 1."""
    if not rows:
        return None
    middle = count + _Z**2 / 2
    half_width = _Z * float(np.sqrt(count * (rows - count) / rows + _Z**2 / 4))
    # At none and at all, an end is exactly 0 or 1, which rounding would miss.
    low = (middle - half_width) / (rows + _Z**2) if count else 0.0
    high = (middle + half_width) / (rows + _Z**2) if count < rows else 1.0
    return low, high


def correlated_groups(features: Features, rows: Rows, min_correlation: float) -> list[list[str]]:
    """Return the sets of features that are linked by rank correlations of at least this size."""
    # The order of three or more categories means nothing.
    ordered = [place for place, feature in enumerate(features) if len(feature.codes) <= 2]
    if len(ordered) < 2:
        return []
    ranks = pl.DataFrame(rows[:, ordered], orient="row").fill_nan(None).select(pl.all().rank())
    centred = ranks.select((pl.all() - pl.all().mean()).fill_null(0)).to_numpy()
    unit = centred / np.linalg.norm(centred, axis=0).clip(1e-300)
    group = np.arange(len(ordered))
    for first, second in np.argwhere(np.triu(np.abs(unit.T @ unit) >= min_correlation - 1e-12, 1)):
        group[group == group[second]] = group[first]
    found = ([features.names[ordered[at]] for at in np.flatnonzero(group == each)] for each in np.unique(group))
    return [names for names in found if len(names) > 1]


def _student(freedom: int) -> float:
    """The 97.5% point of Student's t, by its expansion in 1 / freedom: within 0.2% from 4 degrees on."""
    terms = (_Z, (_Z**3 + _Z) / 4, (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96)
    last = (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3 - 15 * _Z) / 384
    return float(sum(term / freedom**power for power, term in enumerate((*terms, last))))
