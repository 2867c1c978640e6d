"""How a sum of trees changes when one player's columns come from another row, without running each mixture whole."""

from collections.abc import Sequence

import numpy as np

from onnxplain.contract.limits import TREE_DEPTH
from onnxplain.engine.arrays import Bools, Columns, Floats, Ints
from onnxplain.engine.jit import inline_kernel, kernel
from onnxplain.engine.trees.ensemble import Trees, goes_left
from onnxplain.engine.trees.intrinsics import lowest_bit

_MAX_NODES = 127  # so that a tree's leaves fit the bits of one word
_ROWS_AT_ONCE = 64


def tree_changes(trees: Trees, own: Columns, given: Columns, owned: Bools) -> Floats:
    """Return (players, repeats, rows). `given` is (rows, repeats, columns), and `owned` is (players, columns)."""
    roots, ends = trees.roots, np.append(trees.roots, len(trees.depth))[1:]
    is_small, changes = ends - roots <= _MAX_NODES, np.zeros((len(owned), given.shape[1], len(own)))
    cells, owned = np.concatenate([own[:, None], given], axis=1).T, np.ascontiguousarray(owned)
    for first in range(0, len(own), _ROWS_AT_ONCE):
        block = np.ascontiguousarray(cells[..., first : first + _ROWS_AT_ONCE], float)
        changes[..., first : first + _ROWS_AT_ONCE] = _by_masks(trees, roots[is_small], ends[is_small], block, owned)
    own, given = own.astype(float), np.ascontiguousarray(given.transpose(0, 2, 1), float)
    for layer in _without_overlaps(owned):
        player_of = np.where(owned[layer].any(axis=0), owned[layer].argmax(axis=0), -1)
        changes[layer] += _by_walking(trees, roots[~is_small], own, given, player_of, len(layer)).transpose(1, 2, 0)
    return changes


@kernel
def _by_masks(trees: Trees, roots: Ints, ends: Ints, cells: Floats, owned: Bools) -> Floats:
    """`cells` is (columns, 1 + repeats, rows), with the rows' own values first.

    A value that goes right at a split rules out the leaves on its left. A row reaches the first leaf that none of its
    values rules out, so each value's mask of leaves is worked out once, and serves every mixture that holds it.
    """
    width, versions, rows = cells.shape
    values, changes = cells.reshape(width, -1), np.zeros((len(owned), versions - 1, rows))
    masks, others, mixed = np.empty(values.shape, np.int64), np.empty(rows, np.int64), np.empty(rows, np.int64)
    leaf_values, before, reached = np.empty(64), np.empty(_MAX_NODES, np.int64), np.empty(rows)
    for tree, root in enumerate(roots):
        leaves = 0
        for node in range(root, ends[tree]):
            before[node - root], leaf_values[leaves] = leaves, trees.value[node]
            leaves += trees.right[node] < 0
        splits = root + np.flatnonzero(trees.right[root : ends[tree]] >= 0)
        used = np.unique(trees.column[splits])
        for column in used:
            masks[column] = -1
        for node in splits:
            kept = ~((1 << before[trees.right[node] - root]) - (1 << before[node - root]))
            mask, value, threshold = masks[trees.column[node]], values[trees.column[node]], trees.threshold[node]
            if trees.members_to[node] > trees.members_from[node]:
                for at in range(len(mask)):
                    mask[at] &= -1 if goes_left(trees, node, value[at]) else kept
            else:
                missing_left = trees.missing_left[node]
                for at in range(len(mask)):
                    mask[at] &= kept | -np.int64((value[at] <= threshold) | (missing_left & (value[at] != value[at])))
        _narrow(others, masks, used, 0)
        for row in range(rows):
            reached[row] = leaf_values[lowest_bit(others[row])]
        for player in range(len(owned)):
            is_theirs = owned[player][used]
            if is_theirs.any():
                theirs = used[is_theirs]
                _narrow(others, masks, used[~is_theirs], 0)
                for repeat in range(versions - 1):
                    _narrow(mixed, masks, theirs, (1 + repeat) * rows)
                    for row in range(rows):
                        changes[player, repeat, row] += (
                            leaf_values[np.uint64(lowest_bit(mixed[row] & others[row]))] - reached[row]
                        )
    return changes


@inline_kernel
def _narrow(shared: Ints, masks: Ints, columns: Ints, start: int) -> None:
    """Write the leaves that all of some columns allow, for the rows from `start` on."""
    shared[:] = -1
    for column in columns:
        for row in range(len(shared)):
            shared[row] &= masks[column, np.uint64(start + row)]


def _without_overlaps(players: Bools) -> Sequence[list[int]]:
    """Sort players into layers, in each of which a column has one player at most."""
    layers: list[list[int]] = [[]]
    for player, columns in enumerate(players):
        if (players[layers[-1]] & columns).any():
            layers.append([])
        layers[-1].append(player)
    return layers


@kernel
def _by_walking(trees: Trees, roots: Ints, own: Floats, given: Floats, player_of: Ints, players: int) -> Floats:
    """Return (rows, players, repeats): the change in the sum of leaves. `given` is (rows, columns, repeats).

    A mixed row follows its row's own path until a split sends the donor's value the other way. So one walk down that
    path serves every player and repeat, and only the mixtures that leave it are walked further.
    """
    repeats = given.shape[2]
    changes = np.zeros((len(own), players, repeats))
    left_at = np.full((players, repeats), -1)  # the last walk whose path each mixture left
    path = np.empty(TREE_DEPTH + 1, np.int64)
    walk = 0
    for row in range(len(own)):
        for root in roots:
            walk, depth, leaf = walk + 1, 0, root
            while trees.right[leaf] >= 0:
                path[depth] = leaf
                depth += 1
                leaf = leaf + 1 if goes_left(trees, leaf, own[row, trees.column[leaf]]) else trees.right[leaf]
            path[depth] = leaf
            for step in range(depth):
                split = path[step]
                player, went_left = player_of[trees.column[split]], path[step + 1] == split + 1
                for repeat in range(repeats if player >= 0 else 0):
                    if goes_left(trees, split, given[row, trees.column[split], repeat]) == went_left:
                        continue
                    if left_at[player, repeat] == walk:
                        continue
                    left_at[player, repeat] = walk
                    node = trees.right[split] if went_left else split + 1
                    while trees.right[node] >= 0:
                        column = trees.column[node]
                        value = given[row, column, repeat] if player_of[column] == player else own[row, column]
                        node = node + 1 if goes_left(trees, node, value) else trees.right[node]
                    changes[row, player, repeat] += trees.value[node] - trees.value[leaf]
    return changes
