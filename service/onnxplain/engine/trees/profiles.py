"""A tree ensemble's output for a record as one feature runs through a list of values: its ceteris paribus profile.

Neighbouring values mostly go the same way at a split. So a walk takes a whole range of them down a tree, and cuts the
range only where a split parts it. That costs little more than a prediction, however long the list.
"""

from typing import NamedTuple

import numpy as np

from onnxplain.engine.arrays import Bools, Columns, Floats, Ints
from onnxplain.engine.jit import kernel
from onnxplain.engine.trees.ensemble import Trees, child


class Cuts(NamedTuple):
    """For each node, the positions in the list at which its values change child."""

    starts: Ints  # by node, and one more: where its part of `positions` starts
    positions: Ints


def find_cuts(trees: Trees, is_varied: Bools, values: Columns) -> Cuts:
    """`is_varied` marks the feature's columns, and `values` is (values, columns)."""
    nodes = np.flatnonzero((trees.right >= 0) & is_varied[trees.column.clip(0, len(is_varied) - 1)])
    goes_right = _goes_right(trees, nodes, np.ascontiguousarray(values, np.float64))
    cut_nodes, before = np.nonzero(goes_right[:, 1:] != goes_right[:, :-1])
    starts = np.searchsorted(nodes[cut_nodes], np.arange(len(trees.right) + 1))
    return Cuts(starts.astype(np.int32), (before + 1).astype(np.int32))


def tree_profiles(trees: Trees, roots: Ints, cuts: Cuts, is_varied: Bools, values: Columns, records: Columns) -> Floats:
    """Return the sum of the trees, (records, values), with the varied columns taken from each of `values`."""
    steps = np.zeros((len(records), len(values) + 1))
    listed = np.ascontiguousarray(values, np.float64)
    _add_steps(trees, roots, cuts, is_varied, listed, np.ascontiguousarray(records, np.float64), steps)
    return steps[:, :-1].cumsum(axis=1)


@kernel
def _goes_right(trees: Trees, nodes: Ints, values: Floats) -> Bools:
    goes_right = np.empty((len(nodes), len(values)), np.bool_)
    for index, node in enumerate(nodes):
        for position in range(len(values)):
            goes_right[index, position] = child(trees, node, values[position, trees.column[node]]) != node + 1
    return goes_right


@kernel
def _add_steps(
    trees: Trees, roots: Ints, cuts: Cuts, is_varied: Bools, values: Floats, records: Floats, steps: Floats
) -> None:
    """Add each leaf to `steps` where its range of values starts, and take it away where the range ends."""
    # Each is a node and a range. The ranges never overlap, so there are no more of them than values.
    pending = np.empty((len(values), 3), np.int64)
    for root in roots:
        for record in range(len(records)):
            pending[0, 0] = root
            pending[0, 1] = 0
            pending[0, 2] = len(values)
            count = 1
            while count:
                count -= 1
                node = pending[count, 0]
                start = pending[count, 1]
                end = pending[count, 2]
                while trees.right[node] >= 0:
                    column = trees.column[node]
                    if not is_varied[column]:
                        node = child(trees, node, records[record, column])
                        continue
                    for at in range(cuts.starts[node], cuts.starts[node + 1]):
                        cut = cuts.positions[at]
                        if start < cut < end:
                            pending[count, 0] = child(trees, node, values[start, column])
                            pending[count, 1] = start
                            pending[count, 2] = cut
                            count += 1
                            start = cut
                    node = child(trees, node, values[start, column])
                steps[record, start] += trees.value[node]
                steps[record, end] -= trees.value[node]
