"""Restate the target as a score that the model's body must reach.

This is a relaxation: every action that passes in onnxruntime also reaches the required score, though not the other way
round. So a cost that no solution of the relaxation is under is a lower bound for the real problem. Two allowances make
that so: the threshold is moved by the error of onnxruntime's link before the link is inverted, and the score is then
lowered by what float32 can lose in the body's sum.

A link of several sums has no inverse. There the body is the sums with their link, and the score is the output itself.
The same two allowances are then made each time that the link is applied.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onnxplain.contract.spec import Cutoff
from onnxplain.engine.arrays import Columns, Floats, Ints
from onnxplain.engine.counterfactual.problem import Plateau, Problem
from onnxplain.engine.counterfactual.solvers.cuts import Cuts, find_cuts
from onnxplain.engine.counterfactual.solvers.sums import Goal, Sums, sums_of
from onnxplain.engine.model.form.bodies import TOLERANCE, Additive, Body, Linked, parts_of
from onnxplain.engine.model.form.link import FURTHEST_SUM, IDENTITY, Link
from onnxplain.engine.model.function import Function
from onnxplain.engine.model.model import Model

_MAX_ACTIONS_FOR_A_RULE = 50_000


class BodyTraits(NamedTuple):
    """What a type of body lets the search assume."""

    float_tolerance: float  # how far onnxruntime may be from a sum, as a share of what it adds
    cuts: Cuts | None = None  # for a body with trees, which are constant between cuts
    credits_gaps: bool = False  # its solver credits a value with the best gain of the gap after it (see gaps.py)
    needs_chains: bool = False  # even where options need not hold if exceeded (see choices.py)
    sums: Sums | None = None  # for a body that goes to branch and bound

    def is_stepped(self, column: int) -> bool:
        """Does the body see no more of a column than which cell it is in?"""
        return self.sums is not None and not self.sums.is_weighted[column]

    def seen(self, columns: list[int], values: Floats) -> list[Floats | Ints]:
        """Return all that the body can tell of each column's values."""
        pairs = zip(columns, values, strict=True)
        return [self.cuts.cell(column, own) if self.cuts and self.is_stepped(column) else own for column, own in pairs]


@dataclass(frozen=True, eq=False)
class Relaxation:
    function: Function
    body: Body | Linked  # the function's
    linked: Linked  # the number that the threshold is compared with, as one sum or several and their link
    traits: BodyTraits
    own_columns: Columns  # the record's
    sum_slacks: Floats  # how far onnxruntime may be from each of the record's sums
    sign: int
    required_score: float  # no record passes unless the body's output, times `sign`, reaches this
    further_score: float  # nor does one pass the threshold itself, without the margin, unless it reaches this
    sure_score: float  # every record that reaches this passes the threshold itself
    slack: float  # the part of each of those scores that allows for float32 in the body
    blocks: list[list[int]]  # each block's levers: those that a derived feature or a rule ties together
    largest_block: int  # in actions
    plateaus: tuple[Plateau, ...] = ()

    def missing_up_to(self, cutoff: Cutoff) -> Floats:
        """Return (corners, sums): onnxruntime misses a cut-off wherever no sum, times `sign`, is past a corner's."""
        return self._corners([one for one in self.plateaus if not cutoff.approves(one.output)], self.sign)

    def reaching_from(self, cutoff: Cutoff) -> Floats:
        """Return (corners, sums): onnxruntime meets a cut-off wherever no sum, times `sign`, is under a corner's."""
        return self._corners([one for one in self.plateaus if cutoff.approves(one.output)], -self.sign)

    def _corners(self, plateaus: list[Plateau], end: int) -> Floats:
        corners = [plateau.sums.high if end > 0 else plateau.sums.low for plateau in plateaus]
        return self.sign * np.reshape(corners, (-1, len(self.sum_slacks)))

    def goal(self, level: float, cutoff: Cutoff, side: int, own: Floats) -> Goal:
        """State one of the three scores for the kernels, whose terms are counted from the columns `own`.

        Rounding is taken to help (`side` 1) or to hurt (-1). `cutoff` is the one that the score stands for.
        """
        sums = self.traits.sums
        assert sums
        end = side * self.sign
        shifts = sums.constants(own)
        if isinstance(self.body, Linked):  # One sum's score holds this allowance already.
            shifts = shifts + end * self.sum_slacks
        # The terms of `own` may be larger than the record's.
        moves = np.abs(own[sums.is_weighted] - self.own_columns[0, sums.is_weighted])
        growth = (np.abs(sums.weights[:, sums.is_weighted]) * moves).sum(axis=1)
        return Goal(
            link=sums.programs[end],
            factors=self.sign / sums.scales,
            shifts=shifts + end * self.traits.float_tolerance * growth,
            sign=self.sign,
            level=float(level),
            missing_up_to=self.missing_up_to(cutoff) if side > 0 else np.zeros((0, len(shifts))),
            reaching_from=self.reaching_from(cutoff) if side < 0 else np.zeros((0, len(shifts))),
            variables=np.zeros(len(shifts) + len(sums.programs[end].curves)),
        )


