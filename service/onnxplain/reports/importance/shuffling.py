"""A model's outputs when some of each row's features are taken from another row."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from onnxplain.engine.arrays import Bools, Columns, Floats, Ints, Rows
from onnxplain.engine.model.form.bodies import Additive, Ensemble, TreesAndTerms
from onnxplain.engine.model.function import Function
from onnxplain.engine.trees.permutation import tree_changes


class Folds(NamedTuple):
    of_row: Ints
    donors: Ints  # (rows, repeats)


def assign_folds(rows: int, folds: int, repeats: int, seed: int) -> Folds:
    """Return each row's fold, and its donor in each repeat: another row of its fold, which gives to no other.

    Folds share no rows, so they are independent, and their spread shows the error of both sampling and shuffling.
    """
    random = np.random.default_rng([seed, 1])
    fold = random.permutation(rows) % min(folds, rows // 2)
    donors = np.empty((rows, repeats), np.intp)
    for each in range(fold.max() + 1):
        members = np.flatnonzero(fold == each)
        for repeat in range(repeats):
            ring = random.permutation(members)
            donors[ring, repeat] = np.roll(ring, 1)
    return Folds(fold, donors)


def _ensemble_changes(body: Ensemble, own: Columns, given: Columns, owned: Bools) -> Floats:
    return tree_changes(body.trees, own, given, owned)


def _additive_changes(body: Additive, own: Columns, given: Columns, owned: Bools) -> Floats:
    moves = np.where(body.weights != 0, given - own[:, None].astype(float), 0)
    return np.asarray((moves @ (owned * body.weights).T).T)


def _changes_of_both(body: TreesAndTerms, own: Columns, given: Columns, owned: Bools) -> Floats:
    return _ensemble_changes(body.ensemble, own, given, owned) + _additive_changes(body.additive, own, given, owned)


# The change in output, (players, repeats, rows), from a body alone. Any other body is run as a black box.
_CHANGES_BY_BODY: dict[type, Callable[[Any, Columns, Columns, Bools], Floats]] = {
    Ensemble: _ensemble_changes,
    Additive: _additive_changes,
    TreesAndTerms: _changes_of_both,
}


def shuffled_outputs(function: Function, rows: Rows, donors: Rows, players: Bools) -> Floats:
    """Return (1 + players, repeats, rows): the rows' own outputs, then those with each player's features replaced.

    `donors` is (rows, repeats, features), and `players` is (players, features).
    """
    own = function.preprocess(rows)
    given = function.preprocess(donors.reshape(-1, rows.shape[1]))
    given = given.reshape(len(rows), -1, own.shape[1])
    owned = players[:, function.feature_of_column] & (function.feature_of_column >= 0)
    outputs = np.tile(function.predict_preprocessed(own), (1 + len(players), given.shape[1], 1))
    changes = _CHANGES_BY_BODY.get(type(function.body))
    if changes is not None:
        outputs[1:] += changes(function.body, own, given, owned)
    else:
        for player, columns in enumerate(owned, 1):
            row, repeat = np.nonzero((given[:, :, columns] != own[:, None, columns]).any(axis=2))
            mixed = own[row]
            mixed[:, columns] = given[:, :, columns][row, repeat]
            outputs[player, repeat, row] = function.predict_preprocessed(mixed) if len(mixed) else 0
    return outputs
