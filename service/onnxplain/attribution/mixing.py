"""Run a function on rows that each differ from another row in one feature."""

import numpy as np

from onnxplain.arrays import Floats, Ints
from onnxplain.model.function import Columns, Function

_CELLS_AT_ONCE = 1 << 18  # small enough to stay in the processor's cache


def swap_each(function: Function, own: Columns, others: Columns, features: Ints) -> Floats:
    """Return the output of each of `own`'s rows with one of `features` at a time taken from each of its others.

    `own` is (rows, columns) and `others` is (rows, others, columns), both prepared. The result is (rows, others,
    features).
    """
    count, choices, width = others.shape
    places, columns = np.nonzero(features[:, None] == function.owners)
    outputs = np.empty((count, choices, len(features)))
    at_once = max(1, _CELLS_AT_ONCE // max(1, choices * len(features) * width))
    for start in range(0, count if len(features) else 0, at_once):
        block = slice(start, start + at_once)
        mixed = own[block].repeat(choices * len(features), axis=0).reshape(-1, choices, len(features), width)
        mixed[:, :, places, columns] = others[block, :, columns]
        outputs[block] = function.finish(mixed.reshape(-1, width)).reshape(mixed.shape[:3])
    return outputs


def prepare_all(function: Function, rows: Floats) -> Columns:
    """Prepare rows that are laid out along several axes."""
    return function.prepare(rows.reshape(-1, rows.shape[-1])).reshape(*rows.shape[:-1], -1)
