"""How a sum of trees changes when one player's columns come from a donor row, without running each mixture whole.

Small trees use bit masks of leaves, as QuickScorer does. Larger ones are walked.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onnxplain.contract.limits import TREE_DEPTH
from onnxplain.engine.arrays import Bools, Columns, Floats, Ints
from onnxplain.engine.jit import inline_kernel, kernel, lean_kernel
from onnxplain.engine.trees.ensemble import Trees, child, goes_left
from onnxplain.engine.trees.intrinsics import lowest_bit

_MAX_LEAVES = 64  # the bits of one word
_MAX_NODES = 2 * _MAX_LEAVES - 1
_CHUNK_ROWS = 256
_ALL_LEAVES = -1


def tree_changes(trees: Trees, own: Columns, given: Columns, owned: Bools) -> Floats:
    """Return (players, repeats, rows). `given` is (rows, repeats, columns), and `owned` is (players, columns)."""
    roots = trees.roots
    ends = np.append(roots, len(trees.depth))[1:]
    is_small = ends - roots <= _MAX_NODES
    owned = np.ascontiguousarray(owned)
    changes = np.zeros((len(owned), given.shape[1], len(own)))

    cells = np.concatenate([own[:, None], given], axis=1).T
    for first in range(0, len(own), _CHUNK_ROWS):
        chunk = np.ascontiguousarray(cells[..., first : first + _CHUNK_ROWS], float)
        changes[..., first : first + _CHUNK_ROWS] = _by_masks(trees, roots[is_small], ends[is_small], chunk, owned)

    rows = own.astype(float)
    donors = np.ascontiguousarray(given.transpose(0, 2, 1), float)
    for layer in _without_overlaps(owned):
        player_of = np.where(owned[layer].any(axis=0), owned[layer].argmax(axis=0), -1)
        changes[layer] += _by_walking(trees, roots[~is_small], rows, donors, player_of, len(layer)).transpose(1, 2, 0)
    return changes


@kernel
def _by_masks(trees: Trees, roots: Ints, ends: Ints, cells: Floats, owned: Bools) -> Floats:
    """`cells` is (columns, 1 + repeats, rows), with the rows' own values first.

    A value that goes right at a split rules out the leaves on its left. A row reaches the first leaf that none of its
    values rules out, so each value's mask of leaves is worked out once, and serves every mixture that holds it.
    """
    width, versions, rows = cells.shape
    values = cells.reshape(width, -1)
    changes = np.zeros((len(owned), versions - 1, rows))
    masks = np.empty(values.shape, np.int64)
    own_allows = np.empty(rows, np.int64)
    donor_allows = np.empty(rows, np.int64)
    own_leaf = np.empty(rows)
    leaf_values = np.empty(_MAX_LEAVES)
    leaves_before = np.empty(_MAX_NODES, np.int64)
    for tree, root in enumerate(roots):
        _number_leaves(trees, root, ends[tree], leaves_before, leaf_values)
        splits = root + np.flatnonzero(trees.right[root : ends[tree]] >= 0)
        used = np.unique(trees.column[splits])
        for column in used:
            masks[column] = _ALL_LEAVES
        for node in splits:
            left_leaves = (1 << leaves_before[trees.right[node] - root]) - (1 << leaves_before[node - root])
            _rule_out(trees, node, ~left_leaves, values[trees.column[node]], masks[trees.column[node]])
        _intersect(own_allows, masks, used, 0)
        for row in range(rows):
            own_leaf[row] = leaf_values[lowest_bit(own_allows[row])]
        for player in range(len(owned)):
            is_replaced = owned[player][used]
            if not is_replaced.any():
                continue
            replaced = used[is_replaced]
            _intersect(own_allows, masks, used[~is_replaced], 0)
            for repeat in range(versions - 1):
                _intersect(donor_allows, masks, replaced, (1 + repeat) * rows)
                for row in range(rows):
                    leaf = np.uint64(lowest_bit(donor_allows[row] & own_allows[row]))
                    changes[player, repeat, row] += leaf_values[leaf] - own_leaf[row]
    return changes


@inline_kernel
def _number_leaves(trees: Trees, root: int, end: int, leaves_before: Ints, leaf_values: Floats) -> None:
    """Write a tree's leaves from left to right, and how many of them come before each of its nodes."""
    leaves = 0
    for node in range(root, end):
        leaves_before[node - root] = leaves
        leaf_values[leaves] = trees.value[node]  # A split's entry is overwritten by the next leaf's.
        leaves += trees.right[node] < 0


