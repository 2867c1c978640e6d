"""Credit the features that have no gradient for the jump as they are switched."""

import numpy as np

from onnxplain.engine.arrays import Bools, Columns, Floats, Ints
from onnxplain.engine.model.mixing import PredictColumns, predict_swaps


def switch_gains(
    predict: PredictColumns, feature_of_column: Ints, switched: Bools, before: Columns, after: Columns, jumps: Floats
) -> Floats:
    """Return each path's gains from the features that it switches, (paths, features).

    They are switched one by one, in their order and in its reverse, and each gets the mean of its two gains.
    """
    gains = np.zeros(switched.shape)
    # Paths with the same switches go together, so that none runs a row that its own record does not need.
    patterns = np.unique(switched, axis=0) if (switched != switched[0]).any() else switched[:1]
    for pattern in patterns[patterns.any(axis=1)]:
        alike = (switched == pattern).all(axis=1).nonzero()[0]
        leading = np.cumsum(pattern.nonzero()[0][:, None] == feature_of_column, axis=0)[:-1] > 0
        swaps = np.concatenate([leading, ~leading])
        outputs = predict_swaps(predict, before[alike], after[alike, None], swaps)[:, 0]
        jump = jumps[alike, None]
        leads = np.concatenate([-jump, outputs[:, : len(leading)] - outputs[:, len(leading) :], jump], axis=1)
        gains[alike[:, None], pattern] = (leads[:, 1:] - leads[:, :-1]) / 2
    return gains


def rows_for_switches(switches: Ints | int) -> Ints | int:
    """Count the model rows that `switch_gains` runs for one path: two for each switch but the last."""
    return 2 * (switches - (switches > 0))
