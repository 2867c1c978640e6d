"""Run a function on rows that each differ from another row in a few columns."""

import numpy as np

from onnxplain.engine.arrays import Bools, Columns, Floats
from onnxplain.engine.model.function import Function

_CELLS_AT_ONCE = 1 << 18  # small enough to stay in the processor's cache


def swap_each(function: Function, own: Columns, others: Columns, swaps: Bools) -> Floats:
    """Return the output of each of `own`'s rows with the columns of one swap at a time taken from each of its others.

    `own` is (rows, columns) and `others` is (rows, others, columns), both prepared. `swaps` is (swaps, columns), and
    the result is (rows, others, swaps).
    """
    count, choices, width = others.shape
    places, columns = swaps.nonzero()
    outputs = np.empty((count, choices, len(swaps)))
    at_once = max(1, _CELLS_AT_ONCE // max(1, choices * swaps.size))
    for start in range(0, count if len(swaps) else 0, at_once):
        block = slice(start, start + at_once)
        mixed = own[block].repeat(choices * len(swaps), axis=0).reshape(-1, choices, len(swaps), width)
        mixed[:, :, places, columns] = others[block, :, columns]
        outputs[block] = function.predict_preprocessed(mixed.reshape(-1, width)).reshape(mixed.shape[:3])
    return outputs


def prepare_all(function: Function, rows: Floats) -> Columns:
    """Prepare rows that are laid out along several axes."""
    return function.preprocess(rows.reshape(-1, rows.shape[-1])).reshape(*rows.shape[:-1], -1)
