"""Settle in onnxruntime which side of the threshold a step of the link is on.

A link such as isotonic calibration is flat over whole boxes of sums. Where such a level is within rounding of the
threshold, the link's bound cannot say whether it passes, and a solver would offer every record on it in turn. But all
those records have the same output. So one run settles the box, and with it all that is worse or all that is better.
"""

from dataclasses import replace

import numpy as np

from onnxplain.engine.arrays import Floats
from onnxplain.engine.counterfactual.problem import Plateau, Problem, Tie
from onnxplain.engine.counterfactual.solvers.relaxation import Relaxation
from onnxplain.engine.model.form.bodies import Linked


def tightened(problem: Problem, relaxation: Relaxation) -> Relaxation:
    """Return a relaxation that knows all that the problem's ties have shown: the same one, if there is nothing new."""
    while problem.ties:
        if plateau := _plateau_of(problem, relaxation, problem.ties.pop()):
            problem.plateaus.append(plateau)
    if len(problem.plateaus) == len(relaxation.plateaus):
        return relaxation
    relaxation = replace(relaxation, plateaus=tuple(problem.plateaus))
    if isinstance(relaxation.body, Linked):  # its goals hold the corners
        return relaxation
    slack = relaxation.slack
    return replace(
        relaxation,
        required_score=_greatest(relaxation.required_score, relaxation.missing_up_to(problem.aim) - slack),
        further_score=_greatest(relaxation.further_score, relaxation.missing_up_to(problem.target) - slack),
        sure_score=-_greatest(-relaxation.sure_score, -relaxation.reaching_from(problem.target) - slack),
    )


def _greatest(score: float, others: Floats) -> float:
    return float(others.max(initial=score))


def _plateau_of(problem: Problem, relaxation: Relaxation, tie: Tie) -> Plateau | None:
    """Return the plateau that a tie lies on, unless there is none or it has nothing to teach."""
    link = relaxation.linked.link
    if not link.has_steps:
        return None
    columns = relaxation.function.preprocess(tie.row[None])
    sums = relaxation.linked.sum_bounds(relaxation.traits.float_tolerance, columns)
    if not np.isfinite(sums).all() or not link.is_flat(*sums)[0]:
        return None
    low, high = link.bounds(*sums)
    if all(cutoff.approves(low[0]) == cutoff.approves(high[0]) for cutoff in (problem.aim, problem.target)):
        return None
    middle = (sums.low + sums.high)[:, 0] / 2
    if any(((known.sums.low <= middle) & (middle <= known.sums.high)).all() for known in problem.plateaus):
        return None
    return Plateau(link.plateau(sums.low[:, 0], sums.high[:, 0]), tie.output)
