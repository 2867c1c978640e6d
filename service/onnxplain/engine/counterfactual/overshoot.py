"""Does an option still pass if the applicant does more than it advises?"""

import numpy as np

from onnxplain.engine.arrays import Floats
from onnxplain.engine.counterfactual.actions import geometric_steps, lever_of
from onnxplain.engine.counterfactual.problem import Problem

_VALUES_ALONE = 128
_ROWS_TOGETHER = 128


def holds_if_exceeded(problem: Problem, row: Floats) -> bool:
    """Take each changed number further the same way, alone and with the others, as far as its action reaches from
    there. The threshold must be met, though not the margin. Past a limit on their number, values are sampled.
    """
    further = _further_values(problem, row)
    overshoots = [{feature: _sample(values, _VALUES_ALONE)} for feature, values in further.items()]
    if len(further) > 1:
        overshoots.append(_together(further))
    for overshoot in overshoots:
        rows = np.tile(row, (len(next(iter(overshoot.values()))), 1))
        rows[:, list(overshoot)] = np.column_stack(list(overshoot.values()))
        rows = problem.constraints.derive(rows)
        outputs = problem.outputs(rows)
        if not problem.target.approves(outputs[problem.constraints.allow(rows)]).all():
            return False
    return True


def _further_values(problem: Problem, row: Floats) -> dict[int, Floats]:
    """Return, for each changed number, its advised value and then those beyond it."""
    further = {}
    for feature in problem.action_set.features:
        change = row[feature] - problem.record[feature]
        if not change:
            continue
        lever = lever_of(problem.model, feature, row[feature].item())
        if lever and not lever.is_category:
            direction = 1 if change > 0 else -1
            further[feature] = lever.values[lever.own :: direction]
    return further


def _sample(values: Floats, count: int) -> Floats:
    """Keep the first value and at most `count` more, most of them near it."""
    return np.asarray(values[np.append(0, geometric_steps(len(values) - 1, count))])


def _together(further: dict[int, Floats]) -> dict[int, Floats]:
    per_feature = int(_ROWS_TOGETHER ** (1 / len(further)))
    if per_feature < 3:  # too many changes for a grid, so they go in step
        steps = np.arange(_ROWS_TOGETHER)
        return {feature: _sample(values, len(steps)).take(steps, mode="clip") for feature, values in further.items()}
    grid = np.meshgrid(*(_sample(values, per_feature) for values in further.values()))
    return {feature: axis.ravel() for feature, axis in zip(further, grid, strict=True)}
