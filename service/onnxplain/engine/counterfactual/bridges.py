"""See across the steps of a long lever without listing them."""

import numpy as np

from onnxplain.engine.arrays import Ints
from onnxplain.engine.counterfactual.actions import Lever
from onnxplain.engine.counterfactual.problem import Problem
from onnxplain.engine.counterfactual.solvers.relaxation import Relaxation


def is_seen_in_order(problem: Problem, relaxation: Relaxation, lever: Lever) -> bool:
    """Does the body see a lever only through columns that each move one way as it rises?"""
    feeds_a_formula = any(lever.feature in formula.reads for formula in problem.model.formulas.derived.values())
    return lever.feature in relaxation.function.monotone and not feeds_a_formula


def steps_beside_cuts(problem: Problem, relaxation: Relaxation, lever: Lever, steps: Ints) -> Ints:
    """Find, by bisection, the steps on either side of each cut in the gaps between some ascending steps."""
    found = [np.zeros(0, int)]
    cuts = relaxation.traits.cuts
    if cuts is None:
        return found[0]
    columns = np.flatnonzero(relaxation.function.feature_of_column == lever.feature).tolist()

    def cells(tried: Ints) -> Ints:
        rows = np.tile(problem.record, (len(tried), 1))
        rows[:, lever.feature] = lever.value_at(tried)
        preprocessed = relaxation.function.preprocess(rows).astype(np.float64)
        return np.array([cuts.cell(column, preprocessed[:, column]) for column in columns]).reshape(-1, len(tried))

    low = steps[:-1]
    high = steps[1:]
    while (is_gap := high - low > 1).any():
        low = low[is_gap]
        high = high[is_gap]
        holds_a_split = (cells(low) != cells(high)).any(axis=0)
        low = low[holds_a_split]
        high = high[holds_a_split]
        middle = (low + high) // 2
        found.append(middle)
        low = np.concatenate([low, middle])
        high = np.concatenate([middle, high])
    return np.concatenate(found)
