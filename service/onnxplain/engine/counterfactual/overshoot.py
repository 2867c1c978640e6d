"""Does an option still pass if the applicant does more than it advises?"""

import numpy as np

from onnxplain.engine.arrays import Floats
from onnxplain.engine.counterfactual.actions import ladder, lever_of
from onnxplain.engine.counterfactual.problem import Problem

_VALUES_ALONE = 128
_POINTS_TOGETHER = 128


def holds_if_exceeded(problem: Problem, row: Floats) -> bool:
    """Take each changed number further the same way, alone and with the others, as far as its action reaches from
    there. The threshold must be met, though not the margin. Past a limit on their number, values are sampled.
    """
    further = {}
    for feature in problem.lattice.features:
        change = row[feature] - problem.record[feature]
        if change and (lever := lever_of(problem.model, feature, row[feature].item())) and not lever.is_category:
            further[feature] = lever.values[lever.own :: 1 if change > 0 else -1]
    trials = [{feature: _sample(values, _VALUES_ALONE)} for feature, values in further.items()]
    if len(further) > 1:
        trials.append(_together(further))
    for trial in trials:
        rows = np.tile(row, (len(next(iter(trial.values()))), 1))
        rows[:, list(trial)] = np.column_stack(list(trial.values()))
        outputs, allowed = problem.outputs(problem.derive(rows))
        if not problem.target.approves(outputs[allowed]).all():
            return False
    return True


def _sample(values: Floats, count: int) -> Floats:
    """Keep the first value and at most `count` more, most of them near it."""
    return np.asarray(values[np.append(0, ladder(len(values) - 1, count))])


def _together(further: dict[int, Floats]) -> dict[int, Floats]:
    rungs = int(_POINTS_TOGETHER ** (1 / len(further)))
    if rungs < 3:  # too many changes for a grid, so they go in step
        steps = np.arange(_POINTS_TOGETHER)
        return {feature: _sample(values, len(steps)).take(steps, mode="clip") for feature, values in further.items()}
    grid = np.meshgrid(*(_sample(values, rungs) for values in further.values()))
    return {feature: axis.ravel() for feature, axis in zip(further, grid, strict=True)}
