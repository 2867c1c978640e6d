"""Shapley values, with absent players taking the values of each baseline row in turn."""

import math

import numpy as np

from onnxplain.arrays import Floats
from onnxplain.attribution.question import Estimate, Game, Question
from onnxplain.attribution.shapley.black_box import explain_black_box
from onnxplain.attribution.shapley.conditional import explain_conditionally
from onnxplain.attribution.shapley.enumerated_interactions import enumerate_interactions
from onnxplain.attribution.shapley.tree_interactions import tree_interactions
from onnxplain.attribution.shapley.trees import TreeExplainer
from onnxplain.contract.methods import Shapley
from onnxplain.errors import Fault, InvalidRecords
from onnxplain.model.function import Additive, Columns, Ensemble
from onnxplain.model.structure import TOLERANCE


def shapley(question: Question, options: Shapley) -> Estimate:
    game, structure, count = question.game, question.game.function.structure, len(question.rows)
    if options.replacement == "conditional":
        return explain_conditionally(question, options.budget, may_enumerate=options.algorithm == "auto")
    if structure is None or options.algorithm == "sampling" or count == 0:
        if options.interactions:
            return enumerate_interactions(question, options.budget)
        return explain_black_box(question, options.budget, may_enumerate=options.algorithm == "auto")
    columns = game.function.prepare(question.rows)
    if isinstance(structure, Ensemble):
        explainer = game.remember(
            "trees",
            lambda: TreeExplainer(structure.trees, game.column_players, len(game.players), game.baseline_columns),
        )
        algorithm, values = "tree", explainer(columns)
        pairs = tree_interactions(explainer, len(game.players), columns) if options.interactions else None
    else:
        algorithm, values = "additive", _additive(structure, game, columns)
        pairs = np.zeros((count, math.comb(len(game.players), 2))) if options.interactions else None
    # The structure was held against onnxruntime at upload. This holds it to the very records being explained.
    drift = np.abs(values.sum(axis=1) - (question.outputs - game.baseline_value))
    size = structure.size(columns) + game.remember("size", lambda: np.mean(structure.size(game.baseline_columns)))
    if not (agrees := drift <= TOLERANCE * size + 1e-6).all():
        message = 'The exact values disagree with onnxruntime here. Ask for "algorithm": "sampling", and report this.'
        raise InvalidRecords([Fault(message, row) for row in np.flatnonzero(~agrees).tolist()])
    return Estimate(values, np.zeros_like(values), agrees, [algorithm] * count, np.ones(count, int), interactions=pairs)


def _additive(structure: Additive, game: Game, columns: Columns) -> Floats:
    """In a sum, each term's value is its distance from its mean over the baseline."""
    means = game.remember("means", lambda: game.baseline_columns.mean(axis=0, dtype=np.float64))
    values = np.zeros((len(game.players), len(columns)))
    np.add.at(values, game.column_players, ((columns - means) * structure.weights).T)
    return np.ascontiguousarray(values.T)
