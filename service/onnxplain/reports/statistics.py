"""Groups of correlated features."""

import numpy as np
import polars as pl

from onnxplain.engine.arrays import Rows
from onnxplain.engine.model.features.features import Features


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
