"""A model's outputs when some of each row's features are taken from another row."""

from collections.abc import Sequence

import numpy as np

from onnxplain.arrays import Bools, Floats, Ints, Rows, kernel
from onnxplain.model.function import Additive, Ensemble, Function
from onnxplain.model.trees import Trees, goes_left


def deal(rows: int, folds: int, repeats: int, seed: int) -> tuple[Ints, Ints]:
    """Return each row's fold, and its donor in each repeat: another row of its fold, which gives to no other.

    Folds share no rows, so they are independent, and their spread shows the error of both sampling and shuffling.
    """
    random = np.random.default_rng([seed, 1])
    fold = random.permutation(rows) % min(folds, rows // 2)
    donors = np.empty((rows, repeats), np.intp)
    for members in (np.flatnonzero(fold == each) for each in range(fold.max() + 1)):
        for repeat in range(repeats):
            ring = random.permutation(members)
            donors[ring, repeat] = np.roll(ring, 1)
    return fold, donors


def shuffled_outputs(function: Function, rows: Rows, donors: Rows, players: Bools) -> Floats:
    """Return (1 + players, repeats, rows): the rows' own outputs, then those with each player's features replaced.

    `donors` is (rows, repeats, features), and `players` is (players, features).
    """
    own, given = function.prepare(rows), function.prepare(donors.reshape(-1, rows.shape[1]))
    given = given.reshape(len(rows), -1, own.shape[1])
    owned = players[:, function.owners] & (function.owners >= 0)
    outputs = np.tile(function.finish(own), (1 + len(players), given.shape[1], 1))
    if isinstance(structure := function.structure, Ensemble):
        trees, own, given = structure.trees, own.astype(float), np.ascontiguousarray(given.transpose(0, 2, 1), float)
        for layer in _without_overlaps(owned):
            player_of = np.where(owned[layer].any(axis=0), owned[layer].argmax(axis=0), -1)
            outputs[1:][layer] += _tree_changes(trees, trees.roots, own, given, player_of, len(layer)).transpose(
                1, 2, 0
            )
    elif isinstance(structure, Additive):
        outputs[1:] += ((given - own[:, None].astype(float)) @ (owned * structure.weights).T).T
    else:
        for player, columns in enumerate(owned, 1):
            row, repeat = np.nonzero((given[:, :, columns] != own[:, None, columns]).any(axis=2))
            mixed = own[row]
            mixed[:, columns] = given[:, :, columns][row, repeat]
            outputs[player, repeat, row] = function.finish(mixed) if len(mixed) else 0
    return outputs


def _without_overlaps(players: Bools) -> Sequence[list[int]]:
    """Sort players into layers, in each of which a column has one player at most."""
    layers: list[list[int]] = [[]]
    for player, columns in enumerate(players):
        if (players[layers[-1]] & columns).any():
            layers.append([])
        layers[-1].append(player)
    return layers


@kernel
def _tree_changes(trees: Trees, roots: Ints, own: Floats, given: Floats, player_of: Ints, players: int) -> Floats:
    """Return (rows, players, repeats): the change in the sum of leaves. `given` is (rows, columns, repeats).

    A mixed row follows its row's own path until a split sends the donor's value the other way. So one walk down that
    path serves every player and repeat, and only the mixtures that leave it are walked further.
    """
    repeats = given.shape[2]
    changes = np.zeros((len(own), players, repeats))
    left_at = np.full((players, repeats), -1)  # the last walk whose path each mixture left
    path = np.empty(trees.depth.max() + 1, np.int64)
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
