"""Shapley values, with absent players taking the values of each baseline row in turn."""

import math
from functools import partial

import numpy as np

from onnxplain.contract.methods import Shapley
from onnxplain.engine.attribution.question import Estimate, Question
from onnxplain.engine.attribution.shapley.black_box import explain_black_box
from onnxplain.engine.attribution.shapley.conditional import explain_conditionally
from onnxplain.engine.attribution.shapley.enumerated_interactions import enumerate_interactions
from onnxplain.engine.attribution.shapley.structured import additive_values, require_agreement, tree_explainer
from onnxplain.engine.model.function import Ensemble
from onnxplain.engine.trees.interactions import TreeInteractions
from onnxplain.engine.trees.weights import shapley_shares


def shapley(question: Question, options: Shapley) -> Estimate:
    game, structure, count = question.game, question.game.function.body, len(question.rows)
    if options.replacement == "conditional":
        return explain_conditionally(question, options.budget, may_enumerate=options.algorithm == "auto")
    if structure is None or options.algorithm == "sampling" or count == 0:
        if options.interactions:
            return enumerate_interactions(question, options.budget)
        return explain_black_box(question, options.budget, may_enumerate=options.algorithm == "auto")
    columns = game.function.preprocess(question.rows)
    if isinstance(structure, Ensemble):
        explainer = tree_explainer(game, structure, shapley_shares)
        algorithm, values = "tree", explainer(columns)
        build = partial(TreeInteractions, explainer, len(game.players))
        pairs = game.cached("interactions", build)(columns) if options.interactions else None
    else:
        algorithm, values = "additive", additive_values(game, structure, columns)
        pairs = np.zeros((count, math.comb(len(game.players), 2))) if options.interactions else None
    require_agreement(question, structure, columns, game.baseline_value + values.sum(axis=1))
    exact, model_rows = np.ones(count, bool), np.ones(count, int)
    return Estimate(values, np.zeros(values.shape), exact, [algorithm] * count, model_rows, interactions=pairs)