@inline_kernel
def _rule_out(trees: Trees, node: int, kept: int, values: Floats, masks: Ints) -> None:
    """Leave only the `kept` leaves in the mask of each value that goes right at a split."""
    if trees.members_to[node] > trees.members_from[node]:
        for at in range(len(masks)):
            masks[at] &= _ALL_LEAVES if goes_left(trees, node, values[at]) else kept
    else:  # The same without branches, so that it compiles to vector code.
        threshold = trees.threshold[node]
        missing_left = trees.missing_left[node]
        for at in range(len(masks)):
            is_left = (values[at] <= threshold) | (missing_left & np.isnan(values[at]))
            masks[at] &= kept | -np.int64(is_left)


@inline_kernel
def _intersect(allowed: Ints, masks: Ints, columns: Ints, start: int) -> None:
    """Write the leaves that all of some columns allow, for the rows from `start` on."""
    allowed[:] = _ALL_LEAVES
    for column in columns:
        for row in range(len(allowed)):
            allowed[row] &= masks[column, np.uint64(start + row)]


def _without_overlaps(players: Bools) -> Sequence[list[int]]:
    """Sort players into layers, in each of which a column has one player at most."""
    layers: list[list[int]] = [[]]
    for player, columns in enumerate(players):
        if (players[layers[-1]] & columns).any():
            layers.append([])
        layers[-1].append(player)
    return layers


class _Walk(NamedTuple):
    """Room for walking one row down one tree."""

    path: Ints  # the row's own nodes
    left_path_in: Ints  # (players, repeats): the root of the last tree in which each mixture left that path


@kernel
def _by_walking(trees: Trees, roots: Ints, own: Floats, given: Floats, player_of: Ints, players: int) -> Floats:
    """Return (rows, players, repeats): the change in the sum of leaves. `given` is (rows, columns, repeats).

    A mixture follows its row's own path until a split sends the donor's value the other way. So one walk down that
    path serves every player and repeat, and only the mixtures that leave it are walked further.
    """
    repeats = given.shape[2]
    changes = np.zeros((len(own), players, repeats))
    walk = _Walk(np.empty(TREE_DEPTH + 1, np.int64), np.empty((players, repeats), np.int64))
    for row in range(len(own)):
        walk.left_path_in[:] = -1
        _walk_row(trees, roots, own[row], given[row], player_of, walk, changes[row])
    return changes


@lean_kernel
def _walk_row(
    trees: Trees, roots: Ints, own: Floats, given: Floats, player_of: Ints, walk: _Walk, changes: Floats
) -> None:
    path = walk.path
    for root in roots:
        depth = 0
        leaf = root
        while trees.right[leaf] >= 0:
            path[depth] = leaf
            depth += 1
            leaf = child(trees, leaf, own[trees.column[leaf]])
        path[depth] = leaf
        for step in range(depth):
            split = path[step]
            player = player_of[trees.column[split]]
            if player < 0:
                continue
            went_left = path[step + 1] == split + 1
            for repeat in range(given.shape[1]):
                stays = goes_left(trees, split, given[trees.column[split], repeat]) == went_left
                if stays or walk.left_path_in[player, repeat] == root:
                    continue
                walk.left_path_in[player, repeat] = root
                node = trees.right[split] if went_left else split + 1
                while trees.right[node] >= 0:
                    column = trees.column[node]
                    node = child(trees, node, given[column, repeat] if player_of[column] == player else own[column])
                changes[player, repeat] += trees.value[node] - trees.value[leaf]
