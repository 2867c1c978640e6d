"""Sums of trees and terms in one form for the kernels, however many sums there are.

A kernel sees each sum as a *score*: its leaves plus what the changes add to its terms. Scores are signed so that higher
is better, and scaled so that a unit of each matters about as much to the output. A *goal* says which scores are enough.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from onnxplain.engine.arrays import Bools, Columns, Floats, Ints
from onnxplain.engine.counterfactual.solvers.leaves import ColumnValues, Leaves, list_leaves
from onnxplain.engine.jit import lean_kernel
from onnxplain.engine.model.form.bodies import Linked, parts_of
from onnxplain.engine.model.form.link import Link
from onnxplain.engine.model.form.link_program import LinkProgram, compile_link, run_link
from onnxplain.engine.trees.ensemble import Trees, join

_LEAST_SCALE = 1e-3
_BOUNDLESS_TERM = 1e30
# Stands in for the trees of a sum that has none, so that every sum has a leaf.
_LONE_LEAF = Trees(
    depth=np.zeros(1, int),
    right=np.full(1, -1),
    column=np.zeros(1, int),
    threshold=np.zeros(1),
    missing_left=np.zeros(1, bool),
    members_from=np.zeros(1, int),
    members_to=np.zeros(1, int),
    truncates=np.zeros(1, bool),
    value=np.zeros(1),
    members=np.zeros(0),
)


class Goal(NamedTuple):
    """Scores reach a goal if one end of the link's bound, times `sign`, reaches `level`. Higher never hurts."""

    link: LinkProgram
    factors: Floats  # with `shifts`, they turn scores into sums, each moved by what float32 can lose
    shifts: Floats
    sign: int
    level: float
    # Where onnxruntime has settled what the bound cannot: (corners, sums), times `sign`.
    missing_up_to: Floats
    reaching_from: Floats
    variables: Floats  # working space


@dataclass(frozen=True, eq=False)
class Sums:
    trees: Trees  # every sum's, end to end
    first_nodes: Ints  # for each sum
    weights: Floats  # (sums, columns)
    offsets: Floats
    scales: Floats  # they only guide the branching
    link: Link

    @cached_property
    def is_weighted(self) -> Bools:
        """For each column, whether it is in a term."""
        return np.asarray(self.weights.any(axis=0))

    @cached_property
    def programs(self) -> dict[int, LinkProgram]:
        """The link's, by the end of its bound."""
        return {end: compile_link(self.link, len(self.offsets), end) for end in (1, -1)}

    def leaves(self, columns: ColumnValues, max_changes: int, sign: int, terms: Sequence[Floats]) -> Leaves:
        """List the leaves within reach, as scores. `terms` has each block's, from `self.terms`."""
        leaves = list_leaves(self.trees, columns, max_changes)
        owners = self.first_nodes.searchsorted(leaves.tree, "right") - 1
        return leaves._replace(
            sum=owners,
            value=sign * self.scales[owners] * leaves.value,
            terms=np.ascontiguousarray(np.hstack(terms)),
        )

    def terms(
        self, columns: Ints, values: Floats, own: Floats, sign: int, error: float, across_gap: Ints | None = None
    ) -> Floats:
        """Return (sums, choices): what a block's `values`, (columns, choices), add to the scores of the columns `own`.

        Each term is moved up by the share `error`, or down if that is negative. A choice is credited with the better of
        its own term and that of the choice `across_gap`. A model with no terms has no entries.
        """
        if not self.is_weighted.any():
            return np.zeros((len(self.offsets), 0))
        totals = np.zeros((len(self.offsets), values.shape[1]))
        with np.errstate(all="ignore"):
            moves = values - own[columns, None]
            for total, weights in zip(totals, sign * self.scales[:, None] * self.weights[:, columns], strict=True):
                terms = weights[weights != 0, None] * moves[weights != 0]
                if across_gap is not None:
                    terms = np.maximum(terms, terms[:, across_gap])
                total += (terms * (1 + error * np.sign(terms))).sum(axis=0)
        unknown = np.sign(error) * _BOUNDLESS_TERM
        return np.nan_to_num(totals, nan=unknown, posinf=_BOUNDLESS_TERM, neginf=-_BOUNDLESS_TERM)

    def constants(self, own: Floats) -> Floats:
        """Return what the scores leave out of each sum, for a record with these columns."""
        return np.asarray(self.offsets + (self.weights[:, self.is_weighted] * own[self.is_weighted]).sum(axis=1))


def sums_of(linked: Linked, probes: Columns) -> Sums:
    trees = []
    weights = np.zeros((len(linked.sums), probes.shape[1]))
    offsets = np.zeros(len(linked.sums))
    for place, (ensemble, additive) in enumerate(map(parts_of, linked.sums)):
        trees.append(ensemble.trees if ensemble and len(ensemble.trees.depth) else _LONE_LEAF)
        offsets[place] = sum(part.offset for part in (ensemble, additive) if part)
        if additive:
            weights[place] = additive.weights
    return Sums(
        trees=_joined(trees),
        first_nodes=np.cumsum([0, *(len(own.depth) for own in trees[:-1])]),
        weights=weights,
        offsets=offsets,
        scales=_scales(linked, probes),
        link=linked.link,
    )


def _joined(parts: list[Trees]) -> Trees:
    if len(parts) == 1:
        return parts[0]
    trees = join([part._replace(value=part.value[:, None]) for part in parts])
    return trees._replace(value=trees.value.ravel())


def _scales(linked: Linked, probes: Columns) -> Floats:
    """Return the link's mean slope in each sum, over a span as wide as that sum's usual spread. The steepest is 1."""
    if len(linked.sums) == 1:
        return np.ones(1)
    with np.errstate(all="ignore"):
        sums = np.array([body.predict(probes) for body in linked.sums])
        spreads = np.subtract(*np.nanquantile(sums, [0.75, 0.25], axis=1)) + 1e-6
        nudges = np.diag(spreads / 2)[:, :, None]
        rises = np.array([linked.link.value(sums + nudge) - linked.link.value(sums - nudge) for nudge in nudges])
        slopes = np.where(np.isfinite(rises), rises, 0).mean(axis=1) / spreads
        return np.asarray(np.nan_to_num(slopes / slopes.max(), nan=1).clip(_LEAST_SCALE, 1))


@lean_kernel
def reaches(goal: Goal, scores: Floats) -> bool:
    for place in range(len(scores)):
        goal.variables[place] = goal.factors[place] * scores[place] + goal.shifts[place]
    for corner in range(len(goal.missing_up_to)):
        if _is_beyond(goal, goal.missing_up_to, corner, -1):
            return False
    for corner in range(len(goal.reaching_from)):
        if _is_beyond(goal, goal.reaching_from, corner, 1):
            return True
    return bool(goal.sign * run_link(goal.link, goal.variables) >= goal.level)


@lean_kernel
def _is_beyond(goal: Goal, corners: Floats, corner: int, side: int) -> bool:
    """Is every sum on the better (1) or the worse (-1) side of a corner?"""
    for place in range(corners.shape[1]):
        if side * (goal.sign * goal.variables[place] - corners[corner, place]) < 0:
            return False
    return True
