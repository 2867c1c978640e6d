"""Exact values from a graph's structure, trees or a weighted sum, with no model rows but the record's own."""

from collections.abc import Callable

import numpy as np

from onnxplain.engine.arrays import Columns, Floats
from onnxplain.engine.attribution.question import Game, Question
from onnxplain.engine.model.function import Additive, Ensemble
from onnxplain.engine.model.structure import TOLERANCE
from onnxplain.engine.trees.shap import TreeExplainer
from onnxplain.engine.trees.weights import Shares
from onnxplain.errors import Fault, InvalidRecords


def tree_explainer(game: Game, ensemble: Ensemble, shares: Callable[[int], Shares]) -> TreeExplainer:
    return game.cached(
        shares,
        lambda: TreeExplainer(ensemble.trees, game.column_players, len(game.players), game.baseline_columns, shares),
    )


def additive_values(game: Game, additive: Additive, columns: Columns) -> Floats:
    """In a sum, each term's value is its distance from its mean over the baseline."""
    means = game.cached("means", lambda: game.baseline_columns.mean(axis=0, dtype=np.float64))
    values = np.zeros((len(game.players), len(columns)))
    np.add.at(values, game.column_players, ((columns - means) * additive.weights).T)
    return np.ascontiguousarray(values.T)


def require_agreement(question: Question, structure: Ensemble | Additive, columns: Columns, outputs: Floats) -> None:
    """The structure was held against onnxruntime at upload. This holds its `outputs` to the very records at hand."""
    game = question.game
    size = structure.size(columns) + game.cached("size", lambda: np.mean(structure.size(game.baseline_columns)))
    if not (agrees := np.abs(outputs - question.outputs) <= TOLERANCE * size + 1e-6).all():
        message = (
            "The exact values disagree with onnxruntime here. "
            'Ask for "method": {"name": "shapley", "algorithm": "sampling"}, and report this.'
        )
        raise InvalidRecords([Fault(message, row) for row in np.flatnonzero(~agrees).tolist()])
