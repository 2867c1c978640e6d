"""Exact Shapley values of trees by walking each pair of a record and a baseline row. It is slower than boxes, but
needs no memory and takes any number of players on a path.
"""

import numpy as np

from onnxplain.engine.arrays import Floats, Ints
from onnxplain.engine.jit import kernel
from onnxplain.engine.trees.ensemble import Trees, goes_left
from onnxplain.engine.trees.weights import Shares, pair_index, pair_share

_FREE, _RECORD, _BASELINE = 0, 1, 2


@kernel
def walk_pairs(
    trees: Trees,
    roots: Ints,
    column_players: Ints,
    shares: Shares,
    records: Floats,
    baseline: Floats,
    values: Floats,
    interactions: Floats | None = None,
) -> None:
    """Add the trees' values to `values`. Where the two rows part, follow both, noting whose side the player took.

    `interactions` is (pairs, records).
    """
    sides, path = np.zeros(values.shape[1], np.int8), np.empty(len(shares.gains), np.int64)
    waiting = np.empty((len(shares.gains), 3), np.int64)
    for record in range(len(records)):
        for root in roots:
            for row in range(len(baseline)):
                node, length, from_record, pending = root, 0, 0, 0
                while True:
                    while trees.right[node] >= 0:
                        column = trees.column[node]
                        player = column_players[column]
                        ours = node + 1 if goes_left(trees, node, records[record, column]) else trees.right[node]
                        theirs = node + 1 if goes_left(trees, node, baseline[row, column]) else trees.right[node]
                        if ours != theirs and sides[player] == _FREE:
                            waiting[pending, 0], waiting[pending, 1], waiting[pending, 2] = theirs, length, from_record
                            sides[player], path[length] = _RECORD, player
                            pending, length, from_record = pending + 1, length + 1, from_record + 1
                        node = theirs if sides[player] == _BASELINE else ours
                    value, from_baseline = trees.value[node] / len(baseline), length - from_record
                    gain, loss = shares.gains[from_record, from_baseline], -shares.losses[from_baseline, from_record]
                    for step in range(length):
                        values[record, path[step]] += value * (gain if sides[path[step]] == _RECORD else loss)
                        if interactions is not None:
                            for other in path[:step]:
                                taken = int(sides[path[step]] == _RECORD) + int(sides[other] == _RECORD)
                                share = pair_share(shares.gains, from_record, from_baseline, taken)
                                interactions[pair_index(path[step], other, len(sides)), record] += value * share
                    pending -= 1
                    kept = waiting[pending, 1] + 1 if pending >= 0 else 0
                    for step in range(kept, length):
                        sides[path[step]] = _FREE
                    if pending < 0:
                        break
                    node, length, from_record = waiting[pending, 0], kept, waiting[pending, 2]
                    sides[path[kept - 1]] = _BASELINE
