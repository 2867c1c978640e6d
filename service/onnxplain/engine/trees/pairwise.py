"""Interventional TreeSHAP by walking each tree with each pair of a record and a background row.

Where the two rows part at a split on a player that is still free, the walk follows both: first with the player present,
then with it absent. So it reaches each leaf that some mixture reaches, and knows which players that takes. This is
slower than masks, but it needs no memory and takes any number of players on a path.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxplain.engine.arrays import Floats, Ints
from onnxplain.engine.jit import inline_kernel, lean_kernel
from onnxplain.engine.trees.ensemble import Trees, child
from onnxplain.engine.trees.weights import MethodWeights, pair_index, pair_weight

_FREE = 0
_PRESENT = 1
_ABSENT = 2


class _Path(NamedTuple):
    """The forks on the current path: the splits at which the two rows parted on a free player."""

    sides: NDArray[np.int8]  # by player: free, present or absent
    players: Ints  # by fork
    other_child: Ints  # by fork: where the background row goes


def walk_pairs(
    trees: Trees,
    roots: Ints,
    column_players: Ints,
    weights: MethodWeights,
    records: Floats,
    background: Floats,
    values: Floats,
    interactions: Floats | None,
) -> None:
    """Add the trees' part to `values`, (records, players), and to `interactions`, (pairs, records)."""
    max_forks = len(weights.gains)
    path = _Path(np.zeros(values.shape[1], np.int8), np.empty(max_forks, np.int64), np.empty(max_forks, np.int64))
    for index, record in enumerate(records):
        pairs = np.empty(0) if interactions is None else interactions[:, index].copy()
        _walk_record(trees, roots, column_players, weights, record, background, path, values[index], pairs)
        if interactions is not None:
            interactions[:, index] = pairs


@lean_kernel
def _walk_record(
    trees: Trees,
    roots: Ints,
    column_players: Ints,
    weights: MethodWeights,
    record: Floats,
    background: Floats,
    path: _Path,
    values: Floats,
    pairs: Floats,
) -> None:
    """Add to one record's values, and to its pairs unless that array is empty."""
    for root in roots:
        for row in background:
            node = root
            forks = 0
            present = 0  # how many of the forks' players are present
            while True:
                leaf, forks_at_leaf = _walk_to_leaf(trees, column_players, record, row, node, path, forks)
                present += forks_at_leaf - forks
                forks = forks_at_leaf
                value = trees.value[leaf] / len(background)
                _credit_players(weights, path, forks, present, value, values)
                if len(pairs):
                    _credit_pairs(weights, path, forks, present, value, pairs)
                # Go back to the last fork whose player is present, and make it absent.
                while forks > 0 and path.sides[path.players[forks - 1]] == _ABSENT:
                    forks -= 1
                    path.sides[path.players[forks]] = _FREE
                if forks == 0:
                    break
                path.sides[path.players[forks - 1]] = _ABSENT
                present -= 1
                node = path.other_child[forks - 1]


@inline_kernel
def _walk_to_leaf(
    trees: Trees, column_players: Ints, record: Floats, row: Floats, start: int, path: _Path, earlier_forks: int
) -> tuple[int, int]:
    """Walk down from a node, with the player present at each new fork. Return the leaf and the number of forks."""
    node = start
    forks = earlier_forks
    while trees.right[node] >= 0:
        column = trees.column[node]
        player = column_players[column]
        record_child = child(trees, node, record[column])
        row_child = child(trees, node, row[column])
        if record_child != row_child and path.sides[player] == _FREE:
            path.sides[player] = _PRESENT
            path.players[forks] = player
            path.other_child[forks] = row_child
            forks += 1
        node = row_child if path.sides[player] == _ABSENT else record_child
    return node, forks


@inline_kernel
def _credit_players(weights: MethodWeights, path: _Path, forks: int, present: int, leaf: float, values: Floats) -> None:
    gain = weights.gains[present, forks - present]
    loss = weights.losses[forks - present, present]
    for fork in range(forks):
        player = path.players[fork]
        values[player] += leaf * (gain if path.sides[player] == _PRESENT else -loss)


@inline_kernel
def _credit_pairs(weights: MethodWeights, path: _Path, forks: int, present: int, leaf: float, pairs: Floats) -> None:
    for fork in range(forks):
        player = path.players[fork]
        for other in path.players[:fork]:
            pair_present = int(path.sides[player] == _PRESENT) + int(path.sides[other] == _PRESENT)
            weight = pair_weight(weights.gains, present, forks - present, pair_present)
            pairs[pair_index(player, other, len(path.sides))] += leaf * weight