def relax(problem: Problem, function: Function, link: Link, traits: BodyTraits) -> Relaxation | None:
    """Return None if the body and onnxruntime disagree on the record itself, since no proof could then be trusted."""
    body = function.body or function.linked
    assert body is not None
    own = as_linked(body)
    record = problem.record[None]
    own_columns = function.preprocess(record)
    sums = own.sum_bounds(traits.float_tolerance, own_columns)
    low, high = own.link.bounds(*sums)
    if not (np.isfinite(sums).all() and low[0] <= function.predict(record)[0] <= high[0]):
        return None
    sum_slacks = (sums.high - sums.low)[:, 0] / 2
    slack = 0 if isinstance(body, Linked) else float(sum_slacks[0])
    blocks = _tied_levers(problem)
    return Relaxation(
        function=function,
        body=body,
        linked=body if isinstance(body, Linked) else Linked((body,), link),
        traits=traits,
        own_columns=own_columns,
        sum_slacks=sum_slacks,
        sign=problem.aim.sign,
        required_score=_score_at(problem.aim, link, -1) - slack,
        further_score=_score_at(problem.target, link, -1) - slack,
        sure_score=_score_at(problem.target, link, 1) + slack,
        slack=slack,
        blocks=blocks,
        largest_block=max(_count_actions(problem, set(levers)) for levers in blocks),
    )


def as_linked(body: Body | Linked) -> Linked:
    return body if isinstance(body, Linked) else Linked((body,), IDENTITY)


def _score_at(cutoff: Cutoff, link: Link, side: int) -> float:
    """Return the signed score from which a cut-off is surely met (`side` 1), or under which it is surely missed (-1).

    The verdict turns between two neighbouring floats, of which the threshold is one. A whole step of the link may have
    that very value, so it matters which. A threshold that is outside the link's range gives a score that is, too.
    """
    sign = cutoff.sign
    is_met = cutoff.approves(cutoff.threshold)
    worst_met = cutoff.threshold if is_met else math.nextafter(cutoff.threshold, sign * math.inf)
    if link is IDENTITY:
        return sign * worst_met
    best_missed = math.nextafter(worst_met, -sign * math.inf)
    crossing = link.surely_above if side * sign > 0 else link.surely_below
    return min(max(sign * crossing(best_missed if side > 0 else worst_met), -FURTHEST_SUM), FURTHEST_SUM)


def tree_traits(model: Model, function: Function, body: Body | Linked) -> BodyTraits:
    """For any sums of trees and terms."""
    linked = as_linked(body)
    sums = sums_of(linked, function.preprocess(model.probes))
    return BodyTraits(
        float_tolerance=max(map(tolerance_of, linked.sums)),
        cuts=find_cuts(sums.trees, len(function.feature_of_column)),
        credits_gaps=bool(sums.is_weighted.any()),
        sums=sums,
    )


def tolerance_of(body: Body) -> float:
    """Return at least the most that float32 can lose in adding a sum's leaves and terms, in any order."""
    ensemble, additive = parts_of(body)
    trees = len(ensemble.trees.roots) if ensemble else 0
    terms = np.count_nonzero(additive.weights) if additive else 0
    return max(TOLERANCE, 2.0**-24 * (trees + 2 * int(terms) + 4))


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
