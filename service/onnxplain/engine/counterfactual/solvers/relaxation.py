"""Restate the target as a score that the model's body must reach.

This is a relaxation: every action that passes in onnxruntime also reaches the required score, though not the other way
round. So a cost that no solution of the relaxation is under is a lower bound for the real problem. Two allowances make
that so: the threshold is moved by the error of onnxruntime's link before the link is inverted, and the score is then
lowered by what float32 can lose in the body's sum.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onnxplain.engine.arrays import Columns
from onnxplain.engine.counterfactual.problem import Problem
from onnxplain.engine.counterfactual.solvers.cuts import Cuts, find_cuts
from onnxplain.engine.model.form.bodies import TOLERANCE, Additive, Ensemble
from onnxplain.engine.model.function import Function
from onnxplain.engine.model.model import Model

_MAX_ACTIONS_FOR_A_RULE = 50_000


class BodyTarget(NamedTuple):
    function: Function  # the model before its link
    threshold: float


class BodyTraits(NamedTuple):
    """What a type of body lets the search assume."""

    float_tolerance: float  # how far onnxruntime may be from the body, as a share of what it sums
    cuts: Cuts | None = None  # for a body that is constant between cuts
    credits_gaps: bool = False  # its solver credits a value with the best gain of the gap after it (see gaps.py)
    needs_chains: bool = False  # even where options need not hold if exceeded (see choices.py)


@dataclass(frozen=True, eq=False)
class Relaxation:
    function: Function
    traits: BodyTraits
    own_columns: Columns  # the record's
    sign: int
    required_score: float  # no record passes unless the body's output, times `sign`, reaches this
    further_score: float  # nor does one pass the threshold itself, without the margin, unless it reaches this
    sure_score: float  # every record that reaches this passes the threshold itself
    slack: float  # the part of each of those scores that allows for float32 in the body
    blocks: list[list[int]]  # each block's levers: those that a derived feature or a rule ties together
    largest_block: int  # in actions


def body_target(problem: Problem) -> BodyTarget | None:
    """Carry the threshold back through the link. Return None if it is outside the link's range."""
    function, link = problem.model.body_and_link(problem.label)
    surely_missed = link.surely_below if problem.aim.sign > 0 else link.surely_above
    threshold = surely_missed(problem.aim.threshold)
    return BodyTarget(function, threshold) if math.isfinite(threshold) else None


def relax(problem: Problem, target: BodyTarget, traits: BodyTraits) -> Relaxation | None:
    """Return None if the body and onnxruntime disagree on the record itself, since no proof could then be trusted."""
    function = target.function
    body = function.body
    assert body is not None
    record = problem.record[None]
    own_columns = function.preprocess(record)
    slack = traits.float_tolerance * float(np.max(body.size(own_columns))) + 1e-7
    if not abs(body.predict(own_columns)[0] - function.predict(record)[0]) <= slack < np.inf:
        return None
    blocks = _tied_levers(problem)
    return Relaxation(
        function=function,
        traits=traits,
        own_columns=own_columns,
        sign=problem.aim.sign,
        required_score=problem.aim.sign * target.threshold - slack,
        further_score=_score_at(problem, -1) - slack,
        sure_score=_score_at(problem, 1) + slack,
        slack=slack,
        blocks=blocks,
        largest_block=max(_count_actions(problem, set(levers)) for levers in blocks),
    )


def _score_at(problem: Problem, side: int) -> float:
    """Return the signed score at the threshold itself, moved by the link's error to its better (1) or worse side."""
    _, link = problem.model.body_and_link(problem.label)
    sign = problem.target.sign
    crossing = link.surely_above if side * sign > 0 else link.surely_below
    return sign * crossing(problem.target.threshold)


def tree_traits(model: Model, function: Function, body: Ensemble) -> BodyTraits:
    """The tolerance is at least the most that float32 can lose in adding one leaf of each tree, in any order."""
    rounding = 2.0**-24 * (len(body.trees.roots) + 4)
    return BodyTraits(max(TOLERANCE, rounding), cuts=find_cuts(body.trees, len(function.feature_of_column)))


def additive_traits(model: Model, function: Function, body: Additive) -> BodyTraits:
    """A sum has many near-solutions, each of which must be tested, so it gets a closer tolerance than trees do.

    It is twice the most that float32 can lose in a dot product, and far more than the graph was seen to lose.
    """
    columns = function.preprocess(model.probes)
    seen = np.abs(body.predict(columns) - function.predict(model.probes)) / (body.size(columns) + 1e-7)
    return BodyTraits(float(2.0**-23 * (len(body.weights) + 4) + 8 * seen.max()), credits_gaps=True)


def merge_ties(ties: list[set[int]]) -> list[list[int]]:
    """Merge the sets of levers that overlap."""
    groups: list[set[int]] = []
    for tied in filter(None, ties):
        groups = _tie(groups, tied)
    return [sorted(group) for group in groups]


def _tie(groups: list[set[int]], tied: set[int]) -> list[set[int]]:
    """The merged group comes last."""
    merged = tied.union(*(group for group in groups if group & tied))
    return [group for group in groups if not group & tied] + [merged]


def _tied_levers(problem: Problem) -> list[list[int]]:
    """Group the levers of one derived feature, and those of a condition that the record breaks.

    Those of any other condition are grouped too, if that leaves the group small enough.
    """
    constraints = problem.constraints
    ties = [*constraints.levers_by_feature.values(), *(condition.levers for condition in constraints.broken)]
    groups = [set(levers) for levers in merge_ties(ties)]
    for condition in constraints.conditions:
        merged = _tie(groups, condition.levers)
        if condition.levers and _count_actions(problem, merged[-1]) <= _MAX_ACTIONS_FOR_A_RULE:
            groups = merged
    return [sorted(group) for group in groups]


def _count_actions(problem: Problem, levers: set[int]) -> int:
    return math.prod(len(problem.action_set.levers[lever].values) for lever in levers)
