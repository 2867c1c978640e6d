"""Replace some of a row's preprocessed columns with another row's, and predict.

There are three ways to say which columns are replaced, because each is the quickest to build for its callers.
"""

from collections.abc import Callable

import numpy as np

from onnxplain.engine.arrays import Bools, Columns, Floats, Ints
from onnxplain.engine.jit import kernel

PredictColumns = Callable[[Columns], Floats]

_CHUNK_CELLS = 1 << 18  # small enough to stay in the processor's cache


def differs(columns: Columns, record: Columns) -> Bools:
    """Return where rows differ from a record. Two missing values are the same."""
    return np.asarray((columns != record) & ~(np.isnan(columns) & np.isnan(record)))


def predict_mixtures(predict: PredictColumns, own: Columns, others: Columns, replaced: Bools) -> Floats:
    """Take the `replaced` columns from `others`. The three arrays broadcast together, with columns last."""
    return _predict_all(predict, np.where(replaced, others, own))


def predict_swaps(predict: PredictColumns, own: Columns, others: Columns, swaps: Bools) -> Floats:
    """Replace a few columns at a time: for each row, those of each swap, from each of its others.

    `own` is (rows, columns), `others` is (rows, others, columns) and `swaps` is (swaps, columns). The result is
    (rows, others, swaps).
    """
    count, choices, width = others.shape
    outputs = np.empty((count, choices, len(swaps)))
    if len(swaps) == 0:
        return outputs
    swap_indices, columns = swaps.nonzero()
    chunk_size = max(1, _CHUNK_CELLS // max(1, choices * swaps.size))
    for start in range(0, count, chunk_size):
        chunk = slice(start, start + chunk_size)
        mixed = own[chunk].repeat(choices * len(swaps), axis=0).reshape(-1, choices, len(swaps), width)
        mixed[:, :, swap_indices, columns] = others[chunk, :, columns]
        outputs[chunk] = _predict_all(predict, mixed)
    return outputs


def predict_coalitions(
    predict: PredictColumns, record: Columns, others: Columns, column_players: Ints, coalitions: Bools
) -> Floats:
    """Keep the record's columns for the players in a coalition, and take the rest from its game's other row.

    `others` and `column_players` are (games, columns), and `coalitions` is (games, coalitions, players). The result
    is (games, coalitions).
    """
    # Seen as whole numbers of the same width, many types are served by one compiled kernel.
    bits = np.dtype(f"u{record.itemsize}")
    mixed = _mix_coalitions(
        record.view(bits),
        others.view(bits),
        np.ascontiguousarray(column_players),
        np.require(coalitions, None, ["C", "W"]),
    )
    return _predict_all(predict, mixed.view(record.dtype))


def _predict_all(predict: PredictColumns, mixed: Columns) -> Floats:
    return predict(mixed.reshape(-1, mixed.shape[-1])).reshape(mixed.shape[:-1])


@kernel
def _mix_coalitions(record: Columns, others: Columns, column_players: Ints, coalitions: Bools) -> Columns:
    games, count, _ = coalitions.shape
    mixed = np.empty((games, count, len(record)), record.dtype)
    for game in range(games):
        for index in range(count):
            for column in range(len(record)):
                other = others[game, column]
                is_present = coalitions[game, index, column_players[game, column]]
                # This chooses between the two without a branch, which the processor could not predict.
                mixed[game, index, column] = other ^ ((other ^ record[column]) * is_present)
    return mixed
